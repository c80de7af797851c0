"""The model's states where a sentence so far commits itself, for the heads that shift its risk."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from groundling.engines.readings import Step
from groundling.probes.features import portable
from groundling.probes.features.claims import DETAILS, NEW, ClaimWord, Role
from groundling.probes.features.group import FeatureReader, Group, Vector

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
        new = [claim for claim in self._words if claim.role in NEW]
        chosen = [self._words[c] for c in [c for c in new if c.role in DETAILS] or new]
        parts = [*_ends([self._sentence]), *_ends(chosen), self._stop]
        width = len(self._sentence.total)
        found = np.zeros(PARTS * width + PARTS, np.float32)
        for at, part in enumerate(parts):
            if part is not None:
                found[at * width : (at + 1) * width], found[at - PARTS] = part, 1
        return found


def _ends(seen: list[_Seen]) -> tuple[Vector | None, Vector | None]:
    if not seen:
        return None, None
    total = reduce(np.add, (each.total for each in seen))
    return seen[0].before, total / np.float32(sum(each.count for each in seen))


def _start(reader: FeatureReader, layer: int) -> ClaimStates:
    return ClaimStates(reader.follower(portable.NAME, portable.GROUP), reader.layers.index(layer))


GROUP = Group(_start, signals=PARTS, states=PARTS, layers=[None])
