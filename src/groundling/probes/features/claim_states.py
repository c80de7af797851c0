"""The model's states where a sentence so far commits itself, for the heads that shift its risk."""

from dataclasses import dataclass

import numpy as np

from groundling.engines.readings import Step
from groundling.probes.features import portable
from groundling.probes.features.claims import ClaimWord, Role
from groundling.probes.features.group import FeatureReader, Group, Vector
from groundling.probes.features.running import RunningFold

NAME, PARTS = "claim-states@1", 5


@dataclass
class _Seen:
    """Some tokens' states: the one before the first, and the sum of those after each."""

    before: Vector
    total: Vector
    count: int = 1

    def add(self, after: Vector) -> None:
        self.total, self.count = self.total + after, self.count + 1


class ClaimStates:
    """Five states, and for each whether the sentence has it yet; if not, it is zero.

    They are the state before the sentence, and its mean; the one before its first new name or
    number, and the mean of those words (or else of all new words); and the one at its full stop.
    """

    def __init__(self, uncertainties: portable.Doubts, column: int) -> None:
        self._doubts, self._column = uncertainties, column
        self._new = RunningFold[ClaimWord, _Seen | None](ClaimWord.is_new, self._plus, None)
        self._details = RunningFold[ClaimWord, _Seen | None](ClaimWord.is_detail, self._plus, None)
        self.open_sentence()

    def open_sentence(self) -> None:
        self._sentence: _Seen | None = None
        self._words: dict[ClaimWord, _Seen] = {}
        self._stop: Vector | None = None

    def read(self, step: Step) -> Vector:
        self.push(step)
        return self.values()

    def push(self, step: Step) -> None:
        before, after = (state.numpy()[self._column] for state in step.states())
        if self._sentence:
            self._sentence.add(after)
        else:
            self._sentence = _Seen(before, after)
        if self._doubts.role is Role.STOP:
            self._stop = after
        elif claim := self._doubts.claim:
            self._stop = None
            if claim in self._words:
                self._words[claim].add(after)
            else:
                self._words[claim] = _Seen(before, after)

    def values(self) -> Vector:
        assert self._sentence
        chosen = self._details(self._doubts.sentence) or self._new(self._doubts.sentence)
        parts = [*_ends(self._sentence), *_ends(chosen), self._stop]
        width = len(self._sentence.total)
        found = np.zeros(PARTS * width + PARTS, np.float32)
        for at, part in enumerate(parts):
            if part is not None:
                found[at * width : (at + 1) * width], found[at - PARTS] = part, 1
        return found

    def _plus(self, seen: _Seen | None, claim: ClaimWord) -> _Seen:
        word = self._words[claim]
        return (
            _Seen(seen.before, seen.total + word.total, seen.count + word.count) if seen else word
        )


def _ends(seen: _Seen | None) -> tuple[Vector | None, Vector | None]:
    return (seen.before, seen.total / np.float32(seen.count)) if seen else (None, None)


def _start(reader: FeatureReader, layer: int) -> ClaimStates:
    return ClaimStates(reader.follower(portable.NAME, portable.GROUP), reader.layers.index(layer))


GROUP = Group(_start, signals=PARTS, states=PARTS, layers=[None])
