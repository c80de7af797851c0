"""One request's answers, passed from the thread that writes them to the event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from traceback import format_exception

from groundling.errors import GroundlingError
from groundling.guards.generation import Generation
from groundling.guards.settings import Guard
from groundling.scoring.evidence import with_evidence
from groundling.serve.recorder import Recorder
from groundling.serve.refusals import Refusal
from groundling.serve.replies import FILTERED, End, Update
from groundling.serve.worker import Worker
from groundling.writers.events import Emitted, Ending
from groundling.writers.local.candidate import Candidate
from groundling.writers.local.request import Request
from groundling.writers.local.scheduler import Job
from groundling.writers.local.sequence import ForwardRequest

logger = logging.getLogger(__name__)

Requests = Sequence[Sequence[Request]]  # for each prompt, one for each of its choices


class Exchange:
    def __init__(
        self,
        worker: Worker,
        requests: Requests,
        guard: Guard | None,
        name: str,
        evidence: bool,
        recorder: Recorder,
    ) -> None:
        self._worker, self._name, self._evidence = worker, name, evidence
        self._recorder = recorder
        self._model = requests[0][0].setup.model
        self._queue: asyncio.Queue[Update | Exception] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def post(update: Update | Exception) -> None:
            loop.call_soon_threadsafe(self._queue.put_nowait, update)

        def fail(error: Exception) -> None:
            if not isinstance(error, GroundlingError):
                logger.error("An answer failed: %s", "".join(format_exception(error)))
            post(Refusal.of(error))

        self._job = job_for(requests, guard, post, fail)
        worker.submit(self._job)

    def close(self) -> None:
        self._job.cancelled = True
        self._recorder.close()

    async def updates(self) -> AsyncIterator[Update]:
        unfinished = self._job.size
        while unfinished:
            update = await self._queue.get()
            if isinstance(update, Exception):
                with self._recorder.failures():
                    raise update
            if (end := update.end) and (answer := end.answer):
                unfinished -= 1
                if self._evidence and end.conversation:
                    search = partial(with_evidence, self._model, end.conversation, answer)
                    answer = await self._worker.aside(search, admitted=True)
                update = replace(update, end=replace(end, answer=replace(answer, model=self._name)))
            yield update


def job_for(
    requests: Requests,
    guard: Guard | None,
    post: Callable[[Update], None],
    fail: Callable[[Exception], None],
) -> Job:
    return Job(_write(requests, guard, post), sum(map(len, requests)), fail)


def _write(
    requests: Requests, guard: Guard | None, post: Callable[[Update], None]
) -> Iterator[list[ForwardRequest]]:
    """Write all the choices side by side. A prompt with several is read once, first."""
    prompts = [ForwardRequest(alike[0].prompt.ids) for alike in requests]
    for read, (first, *others) in zip(prompts, requests, strict=True):
        read.cache = first.setup.prefixes.find(read.ids) if others else None
    if shared := [read for read, alike in zip(prompts, requests, strict=True) if len(alike) > 1]:
        yield shared
    choices = [
        Generation(Candidate.first(request, prompt.cache), guard)
        for prompt, alike in zip(prompts, requests, strict=True)
        for request in alike
    ]
    going = dict(enumerate(map(iter, choices)))
    while going:
        reads: list[ForwardRequest] = []
        for index, writing in list(going.items()):
            while isinstance(item := next(writing, None), Emitted):
                post(Update(index, [item]))
            if isinstance(item, list):
                reads += item
            else:
                post(Update(index, end=_end(choices[index])))
                del going[index]
        if reads:
            yield reads


def _end(generation: Generation[Candidate]) -> End:
    draft = generation.draft
    reason = "stop" if draft.ending is Ending.NATURAL else "length"
    reason = FILTERED if generation.withheld_data else reason
    return End(reason, generation.answer, draft.conversation, len(draft.steps))
