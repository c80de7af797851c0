"""Write many answers together: each step is one pass for all that are under way."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from weakref import WeakKeyDictionary

from groundling.engines.base import Engine, Query
from groundling.engines.readings import Layer
from groundling.generation.guards import Generation
from groundling.generation.request import Emitted, Request
from groundling.generation.sequence import Read, fill

# A choice's index, its generation, and what that gives out next; None once it is finished.
Receiver = Callable[[int, Generation, Emitted | None], None]


class Job:
    """The choices of one call, by prompt. Once it is `cancelled`, it is dropped in silence."""

    def __init__(
        self,
        requests: Sequence[Sequence[Request]],
        receive: Receiver,
        fail: Callable[[Exception], None],
    ) -> None:
        self.size, self.fail, self.cancelled = sum(map(len, requests)), fail, False
        self.reads: list[Read] = []
        self.work = _write(requests, receive)


def _write(requests: Sequence[Sequence[Request]], receive: Receiver) -> Iterator[list[Read]]:
    prompts = [Read(alike[0].prompt.ids) for alike in requests]
    if shared := [read for read, alike in zip(prompts, requests, strict=True) if len(alike) > 1]:
        yield shared
    choices = [
        Generation(request, prompt.cache)
        for prompt, alike in zip(prompts, requests, strict=True)
        for request in alike
    ]
    going = dict(enumerate(map(iter, choices)))
    while going:
        reads: list[Read] = []
        for index, writing in list(going.items()):
            while not isinstance(item := next(writing, None), list):
                receive(index, choices[index], item)
                if item is None:
                    del going[index]
                    break
            else:
                reads += item
        if reads:
            yield reads


class Scheduler:
    """One thread steps it, and any may add to `waiting`.

    `chunk` bounds the tokens of prompts in one step, and so how long the other answers wait.
    """

    def __init__(self, model: Engine, layers: Sequence[Layer], slots: int, chunk: int) -> None:
        self._model, self._layers, self._slots, self._chunk = model, layers, slots, chunk
        self._turns, self._clock = WeakKeyDictionary[Read, int](), count(1)
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self.running)

    def step(self) -> None:
        self.running = [job for job in self.running if not job.cancelled]
        while self.waiting and (self.waiting[0].cancelled or self._has_room(self.waiting[0])):
            self.running.append(self.waiting.popleft())
        self.running = [job for job in self.running if not job.cancelled and _resume(job)]
        try:
            if ends := self._share([r for job in self.running for r in job.reads if not r.done]):
                fill(self._model, self._layers, list(ends), list(ends.values()))
        except Exception as error:  # such as running out of memory; later jobs may fare better
            for job in self.running:
                job.fail(error)
            self.running = []

    def _has_room(self, job: Job) -> bool:
        return not self.running or sum(each.size for each in [*self.running, job]) <= self._slots

    def _share(self, reads: list[Read]) -> dict[Read, int]:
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
