"""Admit the answers that can be scored in time, and refuse the rest before they cost anything.

Work is counted in units of about one claim. Each lane learns how long its units take, and admits
an answer if the work before it and its own fit within the horizon.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

from groundling.answer import OVERLOADED
from groundling.conversation import Conversation
from groundling.engines.interruption import interruptibly
from groundling.errors import NotScoredError
from groundling.files.exchanges import NOT_SAMPLED
from groundling.serve.refusals import busy
from groundling.support.index import WINDOW

T = TypeVar("T")

_HORIZON = 0.55  # of the patience; the rest is for estimates that are too low
# The characters that make a unit: of an answer, of evidence that is read, and that is only indexed.
_ANSWERED, _READ, _INDEXED = 100, 1000, 100_000
_USUAL_LENGTH = 400  # characters, for an answer that is still being written
_SHORT_PROMPT, _HUGE_PROMPT = 600, 300_000  # characters
_HUGE_WORK = 32  # units
_HEAVY_SECONDS, _LIGHT_SECONDS = 0.2, 0.005  # of a unit, until they have been measured
_MEMORY = 0.8  # the weight that earlier answers keep, at each new one
_MOST_DONE = 0.8  # of a piece of work that still runs, however long it has
_HOPELESS, _FORGOTTEN = 1.5, 300  # horizons of work; and seconds after which it is tried again
_GLANCE = 0.05  # seconds between looks for room


class Lane:
    """Threads, and the work that has been promised to them."""

    def __init__(self, name: str, threads: int, seconds: float, horizon: float) -> None:
        self.name, self._pool = name, ThreadPoolExecutor(threads, f"groundling-{name}")
        self._horizon, self._lock = horizon, threading.RLock()
        self._seconds, self._units = 4 * seconds, 4.0  # of recent answers
        self._measured = -math.inf  # when the last of those ended
        self._promised = 0.0  # units of the open tickets
        self._owed = 0.0  # those of them that there hasn't been time for
        self._queued = 0.0  # units of the work that is in the pool
        self._jobs, self._busy, self._then = 0, 0.0, monotonic()

    @property
    def backlog(self) -> float:
        """The seconds of work that a new answer would wait for.

        A slow stream's work has to wait for its text, so what is owed shrinks as time passes.
        """
        with self._lock:
            self._advance()
            queued = self._queued * self._pace
            done = min(self._busy, _MOST_DONE * queued / (self._jobs or 1))
            return max(self._owed * self._pace, queued - done)

    @property
    def is_idle(self) -> bool:
        return not (self._jobs or self.backlog)

    def has_room(self, units: float) -> bool:
        """An idle lane takes anything, so that a wrong estimate gets corrected."""
        return not (backlog := self.backlog) or backlog + units * self._pace <= self._horizon

    def is_hopeless(self, units: float) -> bool:
        """Tell whether recent work has shown that this much takes too long even alone."""
        return (
            monotonic() < self._measured + _FORGOTTEN
            and units * self._pace > _HOPELESS * self._horizon
        )

    def promise(self, units: float) -> None:
        with self._lock:
            self._advance()
            self._promised, self._owed = self._promised + units, self._owed + units

    def settle(self, units: float, done: float) -> None:
        """End a promise, of which `done` units were worked on."""
        with self._lock:
            self._advance()
            self._promised = max(round(self._promised - units, 6), 0)
            self._owed = min(self._owed, self._promised)
            if done:
                self._seconds, self._busy = _MEMORY * self._seconds + self._busy, 0.0
                self._units, self._measured = _MEMORY * self._units + done, monotonic()

    def run(self, work: Callable[[], T], units: float) -> "Future[T]":
        self._count(1, units)
        future = self._pool.submit(work)
        future.add_done_callback(lambda _: self._count(-1, -units))
        return future

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    @property
    def _pace(self) -> float:
        return self._seconds / self._units

    def _count(self, jobs: int, units: float) -> None:
        with self._lock:
            self._advance()
            self._jobs += jobs
            self._queued = self._queued + units if self._jobs else 0.0

    def _advance(self) -> None:
        passed = (now := monotonic()) - self._then
        self._busy += passed if self._jobs else 0
        self._owed, self._then = max(self._owed - passed / self._pace, 0), now


class Ticket(Executor):
    """One answer's place in a lane. A stream's work comes in pieces of a unit at most."""

    def __init__(self, lane: Lane, units: float, is_whole: bool = False) -> None:
        self.lane, self._units, self.is_whole = lane, units, is_whole
        self._has_run = False
        lane.promise(units)

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        def run() -> T:
            self._has_run = True
            return work(*args, **kwargs)

        return self.lane.run(run, self._units if self.is_whole else min(self._units, 1))

    def close(self) -> None:
        self.lane.settle(self._units, self._units if self._has_run else 0)
        self._units = 0


class Admission:
    """Work without a model, with one, and on huge texts each has a lane, and waits for no other."""

    def __init__(self, patience: float, queue: int, has_models: bool) -> None:
        seconds, horizon = _HEAVY_SECONDS if has_models else _LIGHT_SECONDS, _HORIZON * patience
        self.light = Lane("light", 4, _LIGHT_SECONDS, horizon)
        self.heavy = Lane("heavy", 2, seconds, horizon)
        self.huge = Lane("huge", 1, seconds, horizon)
        self.lanes = self.light, self.heavy, self.huge
        self.finders = ThreadPoolExecutor(4, "groundling-evidence")
        self.waiting = dict.fromkeys(self.lanes, 0)
        self._queue, self._turns = queue, {lane: asyncio.Lock() for lane in self.lanes}

    def has_room(self, lane: Lane, units: float) -> bool:
        """Those that must be judged, and wait for it, come first."""
        is_hopeless = lane is self.huge and lane.is_hopeless(units)
        return not (self.waiting[lane] or is_hopeless) and lane.has_room(units)

    async def wait(self, lane: Lane, units: float) -> Ticket:
        if not self.has_room(lane, units):
            if sum(self.waiting.values()) >= self._queue:
                raise busy()
            self.waiting[lane] += 1
            try:
                async with self._turns[lane]:
                    while not lane.has_room(units):
                        await asyncio.sleep(_GLANCE)
            finally:
                self.waiting[lane] -= 1
        return Ticket(lane, units)

    def close(self) -> None:
        self.finders.shutdown(wait=False, cancel_futures=True)
        for lane in self.lanes:
            lane.close()


class Turn:
    """The threads for one request, whose prompt has `size` characters that may be evidence."""

    def __init__(
        self, admission: Admission, size: int, has_documents: bool, is_sampled: bool = True
    ) -> None:
        self._admission, self._size, self._is_sampled = admission, size, is_sampled
        self._is_huge, self._is_likely_heavy = (
            size > _HUGE_PROMPT,
            has_documents or size > _SHORT_PROMPT,
        )
        self._reserved: Ticket | None = None
        self._is_admitted = False  # it has waited, and nothing of it is refused now
        self.light = admission.finders

    @property
    def spare(self) -> Executor | None:
        """Reading ahead isn't counted as work, so a huge prompt gets none."""
        lane, is_wanted = self._admission.heavy, self._is_sampled and not self._is_huge
        return Ticket(lane, 0) if is_wanted and lane.is_idle else None

    async def find(self, work: Callable[[], Conversation]) -> Conversation:
        """That takes work too, so a prompt that will need a full lane is refused first."""

        def if_room() -> Conversation:
            self._require_room()
            return work()

        self._require_room()
        if not self._is_huge:
            return await interruptibly(self.light, if_room)
        self._reserved = self._reserved or Ticket(*self._need(True, None))
        return await interruptibly(self._reserved, work)

    async def wait(self, is_heavy: Callable[[], bool], length: int | None = None) -> None:
        """Wait for room, for an answer that must be judged. A full queue raises a 429."""
        self._is_admitted = self._is_sampled = True
        heavy = self._is_huge or await interruptibly(self.light, is_heavy)
        self._reserved = await self._admission.wait(*self._need(heavy, length))

    @contextmanager
    def for_answer(self, is_heavy: bool, length: int | None) -> Iterator[Executor]:
        lane, units = self._need(is_heavy, length)
        if not (self._reserved or self._is_admitted or self._admission.has_room(lane, units)):
            raise _overloaded()
        ticket, self._reserved = self._reserved or Ticket(lane, units), None
        ticket.is_whole = length is not None
        try:
            yield ticket
        finally:
            ticket.close()

    def close(self) -> None:
        if self._reserved:
            self._reserved.close()

    def _require_room(self) -> None:
        if not self._is_sampled:
            raise NotScoredError("This conversation isn't in the sample.", NOT_SAMPLED)
        is_due = self._is_likely_heavy and not (self._reserved or self._is_admitted)
        if is_due and not self._admission.has_room(*self._need(True, None if self._is_huge else 0)):
            raise _overloaded()

    def _need(self, is_heavy: bool, length: int | None) -> tuple[Lane, float]:
        admission, claims = (
            self._admission,
            1 + (_USUAL_LENGTH if length is None else length) / _ANSWERED,
        )
        if not (is_heavy or self._is_huge):
            return admission.light, claims
        units = claims + min(self._size, WINDOW) / _READ + self._size / _INDEXED
        return admission.huge if self._is_huge or units > _HUGE_WORK else admission.heavy, units


def _overloaded() -> NotScoredError:
    return NotScoredError("There is more to score than can be done in time.", OVERLOADED)
