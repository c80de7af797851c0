"""Score a server's answer in other threads while it arrives, so that the reply never waits."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from groundling.answer import BROKEN, Answer, Reasoning
from groundling.conversation import Conversation, valid_text
from groundling.engines.interruption import checkpoint, interruptibly
from groundling.engines.readings import Step
from groundling.protocols.dialects import Delta
from groundling.writers.events import AnswerScorer, Emitted, EvidenceReader
from groundling.writers.server.steps import ReplySteps

_THREADS = 4  # of each pool, so that one long piece of work holds up no other


class Pools:
    """Threads for scoring. Work without a model never waits behind work with one."""

    def __init__(self) -> None:
        self.light = ThreadPoolExecutor(_THREADS, "groundling-light")
        self.heavy = ThreadPoolExecutor(_THREADS, "groundling-heavy")

    def close(self) -> None:
        for pool in self.light, self.heavy:
            pool.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True)
class ServerScoring:
    """How a server's answer is scored. Both functions are called in a pool."""

    conversation: Callable[[], Conversation]  # with its evidence found
    scorer: Callable[[Conversation], AnswerScorer]
    evidence: EvidenceReader
    pools: Pools
    is_observed: bool = False  # a local model reads the answer at its end
    alternatives: int = 0  # of each token, that the client wants

    def read_ahead(self) -> "asyncio.Task[None]":
        """Read the evidence while the server writes. A failure is left for the scoring to meet."""

        async def read() -> None:
            with suppress(Exception):
                conversation = await interruptibly(self.pools.light, self.conversation)
                if conversation.has_evidence:
                    await interruptibly(
                        self.pools.heavy, partial(self.evidence.read_ahead, conversation)
                    )

        return asyncio.create_task(read())


class Following:
    """`task` is done after `end`, or raises why scoring failed. Cancel it to stop."""

    conversation: Conversation | None = None
    scorer: AnswerScorer  # once any event has been given out

    def __init__(self, scoring: ServerScoring, emit: Callable[[list[Emitted]], object]) -> None:
        self.deltas: list[Delta] = []
        self._steps, self._wake = ReplySteps(scoring.alternatives), asyncio.Event()
        self._has_ended = False
        self.task = asyncio.create_task(self._follow(scoring, emit))
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def add(self, delta: Delta) -> None:
        self.deltas.append(delta)
        self._wake.set()

    def end(self) -> None:
        self._has_ended = True
        self._wake.set()

    @property
    def text(self) -> str:
        """All that has arrived, scored or not, with the arguments of any calls."""
        arguments = [call.arguments for delta in self.deltas for call in delta.calls]
        return "".join([*(delta.text for delta in self.deltas), *arguments])

    def answer(self, writer: str) -> Answer:
        answer = self.scorer.answer(writer)
        thinking = "".join(delta.reasoning for delta in self.deltas).strip()
        return replace(answer, reasoning=answer.reasoning or thinking or None)

    async def _follow(
        self, scoring: ServerScoring, emit: Callable[[list[Emitted]], object]
    ) -> None:
        pools, scored = scoring.pools, 0
        self.conversation = conversation = await interruptibly(pools.light, scoring.conversation)
        pool = pools.heavy if conversation.has_evidence else pools.light
        self.scorer = await interruptibly(pool, partial(scoring.scorer, conversation))
        while scored < len(self.deltas) or not self._has_ended:
            await self._wake.wait()
            self._wake.clear()
            deltas, scored = self.deltas[scored:], len(self.deltas)
            emit(await interruptibly(pool, partial(self._push, deltas)))
        emit(await interruptibly(pools.heavy if scoring.is_observed else pool, self._finish))

    def _push(self, deltas: Sequence[Delta]) -> list[Emitted]:
        events = []
        for delta in deltas:
            if delta.is_lost:
                self.scorer.give_up(BROKEN)
            if delta.reasoning:
                events.append(Emitted(Reasoning(valid_text(delta.reasoning, "The thinking"))))
            events += self._score(self._steps.push(delta))
        return events

    def _finish(self) -> list[Emitted]:
        return self._score(self._steps.finish()) + self.scorer.finish()

    def _score(self, steps: Sequence[Step]) -> list[Emitted]:
        events = []
        for step in steps:
            checkpoint()
            events += self.scorer.push(step)
        return events
