"""Classify each word of an answer by its role, and give the model's uncertainty about it.

Uncertainty at `was`, or at a word of the question, is only about wording. At a new word, and most
of all at a new name or number, it helps to tell right from wrong.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

from groundling.engines.readings import Step
from groundling.probes.features.group import Group
from groundling.probes.features.running import RunningFold, Tally
from groundling.text.words import STOPS, Sources, Word, Words, is_number

_MAX_SURPRISAL = 5.0  # nats; beyond it, greedy training text has nothing to teach
_WORDING_MARGIN, _MAX_OPENING_ENTROPY = 4.0, 1.0  # nats
_QUESTION_MARKS = frozenset("?？")


class Role(IntEnum):
    FILLER = 0  # function words and punctuation
    ECHO = 1  # the request has it, or the answer had it before
    WORD = 2
    OPENING = 3  # a sentence's first word, whose capital says nothing
    NAME = 4
    NUMBER = 5
    STOP = 6  # the mark that ends a sentence, where its claims are judged together


DETAILS = (Role.NAME, Role.NUMBER)
NEW = (Role.WORD, Role.OPENING, *DETAILS)
ONE_HOT = {role: [float(role is each) for each in Role] for role in Role}
SIGNALS = len(Role) + 2 + 4 * 4 + 3 * 8
NAME, GROUP = "claims@1", Group(lambda reader, _: Claims(reader.sources), SIGNALS)


@dataclass(eq=False)
class ClaimWord:
    """A word, with the uncertainty of its tokens so far."""

    word: Word
    role: Role = Role.FILLER
    surprisal: float = 0.0  # their sum
    entropy: float = 0.0  # their highest

    def is_new(self) -> bool:
        return self.role in NEW

    def is_detail(self) -> bool:
        return self.role in DETAILS


class Claims:
    """Computes the signals of `claims@1` for one answer, a token at a time."""

    def __init__(self, sources: Sources) -> None:
        self._request, self._words = sources.request, Words()
        # With a context, the first word's entropy is mostly about which of its names to take.
        self._max_opening_entropy = math.inf if sources.documents else _MAX_OPENING_ENTROPY
        self.sentence: list[ClaimWord] = []
        self.answers = sources.asks  # is this the sentence that answers a question?
        self.is_question = False  # it has ended as one, and holds no new name or number
        self.role = Role.FILLER  # of the last token
        self.claim: ClaimWord | None = None  # the last token's word
        self._new = RunningFold(ClaimWord.is_new, _plus_word, Tally())
        self._details = RunningFold(ClaimWord.is_detail, _plus_word, Tally())

    def open_sentence(self) -> None:
        if self.sentence:
            self.sentence, self.answers, self.is_question = [], False, False

    def skip(self, lead: str) -> None:
        """Read the start of the answer that the model was given, without making signals."""
        for part in lead.split():
            if word := self._words.push(f" {part}"):
                self.sentence, self.answers = [ClaimWord(word)], False

    def read(self, step: Step) -> list[float]:
        return self.push(step.text, step.surprisal, step.entropy)

    def push(self, piece: str, surprisal: float, entropy: float) -> list[float]:
        word, self.claim = self._words.push(piece), None
        if word is None:
            self.role = Role.STOP if self._stops(piece) else Role.FILLER
            if self.role is Role.STOP:
                self.is_question = not (_QUESTION_MARKS.isdisjoint(piece) or self.is_specific)
            return self._signals(_uncertainty(0, entropy))
        if not self.sentence or self.sentence[-1].word is not word:
            self.sentence.append(ClaimWord(word))
        self.claim = claim = self.sentence[-1]
        self.is_question = False
        self.role = claim.role = self._role(word)
        if len(word.tokens) == 1 and self.role not in DETAILS:
            surprisal, entropy = self._discount_wording(surprisal, entropy)
        claim.surprisal = min(claim.surprisal + surprisal, _MAX_SURPRISAL)
        claim.entropy = max(claim.entropy, entropy)
        return self._signals(_uncertainty(claim.surprisal, claim.entropy))

    def if_unexpected(self) -> list[float]:
        """Return the last token's signals, as if its word had the maximum surprisal."""
        assert self.claim
        surprisal, self.claim.surprisal = self.claim.surprisal, _MAX_SURPRISAL
        signals = self._signals(_uncertainty(_MAX_SURPRISAL, self.claim.entropy))
        self.claim.surprisal = surprisal
        return signals

    @property
    def is_claim(self) -> bool:
        return self.role >= Role.WORD

    @property
    def is_specific(self) -> bool:
        """Whether the last token is in a name or number, or ends a sentence that has one."""
        if self.role is Role.STOP:
            return self._details(self.sentence).size > 0
        return self.role in DETAILS

    @property
    def is_first(self) -> bool:
        """Whether the last token is in the sentence's first name or number, often its point."""
        return self.role in DETAILS and self._details(self.sentence).size == 1

    def _stops(self, piece: str) -> bool:
        """Return whether a piece ends the sentence. A stop after an initial or `1` doesn't."""
        if not self.sentence or STOPS.isdisjoint(piece):
            return False
        word = self.sentence[-1].word
        return not (word.numbering or (len(word.text) < 3 and word.text.istitle()))

    def _role(self, word: Word) -> Role:
        if word.is_function_word:
            return Role.FILLER
        if word.repeated or f" {word.folded}" in self._request or word.stem in self._request:
            return Role.ECHO
        if is_number(word.text):
            return Role.NUMBER
        if len(self.sentence) == 1:
            return Role.OPENING
        return Role.NAME if word.is_name_or_number else Role.WORD

    def _discount_wording(self, surprisal: float, entropy: float) -> tuple[float, float]:
        """Return a first token's surprisal and entropy, less what is due to a choice of wording.

        Surprisal is capped at the entropy, which the likeliest token's never exceeds. For an
        ordinary word, any large excess is added back. A sentence's opening is always uncertain, so
        its entropy is capped too.
        """
        entropy = min(entropy, self._max_opening_entropy) if self.role is Role.OPENING else entropy
        gross = max(surprisal - entropy - _WORDING_MARGIN, 0) if self.role is Role.WORD else 0
        return min(surprisal, entropy) + gross, entropy

    def _signals(self, uncertainty: list[float]) -> list[float]:
        """Return the role, then the word's and the sentence's uncertainty, in columns by role."""
        role, first = self.role, self.is_first
        new = details = Tally()
        if self.is_claim:
            new, details = self._new(self.sentence), self._details(self.sentence)
        is_word, is_detail = role in (Role.WORD, Role.OPENING), role in DETAILS
        so_far = _mean_uncertainty(new) + _mean_uncertainty(details if details.size else new)
        evades = role is Role.STOP and self.answers and not new.size  # it only repeats the question
        return [
            *ONE_HOT[role],
            float(first),
            float(evades),
            *by_role(uncertainty, not self.is_claim, is_word, is_detail, first),
            *by_role(so_far, is_word, is_detail, role is Role.STOP),
        ]


def by_role(values: list[float], *roles: bool) -> list[float]:
    """Concatenate a copy of `values` for each role, with zeros for the roles that are false."""
    zeros, joined = [0.0] * len(values), []
    for holds in roles:
        joined += values if holds else zeros
    return joined


def _uncertainty(surprisal: float, entropy: float) -> list[float]:
    return [surprisal, math.log1p(surprisal / 0.1), entropy, math.log1p(entropy / 0.1)]


def _plus_word(words: Tally, claim: ClaimWord) -> Tally:
    return words.plus((claim.surprisal, claim.entropy))


def _mean_uncertainty(words: Tally) -> list[float]:
    return _uncertainty(*words.mean) if words.size else _uncertainty(0, 0)
