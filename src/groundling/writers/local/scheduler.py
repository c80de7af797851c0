"""Write many answers together: each step is one pass for all that are under way."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from traceback import clear_frames
from weakref import WeakKeyDictionary

from groundling.engines.base import Engine, Query
from groundling.engines.readings import Layer
from groundling.writers.local.sequence import ForwardRequest, fill


class Job:
    """Work on `size` answers, which yields what it needs read. Once `cancelled`, it is dropped."""

    def __init__(
        self, work: Iterator[list[ForwardRequest]], size: int, fail: Callable[[Exception], None]
    ) -> None:
        self.work, self.size, self.fail, self.cancelled = work, size, fail, False
        self.reads: list[ForwardRequest] = []
        self.behind: set[Job] | None = None  # those that ran when it came to be next


class Scheduler:
    """One thread steps it, and any may add to `waiting`.

    `chunk` bounds the tokens of prompts in one step, and so how long the other answers wait.
    """

    def __init__(self, model: Engine, layers: Sequence[Layer], slots: int, chunk: int) -> None:
        self._model, self._layers, self._slots, self._chunk = model, layers, slots, chunk
        self._turns, self._clock = WeakKeyDictionary[ForwardRequest, int](), count(1)
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self.running)

    def step(self) -> None:
        self.running = [job for job in self.running if not job.cancelled]
        self._admit()
        self.running = [job for job in self.running if not job.cancelled and _resume(job)]
        ends = self._share([read for job in self.running for read in job.reads if not read.done])
        if not (error := self._read(ends)):
            return
        # One prompt that runs out of memory is to fail alone, so each job gets a pass of its own.
        for job in (jobs := [*self.running]):
            own = {read: ends[read] for read in job.reads if read in ends}
            if failure := self._read(own) if len(jobs) > 1 else error:
                job.fail(failure)
                self.running.remove(job)

    def _read(self, ends: dict[ForwardRequest, int]) -> Exception | None:
        try:
            if ends:
                fill(self._model, self._layers, list(ends), list(ends.values()))
        except Exception as error:
            clear_frames(error.__traceback__)  # they hold the pass's tensors
            return error
        return None

    def _admit(self) -> None:
        """Smaller jobs may pass one that lacks room. It then waits only for those before it."""
        for job in self.waiting.copy():
            first = job is self.waiting[0]
            overdue = first and job.behind is not None and job.behind.isdisjoint(self.running)
            if job.cancelled or self._has_room(job) or (overdue and job.size > 1):
                self.waiting.remove(job)
                if not job.cancelled:
                    self.running.append(job)
                job.behind = None
            elif first and job.behind is None:
                job.behind = set(self.running)

    def _has_room(self, job: Job) -> bool:
        """No job counts as all the slots, so none keeps every other out."""
        sizes = (min(each.size, max(self._slots - 1, 1)) for each in [*self.running, job])
        return not self.running or sum(sizes) <= self._slots

    def _share(self, reads: list[ForwardRequest]) -> dict[ForwardRequest, int]:
        """How far each gets: to its end if it lacks one token. The others take turns at a chunk."""
        known = {read: Query(read.ids, 1, read.cache).cached for read in reads}
        whole = not self._model.resumes
        ends = {read: len(read.ids) for read in reads if whole or known[read] == len(read.ids) - 1}
        longer, room = [read for read in reads if read not in ends], self._chunk
        for read in sorted(longer, key=lambda read: self._turns.get(read, 0)):
            if (left := len(read.ids) - known[read]) <= room or room == self._chunk:
                ends[read], self._turns[read] = known[read] + min(left, room), next(self._clock)
                room -= min(left, room)
        return ends


def _resume(job: Job) -> bool:
    """Let it go on, if all that it asked for is read. Is there more to do?"""
    if not all(read.done for read in job.reads):
        return True
    try:
        job.reads = next(job.work, [])
    except Exception as error:
        job.fail(error)
        return False
    return bool(job.reads)
