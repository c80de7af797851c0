"""Batches that several threads fill, and run in turn."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from groundling.engines.interruption import checkpoint

T = TypeVar("T", bound=Hashable)
R = TypeVar("R")


@dataclass(eq=False)
class _Order(Generic[T, R]):
    waiting: deque[T]
    size: Callable[[T], int]
    found: dict[T, R]


class Batcher(Generic[T, R]):
    """Each batch takes from all calls by turns, so a long one holds up no short one."""

    def __init__(self, work: Callable[[list[T]], list[R]], room: int) -> None:
        self._work, self._room, self._changed = work, room, threading.Condition()
        self._calls, self._is_busy = deque[_Order[T, R]](), False

    def run(self, items: Sequence[T], size: Callable[[T], int]) -> dict[T, R]:
        """The items are distinct."""
        call = _Order[T, R](deque(items), size, {})
        with self._changed:
            self._calls.appendleft(call)
        try:
            while self._has_turn(call, len(items)):
                self._run_batch()
        finally:
            with self._changed:
                self._calls.remove(call)
        return call.found

    def _has_turn(self, call: _Order[T, R], wanted: int) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: len(call.found) == wanted or not self._is_busy)
            if len(call.found) == wanted:
                return False
            checkpoint()
            self._is_busy = True
            return True

    def _run_batch(self) -> None:
        """If it fails, its items wait again, for their own threads to try."""
        batch = self._take()
        try:
            for (call, item), result in zip(batch, self._work([i for _, i in batch]), strict=True):
                call.found[item] = result
        finally:
            with self._changed:
                for call, item in reversed(batch):
                    call.waiting.extendleft([item] * (item not in call.found))
                self._is_busy = False
                self._changed.notify_all()

    def _take(self) -> list[tuple[_Order[T, R], T]]:
        batch, room = list[tuple[_Order[T, R], T]](), self._room
        with self._changed:
            while call := next((each for each in self._calls if each.waiting), None):
                if (room := room - call.size(call.waiting[0])) < 0 and batch:
                    break
                batch.append((call, call.waiting.popleft()))
                self._calls.remove(call)
                self._calls.append(call)
        return batch
