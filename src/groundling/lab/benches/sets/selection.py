"""Which of a set's entries are wanted, and in what order."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TypeVar

from groundling.files.runs import digest
from groundling.lab.data.splits import split_of

T = TypeVar("T")

SPLITS = ("dev", "test", "all")


@dataclass(frozen=True)
class Selection:
    split: str
    seed: int = 0
    published: bool = False  # HELM's own protocol

    def includes(self, key: object) -> bool:
        return self.has(split_of(key))

    def has(self, split: str) -> bool:
        return self.split in (split, "all")

    def shuffled(self, entries: Iterable[T], key: Callable[[T], object]) -> list[T]:
        """Shuffle the entries, keeping those with one key together so that they share a prefix."""
        return sorted(entries, key=lambda entry: digest([self.seed, key(entry)]))

    def interleaved(self, parts: Iterable[Sequence[T]], key: Callable[[T], object]) -> list[T]:
        """Shuffle each part and interleave them by key, so that any prefix is balanced."""
        piles = []
        for part in parts:
            alike = defaultdict(list)
            for entry in self.shuffled(part, key):
                alike[key(entry)].append(entry)
            piles.append(alike.values())
        return [entry for each in chain(*zip_longest(*piles)) for entry in each or ()]
