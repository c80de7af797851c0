"""Signals for any model or server, from each token's text and top log-probabilities.

An alternative token counts if it would make another claim, and not if it only rewords this one.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from groundling.defaults import TOP
from groundling.engines.readings import Step
from groundling.probes.features.claims import (
    DETAILS,
    ONE_HOT,
    Claims,
    ClaimWord,
    Role,
    by_role,
)
from groundling.probes.features.group import Group
from groundling.probes.features.running import RunningFold, Tally
from groundling.text.words import Sources, Word, is_function_word, is_number, split_words

_MAX_SURPRISAL, _USUAL_SURPRISAL = 10.0, 3.0  # nats


class _Uncertainty(NamedTuple):
    """One token's uncertainty. `unseen` and `rivals` are probabilities; the rest are in nats."""

    surprisal: float
    entropy: float  # with all but the likeliest taken as one token
    contested: float  # the surprisal among the tokens that claim something
    unseen: float  # the probability outside the likeliest
    rivals: float  # that of those which would claim something else
    excess: float  # the surprisal beyond any that a likeliest token has


_NONE = _Uncertainty(0, 0, 0, 0, 0, 0)
_SIZE = 2 * len(_Uncertainty._fields)
SHAPES = len(Role) + 9  # the first signals; all the others measure uncertainty
SIGNALS = SHAPES + (4 + 7) * _SIZE
NAME, GROUP = "portable@1", Group(lambda reader, _: PortableSignals(reader.sources), SIGNALS)


class PortableSignals(Claims):
    """Computes the signals of `portable@1` for one answer, a token at a time."""

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._request, self._replies = sources.asked, sources.replies
        self._of_words: dict[ClaimWord, _Uncertainty] = {}
        self._of_tokens = Tally()
        self._of_new = RunningFold(ClaimWord.is_new, self._plus_word, Tally())
        self._of_details = RunningFold(ClaimWord.is_detail, self._plus_word, Tally())
        self._has_recalled = RunningFold(self._is_recalled, lambda *_: True, False)

    def open_sentence(self) -> None:
        super().open_sentence()
        self._of_words, self._of_tokens = {}, Tally()

    def read(self, step: Step) -> list[float]:
        uncertainty = self._uncertainty(step)
        self.push(step.text, uncertainty.surprisal, uncertainty.entropy)
        self._of_tokens = tokens = self._of_tokens.plus(uncertainty)
        if self.claim:
            highest = map(max, uncertainty, self._of_words.get(self.claim, uncertainty))
            uncertainty = self._of_words[self.claim] = _Uncertainty(*highest)
        new, details = self._of_new(self.sentence), self._of_details(self.sentence)
        is_word, is_detail = self.role in (Role.WORD, Role.OPENING), self.role in DETAILS
        evades = self.role is Role.STOP and self.answers and not new.size
        shape = self.is_first, self.answers, evades, details.size > 0, math.log1p(new.size)
        recalled = self.is_claim and self._has_recalled(self.sentence)
        is_answer = self.answers and self.role is Role.OPENING  # as in `Paris.`
        kind = recalled, is_answer, self.is_claim and self.answers, new.size == 1
        pooled: list[float] = []
        if self.is_claim:
            so_far = [tokens.mean, tokens.highest, new.mean, new.highest]
            so_far += details.highest, details.first, new.mean if self.answers else _NONE
            pooled = [value for each in so_far for value in _scaled(each)]
        return [
            *ONE_HOT[self.role],
            *map(float, (*shape, *kind)),
            *by_role(_scaled(uncertainty), not self.is_claim, is_word, is_detail, self.is_first),
            *(pooled or [0.0] * (7 * _SIZE)),
        ]

    def _plus_word(self, words: Tally, claim: ClaimWord) -> Tally:
        return words.plus(self._of_words[claim])

    def _is_recalled(self, claim: ClaimWord) -> bool:
        """Return whether it is a name or number from the model's own earlier replies.

        The model is sure of those, whether they were right or not.
        """
        return claim.is_detail() and f" {claim.word.folded} " in self._replies

    def _role(self, word: Word) -> Role:
        """Return a word's role. Echoes must be whole words, and names must have capitals."""
        is_opening = len(self.sentence) == 1
        if word.is_function_word and (is_opening or word.text != "May"):
            return Role.FILLER
        if word.repeated or self._is_asked(word):
            return Role.ECHO
        if is_number(word.text):
            return Role.NUMBER
        if is_opening:
            return Role.OPENING
        return Role.WORD if word.text == word.text.lower() else Role.NAME

    def _is_asked(self, word: Word) -> bool:
        return f" {word.folded} " in self._request or word.stem in self._request

    def _uncertainty(self, step: Step) -> _Uncertainty:
        chosen, same, rivals = step.text.strip().casefold(), 0.0, 0.0
        top = [(text, math.exp(log_p)) for text, log_p in step.top_logprobs[:TOP]]
        for text, p in top:
            folded = text.strip().casefold()
            if folded == chosen or _is_variant(folded, chosen):
                same += p
            elif self._claims(text):
                rivals += p
        unseen = max(1 - sum(p for _, p in top), 0.0)
        same = max(same, math.exp(-step.surprisal), 1e-9)
        entropy = -sum(p * math.log(p) for p in [*(p for _, p in top), unseen] if p > 0)
        contested = math.log1p((rivals + unseen) / same)
        surprisal, contested = min(step.surprisal, _MAX_SURPRISAL), min(contested, _MAX_SURPRISAL)
        return _Uncertainty(
            surprisal, entropy, contested, unseen, rivals, max(surprisal - _USUAL_SURPRISAL, 0)
        )

    def _claims(self, text: str) -> bool:
        return not all(map(self._is_asked, _content_words(text)))


@lru_cache(2**14)
def _content_words(text: str) -> list[Word]:
    return [Word(word) for word in split_words(text) if not is_function_word(word)]


def _is_variant(one: str, other: str) -> bool:
    """Return whether two tokens may begin the same word: one is a prefix of the other."""
    shorter, longer = sorted((one, other), key=len)
    return len(shorter) > 1 and shorter.isalpha() and longer.startswith(shorter)


def _scaled(values: Sequence[float]) -> list[float]:
    """Return each value followed by its logarithm; zeros if there are no values."""
    return [each for value in values or _NONE for each in (value, math.log1p(value / 0.05))]
