"""The grounding head's training table: a row for each token of a word, with its target."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from groundling.lab.fitting.datasets.grounding.replies import Answered
from groundling.lab.stats import Floats
from groundling.probes.features.grounding import WordReader
from groundling.text.words import ECHO, FILLER, Sources

# A conflict's object is the one word whose label is certain, and memory is the rarer outcome.
_OBJECT_WEIGHTS = {True: 3.0, False: 9.0}
_PLAIN_WEIGHT = 0.05


@dataclass(frozen=True)
class WordTable:
    x: Tensor  # [rows, size]
    owner: Tensor  # [rows], the reply's index
    target: Tensor  # [rows], the probability that the word came from the context
    weight: Tensor  # [rows], in training
    claim: Tensor  # [rows], the word's weight in its reply, at its last token, and 0 at others
    contrast: Tensor  # [rows], the baselines' scores
    overlap: Tensor

    def pooled(self, scores: Tensor) -> Floats:
        """Pool each reply's rows as `GroundingScorer` does. scores [rows] -> [replies]"""
        totals = [np.bincount(self.owner, each) for each in (self.claim * scores, self.claim)]
        return totals[0] / totals[1]


def tabulate(answered: Sequence[Answered], column: int) -> WordTable:
    """Build the table from the stored layer at `column`. Every reply must have a word."""
    parts = [_rows(index, each, column) for index, each in enumerate(answered)]
    return WordTable(*map(torch.cat, zip(*parts, strict=True)))


def _rows(index: int, answered: Answered, column: int) -> tuple[Tensor, ...]:
    reply, readings = answered
    sources = Sources(reply.documents, reply.prompt)
    reader, vectors, logits, places, numbers = WordReader(sources), [], [], [], []
    for step in readings.in_float32().steps(reply.pieces, reply.without):
        if reader.push(step):
            vectors.append(reader.vector(column))
            logits.append(reader.contrast())
            places.append(step.index)
            numbers.append(len(reader.words) - 1)
    words = [reader.words[number] for number in numbers]
    _, word_of, sizes = torch.tensor(numbers).unique(return_inverse=True, return_counts=True)
    last = (sizes.cumsum(dim=0) - 1)[word_of]  # the row at which each row's word is whole
    is_last = last == torch.arange(len(last))
    claims = torch.tensor([word.claim(sources) for word in words])
    contrast = torch.tensor(logits).sigmoid()[last]

    target, weight = contrast.clone(), claims.clamp(min=_PLAIN_WEIGHT)
    if reply.span:
        ends = torch.tensor(list(accumulate(map(len, reply.pieces))))[places]
        is_object = (ends > reply.span[0]) & (ends <= reply.span[1]) & (claims > ECHO)
        followed = bool(reply.from_context)
        target[is_object], weight[is_object] = float(followed), _OBJECT_WEIGHTS[followed]
    # A word such as `the` is taught the source of those around it.
    claim = claims.where(is_last, 0)
    target[claims <= FILLER] = claim @ target / claim.sum()
    weight = weight * torch.where(is_last, 1, 0.5 / sizes[word_of])
    overlap = torch.tensor([float(sources.holds(word.stem)) for word in words])
    return (
        torch.from_numpy(np.stack(vectors)),
        torch.full_like(last, index),
        target,
        weight,
        claim,
        contrast,
        overlap,
    )
