"""The threads that run the model: one for all answers, and a few for checks, evidence and traces.

Hooks act only on passes of the thread that set them, so a trace never touches an answer.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from groundling.engines.interruption import interruptibly
from groundling.scoring.setup import Setup
from groundling.serve.refusals import busy
from groundling.serve.settings import Limits
from groundling.writers.local.scheduler import Job, Scheduler

T = TypeVar("T")

_CHUNKS_A_BUDGET = 8  # on a CPU, a chunk of prompt then takes about as long as a few steps
_SIDE_THREADS = 3  # so that a long check holds up no short one


class Worker:
    """Its methods are for the event loop's thread."""

    def __init__(self, setup: Setup, limits: Limits) -> None:
        chunk = setup.model.budget // _CHUNKS_A_BUDGET
        self.scheduler = Scheduler(setup.model, setup.probe.layers, limits.slots, chunk)
        self._limits, self._asides = limits, 0
        self._side = ThreadPoolExecutor(_SIDE_THREADS, "groundling-side")
        self._wake, self._closed = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="groundling-answers", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        scheduler, limits = self.scheduler, self._limits
        jobs = [
            each for each in (*scheduler.running, *scheduler.waiting.copy()) if not each.cancelled
        ]
        if sum(each.size for each in jobs) >= limits.slots + limits.queue:
            raise busy()
        scheduler.waiting.append(job)
        self._wake.set()

    async def aside(self, work: Callable[[], T], *, admitted: bool = False) -> T:
        """When this is cancelled, the work ends at the model's next pass."""
        if self._asides > self._limits.queue and not admitted:
            raise busy()
        self._asides += 1
        try:
            return await interruptibly(self._side, work)
        finally:
            self._asides -= 1

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()
        self._side.shutdown(cancel_futures=True)

    def _run(self) -> None:
        while self._wake.wait() and not self._closed:
            self._wake.clear()
            while not (self.scheduler.is_idle or self._closed):
                self.scheduler.step()
            if self._closed:
                return
