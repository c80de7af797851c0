"""The sentence so far as a whole, for the head whose output is joined with the verifier's."""

import math

import numpy as np

from groundling.engines.readings import Step
from groundling.probes.features.group import FeatureReader, Group, Vector

NAME, SIGNALS = "sentence@1", 7
_MAX_SURPRISAL = 15.0  # nats


class SentenceSoFar:
    """Gives the mean state, the most surprising token's state, and uncertainty statistics.

    Tokens of white space are skipped.
    """

    def __init__(self, column: int) -> None:
        self._column = column
        self.open_sentence()

    def open_sentence(self) -> None:
        self._count, self._total, self._peak = 0, np.float32(0), np.float32(0)
        self._surprisal = self._entropy = self._excess = 0.0
        self._max_surprisal = self._max_excess = -math.inf

    def read(self, step: Step) -> Vector:
        if not self._count or step.text.strip():
            self._add(step)
        uncertainty = [
            *(total / self._count for total in (self._surprisal, self._entropy, self._excess)),
            math.log1p(self._excess),
            self._max_surprisal,
            self._max_excess,
            math.log(self._count),
        ]
        return np.concatenate(
            [self._total / self._count, self._peak, uncertainty], dtype=np.float32
        )

    def _add(self, step: Step) -> None:
        """Add a token. Surprisal above the entropy means that the model expected another."""
        state = step.states()[1].numpy()[self._column]
        surprisal = min(step.surprisal, _MAX_SURPRISAL)
        excess = max(surprisal - step.entropy, 0.0)
        if surprisal > self._max_surprisal:
            self._max_surprisal, self._peak = surprisal, state
        self._count, self._total = self._count + 1, self._total + state
        self._surprisal, self._entropy = self._surprisal + surprisal, self._entropy + step.entropy
        self._excess, self._max_excess = self._excess + excess, max(self._max_excess, excess)


def _start(reader: FeatureReader, layer: int) -> SentenceSoFar:
    return SentenceSoFar(reader.layers.index(layer))


GROUP = Group(_start, SIGNALS, states=2, layers=[None])
