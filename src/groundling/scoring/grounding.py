"""Grounding as an answer is written: of each token, and of each sentence as it closes."""

import math

from groundling.engines.readings import Step, overflow
from groundling.probes.features.grounding import HEAD, WordReader
from groundling.probes.features.group import FeatureReader
from groundling.probes.heads import sigmoid
from groundling.probes.table import GROUNDING, Probe
from groundling.text.words import Sources


class GroundingScorer:
    """A word's score is that of its last token. Punctuation repeats the score before it."""

    def __init__(self, probe: Probe, method: str, sources: Sources) -> None:
        self._reader = WordReader(sources)
        self._features = FeatureReader(sources, probe.layers, probe.heads)
        self._logit = self._features.head(GROUNDING) if method == HEAD else self._reader.contrast
        self._scores: list[float] = []  # of each token
        self._closed = 0  # words that earlier sentences hold

    def push(self, step: Step) -> float:
        score = self._scores[-1] if self._scores else 0.5
        self._features.push(step)
        if self._reader.push(step):
            if not math.isfinite(logit := self._logit()):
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
