"""Score an answer in other threads while it arrives, so that the reply never waits for that."""

import asyncio
from collections.abc import Callable
from functools import partial

from groundling.answer import Answer
from groundling.engines.interruption import interruptibly
from groundling.protocols.dialects import Delta
from groundling.scoring.upstream.answering import UpstreamAnswer
from groundling.scoring.upstream.setup import Asked, UpstreamSetup
from groundling.writers.local.request import Emitted


class Following:
    """`task` gives the answer after `end`, or raises why there is none. Cancel it to stop."""

    scored: UpstreamAnswer  # once any event has been given out

    def __init__(
        self,
        setup: UpstreamSetup,
        asked: Callable[[], Asked],
        emit: Callable[[list[Emitted]], object],
        evidence: bool = False,
    ) -> None:
        self._waiting: list[Delta] = []
        self._wake, self._writer = asyncio.Event(), ""
        self.task = asyncio.create_task(self._follow(setup, asked, emit, evidence))
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def add(self, delta: Delta) -> None:
        if not self.task.done():
            self._waiting.append(delta)
            self._wake.set()

    def end(self, writer: str) -> None:
        self._writer = writer
        self._wake.set()

    async def _follow(
        self,
        setup: UpstreamSetup,
        asking: Callable[[], Asked],
        emit: Callable[[list[Emitted]], object],
        evidence: bool,
    ) -> Answer:
        asked = await interruptibly(setup.light, asking)
        pool = setup.heavy if asked.conversation.documents else setup.light
        self.scored = await interruptibly(pool, partial(UpstreamAnswer, setup, asked, evidence))
        while self._waiting or not self._writer:
            await self._wake.wait()
            deltas, self._waiting = self._waiting, []
            self._wake.clear()
            emit(await interruptibly(pool, partial(self._push, deltas)))
        pool = setup.heavy if setup.observer else pool
        emit(await interruptibly(pool, partial(self.scored.finish, self._writer)))
        return self.scored.answer(self._writer)

    def _push(self, deltas: list[Delta]) -> list[Emitted]:
        return [event for delta in deltas for event in self.scored.push(delta)]
