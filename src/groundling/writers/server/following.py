"""Score a server's answer in other threads while it arrives, so that the reply never waits."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from groundling.answer import BROKEN, Answer, Reasoning
from groundling.conversation import Conversation, valid_text
from groundling.engines.interruption import checkpoint, interruptibly
from groundling.engines.readings import Step
from groundling.protocols.dialects import Delta, written
from groundling.writers.events import AnswerScorer, Emitted, EvidenceReader
from groundling.writers.server.steps import ReplySteps

_THREADS = 4  # of each pool, so that one long piece of work holds up no other


class ScoringThreads(Protocol):
    """Where an answer is scored. A server's may raise `NotScoredError` instead."""

    @property
    def light(self) -> Executor: ...

    @property
    def spare(self) -> Executor | None:
        """For work that can as well be done later; None while there is other work."""

    async def find(self, work: Callable[[], Conversation]) -> Conversation:
        """Find the evidence."""

    def for_answer(self, is_heavy: bool, length: int | None) -> AbstractContextManager[Executor]:
        """A heavy answer needs a model. Its `length` is known if it has arrived whole."""


class Pools:
    """Threads for scoring. Work without a model never waits behind work with one."""

    def __init__(self) -> None:
        self.light = ThreadPoolExecutor(_THREADS, "groundling-light")
        self.heavy = ThreadPoolExecutor(_THREADS, "groundling-heavy")

    async def find(self, work: Callable[[], Conversation]) -> Conversation:
        return await interruptibly(self.light, work)

    def for_answer(self, is_heavy: bool, length: int | None) -> AbstractContextManager[Executor]:
        return nullcontext(self.heavy if is_heavy else self.light)

    @property
    def spare(self) -> Executor | None:
        return self.heavy

    def close(self) -> None:
        for pool in self.light, self.heavy:
            pool.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True)
class ServerScoring:
    """How a server's answer is scored. Both functions are called in a pool."""

    conversation: Callable[[], Conversation]  # with its evidence found
    scorer: Callable[[Conversation], AnswerScorer]
    evidence: EvidenceReader
    pools: ScoringThreads
    is_observed: bool = False  # a local model reads the answer at its end
    alternatives: int = 0  # of each token, that the client wants
    is_held: bool = False  # the reply may bring evidence, so scoring begins at its end

    def read_ahead(self) -> "asyncio.Task[None]":
        """Read the evidence while the server writes. A failure is left for the scoring to meet."""

        def work() -> None:
            if (conversation := self.conversation()).has_evidence:
                self.evidence.read_ahead(conversation)

        async def read() -> None:
            with suppress(Exception):
                if not self.is_held and (pool := self.pools.spare):
                    await interruptibly(pool, work)

        return asyncio.create_task(read())


class Following:
    """Scores one answer as its deltas are added."""

    conversation: Conversation | None = None
    scorer: AnswerScorer  # once any event has been given out

    def __init__(self, scoring: ServerScoring, emit: Callable[[list[Emitted]], object]) -> None:
        self.deltas: list[Delta] = []
        self._scoring, self._emit = scoring, emit
        self._steps, self._wake = ReplySteps(scoring.alternatives), asyncio.Event()
        self._has_begun = self._has_ended = False

    def start(self) -> "asyncio.Task[None]":
        """The task is done after `end`, or raises why scoring failed. Cancel it to stop."""
        self.task = asyncio.create_task(self._follow())
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self.task

    def add(self, delta: Delta) -> None:
        self.deltas.append(delta)
        self._has_begun |= bool(delta.text or delta.reasoning)
        self._wake.set()

    def end(self) -> None:
        self._has_ended = True
        self._wake.set()

    @property
    def text(self) -> str:
        """All that has arrived, scored or not, with any calls."""
        return written(self.deltas)

    def answer(self, writer: str) -> Answer:
        answer = self.scorer.answer(writer)
        thinking = "".join(delta.reasoning for delta in self.deltas).strip()
        return replace(answer, reasoning=answer.reasoning or thinking or None)

    async def _follow(self) -> None:
        scoring, scored = self._scoring, 0
        while not (self._has_ended or (self._has_begun and not scoring.is_held)):
            await self._news()
        self.conversation = conversation = await scoring.pools.find(scoring.conversation)
        is_observed = scoring.is_observed and not any(each.logprobs for each in self.deltas)
        length = len(self.text) if self._has_ended else None
        with scoring.pools.for_answer(conversation.has_evidence or is_observed, length) as pool:
            while True:
                deltas, is_last, is_first = self.deltas[scored:], self._has_ended, not scored
                scored = len(self.deltas)
                work = partial(self._push, deltas, conversation if is_first else None, is_last)
                self._emit(await interruptibly(pool, work))
                if is_last:
                    return
                await self._news()

    async def _news(self) -> None:
        await self._wake.wait()
        self._wake.clear()

    def _push(
        self, deltas: Sequence[Delta], opening: Conversation | None, is_last: bool
    ) -> list[Emitted]:
        """An answer that has arrived whole is one piece of work, so it waits in line once."""
        events = []
        if opening:
            self.scorer = self._scoring.scorer(opening)
        for delta in deltas:
            if delta.is_lost:
                self.scorer.give_up(BROKEN)
            if delta.reasoning:
                events.append(Emitted(Reasoning(valid_text(delta.reasoning, "The thinking"))))
            steps = self._steps.push(delta)
            if self._steps.has_placeholders:
                self.scorer.ignore_probabilities()
            events += self._score(steps)
        if is_last:
            events += self._score(self._steps.finish()) + self.scorer.finish()
        return events

    def _score(self, steps: Sequence[Step]) -> list[Emitted]:
        events = []
        for step in steps:
            checkpoint()
            events += self.scorer.push(step)
        return events
