"""Risk as an answer is written: of each token, and of the sentence so far."""

import math

from groundling.engines.readings import Step, overflow
from groundling.probe.features import GROUPS
from groundling.probe.features.group import FeatureReader
from groundling.probe.heads import softplus
from groundling.probe.pool import Pool
from groundling.probe.table import AS_OBSERVER, SMALLTALK, Probe
from groundling.text.words import Sources

_QUESTION = 4.0  # off the log-odds of a sentence that only asks, and so claims nothing


class RiskScorer:
    """Uses the head that suits the answer: with a context, of another writer, or the main one."""

    def __init__(self, probe: Probe, sources: Sources, foreign: bool = False) -> None:
        name = probe.risk_head(bool(sources.documents), foreign)
        self._features, self.calibration = probe.heads[name].features, probe.heads[name].calibrated
        self._reader = reader = FeatureReader(sources, probe.layers, probe.heads)
        self._logit, group = reader.head(name), self._features.cue_group
        self._cues = reader.follower(group, GROUPS[group])
        discounts = SMALLTALK in probe.heads and name != AS_OBSERVER
        self._smalltalk = reader.head(SMALLTALK) if discounts else None
        self.open_sentence()

    def open_sentence(self) -> None:
        self._reader.open_sentence()
        self._pool = Pool(self._features.per_token)

    def push(self, step: Step) -> tuple[float, float]:
        """The token's risk, and its sentence's."""
        self._reader.push(step)
        logit, weight = self._logit(), float(self._cues.is_claim)
        if not math.isfinite(logit + step.entropy):
            raise overflow()
        if self._smalltalk and not self._cues.is_specific:
            # It can be wrong only if it states a fact, so the odds shrink by that probability.
            discount = softplus(self._smalltalk())
            logit, weight = logit - discount, weight * math.exp(-discount)
        sentence = self._pool.push(logit, weight) - _QUESTION * self._cues.is_question
        return self.calibration.risk(logit), self.calibration.risk(sentence)
