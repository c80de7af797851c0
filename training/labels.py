"""What a row's label says of its claim, and of each word."""

import torch
from stored import Row
from torch import Tensor

from groundling.answer import CONTRADICTED, NOT_STATED, SUPPORTED
from groundling.lab.fitting.datasets.support.pairs import Pair
from groundling.text.words import fold, is_function_word, word_spans

_RIGHT_KEPT = 0.25  # of RAGTruth's right sentences, to save time; each then counts for more


def weight(row: Row | Pair) -> float:
    """Return how many sentences a row stands for, after sampling."""
    return 1 / _RIGHT_KEPT if row.part.startswith("ragtruth") and row.verdict == SUPPORTED else 1


def allowed(row: Row) -> list[int]:
    """Return a mask of the verdicts that a row may have: supported, contradicted, not stated."""
    kinds = {SUPPORTED: [1, 0, 0], CONTRADICTED: [0, 1, 0], NOT_STATED: [0, 0, 1]}
    return kinds.get(row.verdict, [0, 1, 1])


def word_labels(row: Row) -> tuple[Tensor, Tensor]:
    """Return two masks over a claim's words: those to blame, and those whose label is known."""
    errors = set(fold(row.blamed).split())
    words = [row.claim[start:end] for start, end in word_spans(row.claim, 0, len(row.claim))]
    content = torch.tensor([not is_function_word(word) for word in words])
    blamed = torch.tensor([not errors.isdisjoint(fold(word).split()) for word in words]) & content
    is_right = row.verdict == SUPPORTED
    return blamed, (content | is_right) & (is_right or bool(blamed.any()))
