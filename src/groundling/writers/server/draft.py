"""A server's `Draft`. A server can't go on from the middle of an answer, so it is asked anew."""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from dataclasses import replace
from typing import TypeVar

from groundling.conversation import Conversation, context_block
from groundling.engines.interruption import interruptibly
from groundling.json_values import Row
from groundling.protocols.dialects import ChatDialect, Delta
from groundling.writers.events import AnswerScorer, Emitted, Ending, EventQueue, Segment, Wait
from groundling.writers.server.client import UpstreamError, UpstreamReply, complaint
from groundling.writers.server.following import Following, ServerScoring

T = TypeVar("T")
Send = Callable[[Row], Awaitable[UpstreamReply]]

_EXPLORING = 0.8  # the temperature of rivals, where the request is greedy


async def run_async(work: Iterable[Wait | Emitted]) -> AsyncIterator[Emitted]:
    """Await what the work waits for, and pass on what it shows."""
    for item in work:
        if isinstance(item, Emitted):
            yield item
        elif isinstance(item, Awaitable):
            await item


class ServerDraft:
    """One request and its reply, read and scored in the background. It belongs to an event loop.

    `family` holds it and all that were made from it, since each is paid for and must be ended.
    """

    can_be_steered, starts_over = False, True

    def __init__(
        self,
        send: Send,
        dialect: ChatDialect,
        scoring: ServerScoring,
        family: list["ServerDraft"] | None = None,
    ) -> None:
        self._send, self.dialect, self._scoring = send, dialect, scoring
        self.family = [] if family is None else family
        self.family.append(self)
        self.events, self.finished = EventQueue(), False
        self.ending: Ending | None = None
        self.failure: BaseException | None = None
        self.records: list[Row] = []
        self.following = Following(scoring, self._add)
        self._reply: UpstreamReply | None = None
        self._task: asyncio.Task[None] | None = None
        self._news = asyncio.Event()

    @property
    def conversation(self) -> Conversation:
        assert self.following.conversation
        return self.following.conversation

    @property
    def scorer(self) -> AnswerScorer:
        return self.following.scorer

    @property
    def writer(self) -> str:
        named = (each.get("model") for each in [self.dialect.body, *self.records[:2]])
        return str(next(filter(None, named), "upstream"))

    async def open(self) -> UpstreamReply:
        """Send the request, if that hasn't been done. `write` reads the reply."""
        self._reply = self._reply or await self._send(self.dialect.body)
        return self._reply

    def write(
        self, drafts: Sequence["ServerDraft"], is_enough: Callable[["ServerDraft"], object]
    ) -> Iterator[Wait]:
        for draft in drafts:
            draft._task = draft._task or asyncio.create_task(draft._write())
        for draft in drafts:
            while not (draft.finished or is_enough(draft)):
                draft._news.clear()
                yield draft._news.wait()

    def call(self, work: Callable[[], T]) -> Generator[Wait, None, T]:
        yield (task := asyncio.ensure_future(interruptibly(self._scoring.pools.light, work)))
        return task.result()

    def can_rewrite(self, held: Sequence[Segment]) -> bool:
        return True

    def with_documents(
        self, held: Sequence[Segment], found: list[str]
    ) -> tuple["ServerDraft", list[str]]:
        body = self.dialect.with_documents(context_block(found))
        conversation = self._scoring.evidence.find_evidence(self.conversation.adding(found))
        return self._another(body, conversation), found

    def rivals(self, held: Sequence[Segment], count: int) -> list["ServerDraft"]:
        body, seed = self.dialect.body, self.dialect.body.get("seed")
        if body.get("temperature") == 0:
            body = body | {"temperature": _EXPLORING}
        seeds = [{"seed": seed + n + 1} if isinstance(seed, int) else {} for n in range(count)]
        return [self._another(body | each, self.conversation) for each in seeds]

    def after(self, held: Sequence[Segment]) -> "ServerDraft":
        return self

    def stop(self) -> None:
        self.events.clear()
        self.finished, self.ending, self.failure = True, Ending.NATURAL, None
        self.close()

    def close(self) -> None:
        for draft in self.family:
            if draft._task:
                draft._task.cancel()

    async def aclose(self) -> None:
        """End every request of the family, and free its connections."""
        self.close()
        for draft in self.family:
            if draft._task:
                await asyncio.wait([draft._task])
            if draft._reply:
                await draft._reply.close()

    def _another(self, body: Row, conversation: Conversation) -> "ServerDraft":
        scoring = replace(self._scoring, conversation=lambda: conversation)
        return ServerDraft(self._send, self.dialect.like(body), scoring, self.family)

    async def _write(self) -> None:
        scoring, ahead = self.following.start(), self._scoring.read_ahead()
        try:
            await self._read(await self.open())
            self.following.end()
            await scoring
        except Exception as error:
            self.failure = error
        finally:
            scoring.cancel()
            ahead.cancel()
            self.finished = True
            self._news.set()

    def _add(self, events: list[Emitted]) -> None:
        if not self.finished:
            self.events.add(events)
            self._news.set()

    async def _read(self, reply: UpstreamReply) -> None:
        reasons = []
        async for record in reply.records():
            if record is None or self.dialect.is_malformed(record):
                self.following.add(Delta(0, is_lost=True))
            if record is None:
                continue
            if self.dialect.is_error(record):
                raise UpstreamError(f"The upstream failed: {complaint(record)}")
            for delta in self.dialect.deltas(record):
                self.following.add(delta)
                reasons.append(delta.finish)
            self.records.append(record)
        if reply.is_stream and not any(reasons):
            raise UpstreamError("The upstream broke off before the answer's end.")
        self.ending = Ending.LIMIT if "length" in reasons else Ending.NATURAL
