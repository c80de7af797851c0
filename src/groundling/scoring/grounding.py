"""Grounding as an answer is written: of each token, and of each sentence as it closes."""

import math

from groundling.engines.readings import Reading, overflow
from groundling.probe.features.grounding import HEAD, WordReader
from groundling.probe.file import Probe
from groundling.probe.heads import sigmoid
from groundling.text.words import Sources


class Grounder:
    """A word's score is that of its last token. Punctuation repeats the score before it."""

    def __init__(self, probe: Probe, method: str, sources: Sources) -> None:
        self._reader = WordReader(sources)
        self._head = probe.grounding if method == HEAD else None
        self._column = probe.layers.index(self._head.layer) if self._head else 0
        self._scores: list[float] = []  # of each token
        self._closed = 0  # words that earlier sentences hold

    def push(self, piece: str, reading: Reading) -> float:
        score = self._scores[-1] if self._scores else 0.5
        if self._reader.push(piece, reading):
            if self._head:
                logit = self._head.head.of_one(self._reader.vector(self._column))
            else:
                logit = self._reader.contrast()
            if not math.isfinite(logit):
                raise overflow()
            score = sigmoid(logit)
        self._scores.append(score)
        return score

    def close(self) -> float:
        """The mean over the words since the last call, weighted by how much each one claims."""
        words, self._closed = self._reader.words[self._closed :], len(self._reader.words)
        if not words:
            return self._scores[-1] if self._scores else 0.5
        weights = [word.claim(self._reader.sources) for word in words]
        scores = [self._scores[word.tokens[-1]] for word in words]
        return sum(w * score for w, score in zip(weights, scores, strict=True)) / sum(weights)
