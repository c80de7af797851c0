"""Write many answers together: each step is one pass for all that are under way."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from groundling.answer import Action, Event
from groundling.engines.batching import Read, Reader
from groundling.generation.guards import Writer
from groundling.generation.sequence import Order

# A choice's index, its writer, and its next event; None once it is finished.
Listener = Callable[[int, Writer, Event | Action | None], None]


class Job:
    """The choices of one request, by prompt. Once it is `cancelled`, it is dropped in silence."""

    def __init__(
        self,
        orders: Sequence[Sequence[Order]],
        listen: Listener,
        fail: Callable[[Exception], None],
    ) -> None:
        self.size, self.fail, self.cancelled = sum(map(len, orders)), fail, False
        self.reads: list[Read] = []
        self.work = _write(orders, listen)


def _write(orders: Sequence[Sequence[Order]], listen: Listener) -> Iterator[list[Read]]:
    prompts = {n: Read(alike[0].prompt.ids) for n, alike in enumerate(orders) if len(alike) > 1}
    if prompts:
        yield list(prompts.values())
    writers = [
        Writer(order, prompts[n].past if n in prompts else None)
        for n, alike in enumerate(orders)
        for order in alike
    ]
    going = dict(enumerate(map(iter, writers)))
    while going:
        reads: list[Read] = []
        for index, writing in list(going.items()):
            while not isinstance(item := next(writing, None), list):
                listen(index, writers[index], item)
                if item is None:
                    del going[index]
                    break
            else:
                reads += item
        if reads:
            yield reads


class Scheduler:
    """One thread steps it, and any may add to `waiting`."""

    def __init__(self, reader: Reader, slots: int) -> None:
        self._reader, self._slots = reader, slots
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
            self._reader.step([read for job in self.running for read in job.reads])
        except Exception as error:  # such as running out of memory; later jobs may fare better
            for job in self.running:
                job.fail(error)
            self.running = []

    def _has_room(self, job: Job) -> bool:
        return not self.running or sum(each.size for each in [*self.running, job]) <= self._slots


def _resume(job: Job) -> bool:
    """Let it go on, if all that it asked for is read. Is there more to do?"""
    if any(read.left for read in job.reads):
        return True
    try:
        job.reads = next(job.work, [])
    except Exception as error:
        job.fail(error)
        return False
    return bool(job.reads)
