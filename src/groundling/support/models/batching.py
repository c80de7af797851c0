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
class _Waiting(Generic[T, R]):
    waiting: deque[T]
    size: Callable[[T], int]
    found: dict[T, R]


class Batcher(Generic[T, R]):
    """Merges concurrent calls into batches, taking from each in turn so that none starves."""

    def __init__(self, work: Callable[[list[T]], list[R]], room: int) -> None:
        self._work, self._room, self._changed = work, room, threading.Condition()
        self._calls, self._is_busy = deque[_Waiting[T, R]](), False

    def run(self, items: Sequence[T], size: Callable[[T], int]) -> dict[T, R]:
        """Return the result for each of these distinct items."""
        call = _Waiting[T, R](deque(items), size, {})
        with self._changed:
            self._calls.appendleft(call)
        try:
            while self._has_turn(call, len(items)):
                self._run_batch()
        finally:
            with self._changed:
                self._calls.remove(call)
        return call.found

    def _has_turn(self, call: _Waiting[T, R], wanted: int) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: len(call.found) == wanted or not self._is_busy)
            if len(call.found) == wanted:
                return False
            checkpoint()
            self._is_busy = True
            return True

    def _run_batch(self) -> None:
        """Run one batch. If it fails, put its items back for their own threads to retry."""
        batch = self._take()
        try:
            for (call, item), result in zip(batch, self._work([i for _, i in batch]), strict=True):
                call.found[item] = result
        finally:
            with self._changed:
                for call, item in reversed(batch):
                    if item not in call.found:
                        call.waiting.appendleft(item)
                self._is_busy = False
                self._changed.notify_all()

    def _take(self) -> list[tuple[_Waiting[T, R], T]]:
        batch, room = list[tuple[_Waiting[T, R], T]](), self._room
        with self._changed:
            while call := next((each for each in self._calls if each.waiting), None):
                if (room := room - call.size(call.waiting[0])) < 0 and batch:
                    break
                batch.append((call, call.waiting.popleft()))
                self._calls.remove(call)
                self._calls.append(call)
        return batch
