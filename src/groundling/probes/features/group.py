"""A feature group describes an answer's last token, as the tokens come."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from groundling.engines.readings import Layer, Step
from groundling.text.words import Sources

Vector = NDArray[np.float32]
Values = Vector | Sequence[float]


class Follower(Protocol):
    """Computes one group's features for one answer, a token at a time."""

    def open_sentence(self) -> None: ...

    def read(self, step: Step) -> Values: ...


@dataclass(frozen=True)
class Group:
    start: Callable[["FeatureReader", int], Follower]  # it is given the head's block
    signals: int = 0  # plain numbers
    states: int = 0  # vectors of the model's width, which come before them
    layers: Sequence[Layer | None] = ()  # that it needs; None is the head's block


class Readable(Protocol):
    """What `FeatureReader` needs of a head."""

    @property
    def groups(self) -> Mapping[str, Group]: ...

    @property
    def layer(self) -> int: ...

    def of_one(self, features: Vector) -> float: ...


class FeatureReader:
    """Computes the features of one answer for several heads, each shared group only once.

    `layers` are those of the steps' states.
    """

    def __init__(
        self, sources: Sources, layers: Sequence[Layer], heads: Mapping[str, Readable]
    ) -> None:
        self.sources, self.layers, self._heads = sources, layers, heads
        self._followers: dict[tuple[str, int], Follower] = {}
        self._values: dict[tuple[str, int], Values] = {}

    def follower(self, name: str, group: Group, layer: int = 0) -> Any:
        """Return a group's follower, started on first use and updated after any that it uses."""
        if (key := _key(name, group, layer)) not in self._followers:
            self._followers[key] = group.start(self, layer)
        return self._followers[key]

    def head(self, name: str) -> Callable[[], float]:
        """Return a function that gives this head's log-odds at the last token."""
        head, keys = self._heads[name], []
        for each, group in head.groups.items():
            self.follower(each, group, head.layer)
            keys.append(_key(each, group, head.layer))
        values = self._values
        return lambda: head.of_one(np.concatenate([values[key] for key in keys], dtype=np.float32))

    def has_head(self, name: str) -> bool:
        return name in self._heads

    def supposing(self, name: str, instead: Mapping[str, Values]) -> float:
        """Return a head's log-odds at the last token, with some groups' values replaced."""
        head = self._heads[name]
        values = [
            instead.get(each, self._values[_key(each, group, head.layer)])
            for each, group in head.groups.items()
        ]
        return head.of_one(np.concatenate(values, dtype=np.float32))

    def open_sentence(self) -> None:
        for follower in self._followers.values():
            follower.open_sentence()

    def push(self, step: Step) -> None:
        for key, follower in self._followers.items():
            self._values[key] = follower.read(step)


def _key(name: str, group: Group, layer: int) -> tuple[str, int]:
    """Identify a follower. One that reads no states is shared by the heads of all blocks."""
    return name, layer if group.layers else 0
