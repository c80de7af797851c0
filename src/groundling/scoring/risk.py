"""Risk as an answer is written: of each token, and of the sentence so far."""

import math
import re
from copy import copy
from dataclasses import replace

import numpy as np

from groundling.answer import PROBABILITIES, STATES
from groundling.engines.readings import Step, overflow
from groundling.probes.features import GROUPS, claims, overlap
from groundling.probes.features.group import FeatureReader
from groundling.probes.heads import softplus
from groundling.probes.pool import Pool
from groundling.probes.table import LANGUAGES, SMALLTALK, SUPPORT, Probe
from groundling.support.language import language_code
from groundling.text.language import ENGLISH
from groundling.text.words import Sources, Word

_QUESTION = 4.0  # off the log-odds of a sentence that only asks, and so claims nothing
_GROUP = re.compile(r"\d[.,:]\d+$")  # of a longer number
_GROUP_OR_CITATION = re.compile(rf"{_GROUP.pattern}|\[[^\]]*$")


class RiskScorer:
    """Uses the head that suits the answer: with a context, of another writer, or the main one."""

    def __init__(self, probe: Probe, sources: Sources, foreign: bool = False) -> None:
        name = probe.risk_head(bool(sources.documents), foreign)
        self._features, self.calibration = probe.heads[name].features, probe.heads[name].calibrated
        self._reader = reader = FeatureReader(sources, probe.layers, probe.heads)
        self._logit, group = reader.head(name), self._features.cue_group
        self._cues = reader.follower(group, GROUPS[group])
        self._shifts = [reader.head(each) for each in probe.shifts(name)]
        discounts = SMALLTALK in probe.heads and group == claims.NAME
        self._smalltalk = reader.head(SMALLTALK) if discounts else None
        self._support = (
            reader.head(SUPPORT) if sources.documents and SUPPORT in probe.heads else None
        )
        self._signals = (PROBABILITIES,) if probe.is_portable else (STATES, PROBABILITIES)
        self._seen: set[bool] = set()  # of the steps so far
        self.is_trusted = True  # the steps' probabilities are
        self._head, self._overlap = probe.heads[name], None
        if self._features.names == (claims.NAME, overlap.NAME):
            self._overlap = reader.follower(overlap.NAME, overlap.GROUP)
        self._probe, self._language = probe, ENGLISH
        self._minds_language = LANGUAGES in probe.validation and not sources.documents
        self.open_sentence()

    @property
    def signals(self) -> tuple[str, ...]:
        return self._signals if self.is_trusted and self._seen != {False} else ()

    def open_sentence(self) -> None:
        self._is_blind = False  # it has a word of which nothing is known
        self._reader.open_sentence()
        self._pool = Pool(self._features.per_token)
        self._word: Word | None = None
        self._before_word = copy(self._pool)
        self._cut_short: Pool | None = None  # what the pool is, if the last number ends there
        self._uncut: Pool | None = None  # what it was, should that number go on after a comma
        self._tail = ""

    def untested_language(self, sentence: str) -> str | None:
        """The open sentence's language, if its risk wasn't shown to hold in that one."""
        if not self._minds_language or self._is_blind:
            return None
        self._language = language_code(sentence, self._language)
        return None if self._probe.is_shown_in(self._language) else self._language

    def unsupported(self) -> float | None:
        """The support head's log-odds for the sentence so far, if there is a context."""
        return self._support() if self._support else None

    def push(self, step: Step) -> tuple[float, float]:
        """The token's risk, and its sentence's. A word without probabilities has the highest."""
        self._seen.add(step.seen)
        is_blind = not (step.seen and self.is_trusted) and any(map(str.isalnum, step.text))
        self._is_blind |= is_blind
        token, sentence = self._rate(
            step if step.seen else replace(step, top_logprobs=[(step.text, 0.0)])
        )
        return 1.0 if is_blind else token, 1.0 if self._is_blind else sentence

    def _rate(self, step: Step) -> tuple[float, float]:
        self._reader.push(step)
        if self._overlap:
            self._tail = self._tail[-32:] + step.text
            self._follow_word()
        logit, weight = self._logit(), float(self._cues.is_claim)
        shift = sum(each() for each in self._shifts)
        if not math.isfinite(logit + shift + step.entropy):
            raise overflow()
        if self._smalltalk and not self._cues.is_specific:
            # It can be wrong only if it states a fact, so the odds shrink by that probability.
            discount = softplus(self._smalltalk())
            logit, weight = logit - discount, weight * math.exp(-discount)
        sentence = self._pool.push(logit, weight)
        if self._cues.is_question:
            sentence -= _QUESTION
        if self._overlap and (signals := self._overlap.if_cut_short()) and self._stands_alone:
            vector = np.array(signals, np.float32)
            self._cut_short = copy(self._before_word)
            for _ in self._cues.claim.word.tokens:
                sentence = self._cut_short.push(self._head.of_one(vector), 1.0)
        return self.calibration.risk(logit + shift), self.calibration.risk(sentence + shift)

    @property
    def _stands_alone(self) -> bool:
        return not _GROUP_OR_CITATION.search(self._tail)

    def _follow_word(self) -> None:
        """A number that has ended as the mere start of the context's is one that it lacks."""
        word = self._cues.claim and self._cues.claim.word
        if word is not self._word:
            if self._uncut and _GROUP.search(self._tail):
                self._pool = self._uncut
            self._uncut = None
            if self._cut_short and self._word and not self._word.numbering:
                self._uncut, self._pool = self._pool, self._cut_short
            self._before_word, self._word = copy(self._pool), word
        self._cut_short = None
