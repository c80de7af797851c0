"""An engine that runs the model and keeps its key-value cache itself, as llama.cpp does.

It needs only `read`. Writing, checking, branching and serving are all built on that.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from groundling.engines.base import Model
from groundling.engines.readings import Layer


class Ask(NamedTuple):
    """A request for the states and logits at the `last` few of these tokens."""

    ids: list[int]
    last: int = 1
    after: object = None  # an earlier result's hold; what the two have in common may be reused


class Found(NamedTuple):
    states: Tensor  # [the wanted tokens of all asks, layers, width], in float32
    logits: Tensor  # [the same, vocabulary]
    held: list[object]  # for each ask; its tokens may stay in the cache as long as this lives


class Engine(Model):
    engine: str
    rows: int  # sequences that it can keep going at once
    sampling: dict[str, Any]  # the model's own settings, as arguments of `generate`

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @abstractmethod
    def read(self, asks: Sequence[Ask], layers: Sequence[Layer]) -> Found:
        """Any thread may call it. A hold only saves time, and never changes the result."""


def common_prefix(first: list[int], second: list[int]) -> int:
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    return next(place for place in range(shorter) if first[place] != second[place])
