"""The model's states where a sentence so far commits itself, for the heads that shift its risk."""

from dataclasses import dataclass

import numpy as np

from groundling.engines.readings import Step
from groundling.probe.features import portable
from groundling.probe.features.claims import DETAILS, NEW, Claim, Role
from groundling.probe.features.group import FeatureReader, Group, Vector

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

    def __init__(self, doubts: portable.Doubts, column: int) -> None:
        self._doubts, self._column = doubts, column
        self.open_sentence()

    def open_sentence(self) -> None:
        self._sentence: _Seen | None = None
        self._words: dict[Claim, _Seen] = {}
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
        nothing = np.zeros_like(self._sentence.total)
        states = (nothing if part is None else part for part in parts)
        return np.concatenate([*states, [part is not None for part in parts]], dtype=np.float32)


def _ends(seen: list[_Seen]) -> tuple[Vector | None, Vector | None]:
    if not seen:
        return None, None
    return seen[0].before, np.sum([s.total for s in seen], axis=0) / sum(s.count for s in seen)


def _start(reader: FeatureReader, layer: int) -> ClaimStates:
    return ClaimStates(reader.follower(portable.NAME, portable.GROUP), reader.layers.index(layer))


GROUP = Group(_start, signals=PARTS, states=PARTS, layers=[None])
