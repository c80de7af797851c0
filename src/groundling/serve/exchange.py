"""One request's answers, passed from the thread that writes them to the event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from traceback import format_exception

from groundling.answer import Action, Answer, Event, Token
from groundling.conversation import Conversation
from groundling.engines.readings import Step
from groundling.errors import GroundlingError
from groundling.guards.local import Generation
from groundling.scoring.evidence import with_evidence
from groundling.serve.refusals import Refusal
from groundling.serve.worker import Worker
from groundling.writers.local.candidate import Ending
from groundling.writers.local.request import Emitted, Request
from groundling.writers.local.scheduler import Job

logger = logging.getLogger(__name__)


@dataclass
class Update:
    """What is new in one choice. Its last has the whole answer."""

    index: int
    events: list[Event | Action] = field(default_factory=list)
    steps: list[Step | None] = field(default_factory=list)  # one for each token among the events
    answer: Answer | None = None
    finish: str | None = None
    written: int = 0  # tokens
    conversation: Conversation | None = None  # with what a guard added


class Exchange:
    def __init__(
        self, worker: Worker, requests: Sequence[Sequence[Request]], name: str, evidence: bool
    ) -> None:
        self._worker, self._name, self._evidence = worker, name, evidence
        self._model = requests[0][0].setup.model
        self._queue: asyncio.Queue[Update | Exception] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def post(update: Update | Exception) -> None:
            loop.call_soon_threadsafe(self._queue.put_nowait, update)

        def receive(index: int, generation: Generation, emitted: Emitted | None) -> None:
            post(_update(index, generation, emitted))

        def fail(error: Exception) -> None:
            if not isinstance(error, GroundlingError):
                logger.error("An answer failed: %s", "".join(format_exception(error)))
            post(Refusal.of(error))

        self._job = Job(requests, receive, fail)
        worker.submit(self._job)

    def close(self) -> None:
        self._job.cancelled = True

    async def updates(self) -> AsyncIterator[Update]:
        unfinished = self._job.size
        while unfinished:
            update = await self._queue.get()
            if isinstance(update, Exception):
                raise update
            if answer := update.answer:
                unfinished -= 1
                if self._evidence and update.conversation:
                    search = partial(with_evidence, self._model, update.conversation, answer)
                    answer = await self._worker.aside(search, admitted=True)
                update.answer = replace(answer, model=self._name)
            yield update


def _update(index: int, generation: Generation, emitted: Emitted | None) -> Update:
    if emitted:
        return Update(index, [emitted.event], [emitted.step] * isinstance(emitted.event, Token))
    last = generation.candidate
    finish = "stop" if last.ending is Ending.NATURAL else "length"
    conversation = last.request.conversation
    return Update(index, [], [], generation.answer, finish, len(last.steps), conversation)
