"""Totals over a sentence so far, whose cost for each token doesn't grow with the sentence."""

from collections.abc import Callable, Sequence
from operator import add
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


class Tally(NamedTuple):
    """The size of a series of rows, its first row, and each column's sum and maximum."""

    size: int = 0
    first: Sequence[float] = ()
    total: Sequence[float] = ()
    highest: Sequence[float] = ()

    def plus(self, row: Sequence[float]) -> "Tally":
        if not self.size:
            return Tally(1, row, row, row)
        total, highest = [*map(add, self.total, row)], [*map(max, self.highest, row)]
        return Tally(self.size + 1, self.first, total, highest)

    @property
    def mean(self) -> Sequence[float]:
        return [total / self.size for total in self.total]


class RunningFold(Generic[Item, T]):
    """`reduce` over the wanted items of a growing list, of which only the last may still change.

    Each earlier item is added once. Given another list, it starts again.
    """

    def __init__(self, wants: Callable[[Item], bool], plus: Callable[[T, Item], T], zero: T):
        self._wants, self._plus, self._zero = wants, plus, zero
        self._items: list[Item] = []
        self._done, self._result = 0, zero

    def __call__(self, items: list[Item]) -> T:
        if items is not self._items:
            self._items, self._done, self._result = items, 0, self._zero
        while self._done < len(items) - 1:
            self._result, self._done = self._with(items[self._done]), self._done + 1
        return self._with(items[-1]) if items else self._zero

    def _with(self, item: Item) -> T:
        return self._plus(self._result, item) if self._wants(item) else self._result
