"""The states at a sentence's claims, which the heads that shift the portable risk read."""

from dataclasses import dataclass

import numpy as np

from groundling.engines.readings import Step
from groundling.probes.features import portable
from groundling.probes.features.claims import ClaimWord, Role
from groundling.probes.features.group import FeatureReader, Group, Vector
from groundling.probes.features.running import RunningFold

NAME, PARTS = "claim-states@1", 5


@dataclass
class _StateSum:
    """Some tokens' states: the one before the first, and the sum of those after each."""

    before: Vector
    total: Vector
    count: int = 1

    def add(self, after: Vector) -> None:
        self.total, self.count = self.total + after, self.count + 1


class ClaimStates:
    """Gives five states, zero if the sentence lacks them so far, and a flag for each.

    They are the state before the sentence, and its mean; the one before its first new name or
    number, and the mean of those words (or else of all new words); and the one at its full stop.
    """

    def __init__(self, claims: portable.PortableSignals, column: int) -> None:
        self._claims, self._column = claims, column
        self._new = RunningFold[ClaimWord, _StateSum | None](ClaimWord.is_new, self._plus, None)
        self._details = RunningFold[ClaimWord, _StateSum | None](
            ClaimWord.is_detail, self._plus, None
        )
        self.open_sentence()

    def open_sentence(self) -> None:
        self._sentence: _StateSum | None = None
        self._words: dict[ClaimWord, _StateSum] = {}
        self._stop: Vector | None = None

    def read(self, step: Step) -> Vector:
        self.push(step)
        return self.values()

    def push(self, step: Step) -> None:
        before, after = (state.numpy()[self._column] for state in step.states())
        if self._sentence:
            self._sentence.add(after)
        else:
            self._sentence = _StateSum(before, after)
        if self._claims.role is Role.STOP:
            self._stop = after
        elif claim := self._claims.claim:
            self._stop = None
            if claim in self._words:
                self._words[claim].add(after)
            else:
                self._words[claim] = _StateSum(before, after)

    def values(self) -> Vector:
        assert self._sentence
        chosen = self._details(self._claims.sentence) or self._new(self._claims.sentence)
        parts = [*_first_and_mean(self._sentence), *_first_and_mean(chosen), self._stop]
        width = len(self._sentence.total)
        found = np.zeros(PARTS * width + PARTS, np.float32)
        for at, part in enumerate(parts):
            if part is not None:
                found[at * width : (at + 1) * width], found[at - PARTS] = part, 1
        return found

    def _plus(self, seen: _StateSum | None, claim: ClaimWord) -> _StateSum:
        word = self._words[claim]
        return (
            _StateSum(seen.before, seen.total + word.total, seen.count + word.count)
            if seen
            else word
        )


def _first_and_mean(seen: _StateSum | None) -> tuple[Vector | None, Vector | None]:
    return (seen.before, seen.total / np.float32(seen.count)) if seen else (None, None)


def _start(reader: FeatureReader, layer: int) -> ClaimStates:
    return ClaimStates(reader.follower(portable.NAME, portable.GROUP), reader.layers.index(layer))


GROUP = Group(_start, signals=PARTS, states=PARTS, layers=[None])
