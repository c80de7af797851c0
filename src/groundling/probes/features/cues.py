"""What kind of word a token belongs to. Names and numbers carry most checkable claims."""

import math
from enum import IntEnum

from groundling.engines.readings import Step
from groundling.probes.features.group import Group


class Kind(IntEnum):
    MARK = 0  # punctuation or white space
    OPENING = 1  # a sentence's first word, whose capital says nothing
    NAME = 2
    NUMBER = 3
    WORD = 4


SIGNALS = len(Kind) + 7
NAME, GROUP = "word-kinds@1", Group(lambda *_: TokenCues(), SIGNALS)


class Cues:
    """Classifies the tokens of one sentence as they arrive."""

    def __init__(self, opening: bool = True) -> None:
        self._opening = opening
        self._word = Kind.MARK  # the kind of the word that the text ends in

    def push(self, piece: str) -> tuple[Kind, bool]:
        """Return the token's kind, and whether it starts a word."""
        kind, starts = Kind.MARK, False
        for character in piece:
            if not character.isalnum():
                self._word = Kind.MARK
                continue
            if self._word is Kind.MARK:
                self._word, starts = self._kind_of(character), True
            kind = self._word
        return kind, starts

    def _kind_of(self, initial: str) -> Kind:
        if initial.isdigit():
            return Kind.NUMBER
        opening, self._opening = self._opening, False
        if not initial.isupper():
            return Kind.WORD
        return Kind.OPENING if opening else Kind.NAME


class TokenCues:
    """The signals of the pooling `claims`, which don't depend on the request."""

    is_claim = False  # so a sentence is as risky as its riskiest token
    is_question = False

    def __init__(self) -> None:
        self._cues, self.is_specific = Cues(), False

    def open_sentence(self) -> None:
        self._cues = Cues()

    def skip(self, lead: str) -> None:
        self._cues = Cues(opening=not lead)

    def read(self, step: Step) -> list[float]:
        return self.push(step.text, step.surprisal, step.entropy)

    def push(self, piece: str, surprisal: float, entropy: float) -> list[float]:
        """Return the token's kind and its uncertainty, repeated if it is in a name or number."""
        kind, starts = self._cues.push(piece)
        uncertainty = [min(surprisal, 4.0), entropy, math.log(entropy + 0.01)]
        self.is_specific = kind in (Kind.NAME, Kind.NUMBER)
        kinds = [float(kind is each) for each in Kind]
        repeated = uncertainty if self.is_specific else [0.0] * len(uncertainty)
        return [*kinds, starts, *uncertainty, *repeated]
