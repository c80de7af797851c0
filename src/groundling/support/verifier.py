"""The verifier: an encoder that finds a claim's premise, and an NLI model that reads the pair."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from groundling import defaults
from groundling.errors import ModelError
from groundling.support.claims import Form, Statement, StatementReader
from groundling.support.excerpts import in_parts
from groundling.support.heads import GENERAL, TUNED, Reading, SupportHeads
from groundling.support.index import ContextIndex, Premise
from groundling.support.models.embedding import Embedding, SentenceEncoder
from groundling.support.models.reader import EntailmentReader, Inference
from groundling.support.signals import Comparison, compare
from groundling.text.places import stem
from groundling.text.words import is_function_word, split_words

_CACHED_PAIRS = 128
_LONGEST_CLAIM = 400  # characters; a longer one is judged in parts
_ENGLISH_FUNCTION_WORDS, _ENGLISH_VOCABULARY = 0.22, 0.8  # shares of a text's words
_PROSE = re.compile(r"\b(?:[^\W\d_]+(?:,? |['’])){4,}[^\W\d_]+|[^\W\0-\u024f]+")  # or not Latin


class Claim(NamedTuple):
    statement: Statement
    context: ContextIndex
    within: Collection[int] | None = None  # the documents to go by; None for all


@dataclass(frozen=True)
class PartReading:
    premise: Premise
    comparison: Comparison
    reading: Reading


class Verifier:
    def __init__(
        self, verifier: str, device: str, heads: SupportHeads | None = None, int8: bool = False
    ) -> None:
        """Load both models. If `heads` were trained on this verifier, apply their adapter.

        Raises `ModelError` if the default verifier isn't the one that they were trained on.
        """
        self.reader = EntailmentReader(verifier, device, torch.float32 if int8 else None)
        self.variant = GENERAL
        if heads and np.allclose(self.reader.fingerprint, heads.fingerprint, atol=1e-3):
            self.reader.adapt(heads.adapter)
            self.variant = TUNED
        elif heads and verifier == defaults.VERIFIER:
            raise ModelError(
                f"The weights of {verifier} aren't those that groundling's heads were trained on. "
                f"Run `hf cache rm model/{verifier}`, so that they are downloaded again."
            )
        self.encoder = SentenceEncoder(defaults.ENCODER, device)
        if int8:
            self.reader.quantise()
        self._recent: dict[tuple[str, str], Inference] = {}
        self.embedding = lru_cache(256)(self._embed)
        self._index = lru_cache(8)(lambda numbered: ContextIndex(dict(numbered), self.encoder))

    def index(self, documents: Mapping[int, str]) -> ContextIndex:
        return self._index(tuple(documents.items()))

    def statement_reader(
        self, message: str, documents: Mapping[int, str], form: Callable[[str, Embedding], Form]
    ) -> StatementReader:
        holds = self.index(documents).holds
        return StatementReader(
            message, documents, holds, lambda c: form(c, self.embedding(strip_punctuation(c)))
        )

    def understands(self, text: str, index: ContextIndex | None = None) -> bool | None:
        """Return whether the verifier knows the text's language; None if it is too short.

        A word that an English context has counts as English.
        """
        if self.reader.is_multilingual:
            return True
        words = [word for word in split_words(text[:4000]) if word.isalpha()]
        if 2 * sum(map(_may_be_english, words)) < len(words) > 1:
            return False
        if len(common := {word for word in words if word.islower()}) < 3:
            return None
        rare = common - self.encoder.vocabulary
        known = 1 - sum(not (index and index.has(stem(word))) for word in rare) / len(common)
        functional = sum(map(is_function_word, words)) / len(words)
        return functional >= _ENGLISH_FUNCTION_WORDS or known >= _ENGLISH_VOCABULARY

    def is_foreign(self, documents: Sequence[str]) -> bool:
        """Return whether the documents are in a language that the verifier doesn't know.

        Their prose is tested on its own too, since keys and table cells look foreign.
        """
        text = " ".join(document[:1000] for document in documents)[:4000]
        if self.understands(text) is not False:
            return False
        return self.understands(" ".join(_PROSE.findall(text))) is False

    def examine(self, claims: Sequence[Claim]) -> list[list[PartReading]]:
        """Return, for each claim, a reading of each of its parts."""
        prepared = list(map(self.prepare, claims))
        read = iter(self._infer([(c.premise, c.claim) for parts in prepared for _, c in parts]))
        return [
            [PartReading(premise, c, Reading(next(read), c.words, c.whole)) for premise, c in parts]
            for parts in prepared
        ]

    def prepare(self, claim: Claim) -> list[tuple[Premise, Comparison]]:
        """Return the premise and the comparison for each part of a claim."""
        return [self._prepare(claim, part) for part in self._parts(claim.statement.text)]

    def _infer(self, pairs: list[tuple[str, str]]) -> list[Inference]:
        """Read the pairs, reusing recent results, since a guard that goes back repeats them."""
        known = dict(self._recent)
        new = [pair for pair in pairs if pair not in known]
        known.update(zip(new, self.reader.infer(new), strict=True))
        self._recent = dict(list(known.items())[-_CACHED_PAIRS:])
        return [known[pair] for pair in pairs]

    def _parts(self, claim: str, longest: int = _LONGEST_CLAIM) -> list[str]:
        parts = []
        for part in (claim[slice(*span)].strip() for span in in_parts(claim, longest)):
            if len(part) > 8 and self.reader.length("", part) > self.reader.window // 3:
                parts += self._parts(part, len(part) * 2 // 3)
            elif split_words(part):
                parts.append(part)
        return parts

    def _prepare(self, whole: Claim, claim: str) -> tuple[Premise, Comparison]:
        statement, index, within = whole
        room = None
        while True:
            premise = index.premise(
                claim, statement.topic, self.embedding(strip_punctuation(claim)), within, room
            )
            found = compare(claim, statement.topic, statement.is_fragment, premise, index)
            if room == 0 or self.reader.length(found.premise, found.claim) <= self.reader.window:
                return premise, replace(found, premise=found.premise or ".")
            room = len(premise.text) * 2 // 3 if len(premise.excerpts) > 2 else 0

    def _embed(self, text: str) -> Embedding:
        return self.encoder([text])[0]


def _may_be_english(word: str) -> bool:
    """Return whether a word is in ASCII, or is a name in Latin letters, such as `Müller`."""
    return word.isascii() or (word[0].isupper() and max(word) <= "\u024f")


def strip_punctuation(clause: str) -> str:
    """Strip trailing punctuation, so that it doesn't change the embedding."""
    return clause.rstrip(" .,:;!")
