"""Risk as an answer is written: of each token, and of the sentence so far."""

import math

import numpy as np

from groundling.engines.readings import Reading, overflow
from groundling.probe.features.claims import Claims
from groundling.probe.features.overlap import Support
from groundling.probe.features.pooling import SentenceReader
from groundling.probe.file import Probe
from groundling.probe.heads import softplus
from groundling.probe.pool import Pool
from groundling.text.words import Sources

_QUESTION = 4.0  # off the log-odds of a sentence that only asks, and so claims nothing


class Rater:
    """Uses the head that suits the answer: with a context, of another writer, or the main one."""

    def __init__(self, probe: Probe, sources: Sources, foreign: bool = False) -> None:
        variant = probe.variant(bool(sources.documents), foreign)
        self._features, self._head, self._smalltalk = probe.features, probe.head, probe.smalltalk
        if variant is probe.as_observer:
            self._features, self._head, self._smalltalk = (
                probe.observer_features,
                variant.head,
                None,
            )
        self._context = variant if variant is probe.with_context else None
        self.calibration = variant.calibration
        self._cues = self._features.cues(sources)
        if self._context:
            assert isinstance(self._cues, Claims)
            self._support = Support(sources, self._cues)
        self.open_sentence()

    def open_sentence(self) -> None:
        self._cues.open_sentence()
        self._reader, self._pool = SentenceReader(self._features), Pool(self._features.per_token)

    def push(self, piece: str, reading: Reading) -> tuple[float, float]:
        """The token's risk, and its sentence's."""
        signals = self._cues.push(piece, reading.surprise, reading.entropy)
        vector = self._reader.push(reading, signals)
        logit, weight = self._head.of_one(vector), float(self._cues.is_claim)
        if not math.isfinite(logit + reading.entropy):
            raise overflow()
        if self._context:
            signals += self._support.signals(logit)
            logit = self._context.head.of_one(np.array(signals, np.float32))
        if self._smalltalk and not self._cues.is_specific:
            # It can be wrong only if it states a fact, so the odds shrink by that probability.
            discount = softplus(self._smalltalk.of_one(vector))
            logit, weight = logit - discount, weight * math.exp(-discount)
        sentence = self._pool.push(logit, weight) - _QUESTION * self._cues.is_question
        return self.calibration.risk(logit), self.calibration.risk(sentence)
