"""Ask the upstream for one answer, under its guards if it has any.

A server can't be made to go on from the middle of an answer. So `retrieve` and `best-of` hold the
whole answer and ask again, while `abstain` and `stop` hold only a sentence.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial

from groundling.answer import Action, Answer, Reasoning, Sentence, Token
from groundling.conversation import as_documents, context_block
from groundling.engines.interruption import interruptibly
from groundling.errors import GroundlingError, InputError
from groundling.guards.settings import ABSTAIN, BEST_OF, GROUND, RETRIEVE, STOP, Guard
from groundling.guards.transcript import Transcript
from groundling.json_values import Row, text_of
from groundling.protocols.dialects import ChatDialect
from groundling.scoring.upstream.answering import as_given_out
from groundling.scoring.upstream.following import Following
from groundling.scoring.upstream.setup import Asked, UpstreamSetup
from groundling.text.novelty import says_as_much, without_details
from groundling.text.words import content_words
from groundling.writers.local.candidate import Segment
from groundling.writers.local.request import Emitted
from groundling.writers.server.client import UpstreamError, UpstreamReply, complaint
from groundling.writers.server.steps import unseen

_EXPLORING = 0.8  # the temperature of best-of's further answers, where the request is greedy
_QUERY = 1000  # characters of the question


class Attempt:
    """One reply of the upstream, read and scored in the background."""

    def __init__(
        self,
        setup: UpstreamSetup,
        dialect: ChatDialect,
        reply: UpstreamReply,
        asked: Callable[[], Asked],
        evidence: bool,
    ) -> None:
        self.dialect, self._queue = dialect, asyncio.Queue[list[Emitted] | None]()
        self.records: list[Row] = []
        self.following = Following(setup, asked, self._queue.put_nowait, evidence)
        self.task = asyncio.create_task(self._read(reply))
        self.task.add_done_callback(lambda _: self._queue.put_nowait(None))
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _read(self, reply: UpstreamReply) -> Answer:
        try:
            is_whole = not reply.is_stream
            async for record in reply.records():
                if self.dialect.is_error(record):
                    raise UpstreamError(f"The upstream failed: {complaint(record)}")
                for delta in self.dialect.deltas(record):
                    self.following.add(delta)
                    is_whole |= bool(delta.finish)
                self.records.append(record)
            if not is_whole:
                raise UpstreamError("The upstream broke off before the answer's end.")
            named = self.dialect.body.get("model") or self.records[0].get("model")
            self.following.end(str(named or "upstream"))
            return await self.following.task
        finally:
            self.following.task.cancel()
            await reply.close()

    async def events(self) -> AsyncIterator[Emitted]:
        while (events := await self._queue.get()) is not None:
            for each in events:
                yield each
        await self.task


class GuardedAsking:
    """`close` it at the end. `chosen` is the attempt that is shown."""

    def __init__(
        self,
        setup: UpstreamSetup,
        body: Row,
        asked: Callable[[], Asked],
        guard: Guard | None = None,
        evidence: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._kinds = guard.kinds if guard else frozenset()
        if GROUND in self._kinds:
            raise InputError("The guard ground needs the model's logits, which no upstream gives.")
        self._setup, self._body, self._asked, self._guard = setup, body, asked, guard
        self._evidence, self._headers = evidence, headers or {}
        self.attempts: list[Attempt] = []
        self._transcript, self.was_stopped = Transcript(), False

    async def start(self) -> UpstreamReply:
        """Send the request. Its reply is read once `events` is given it."""
        return await self._setup.upstream.write(ChatDialect(self._body), self._headers)

    async def events(self, reply: UpstreamReply) -> AsyncIterator[Emitted]:
        """An observer's scores come at the end, so with one the whole answer is held too."""
        self.chosen = self._attempt(self._body, reply, self._asked)
        if self._kinds & {RETRIEVE, BEST_OF} or self._setup.observer:
            for each in await self._whole():
                yield each
            return
        held: list[Token] = []
        async for event, step in self.chosen.events():
            if self._guard and isinstance(event, Token):
                held.append(event)
                continue
            if self._guard and isinstance(event, Sentence):
                shown, held = self._show(_segment(held, event)), []
            else:
                shown = self._transcript.add(event, step)
            for each in shown:
                yield each
            if self.was_stopped:
                self.close()
                await asyncio.wait([self.chosen.task])
                return
        for each in self._show(_segment(held, None)):
            yield each

    @property
    def answer(self) -> Answer:
        writer = self._body.get("model") or self.chosen.records[0].get("model") or "upstream"
        return as_given_out(self._transcript.answer(self.chosen.following.scored, str(writer)))

    def close(self) -> None:
        for attempt in self.attempts:
            attempt.task.cancel()

    def _attempt(self, body: Row, reply: UpstreamReply, asked: Callable[[], Asked]) -> Attempt:
        self.attempts.append(Attempt(self._setup, ChatDialect(body), reply, asked, self._evidence))
        return self.attempts[-1]

    async def _again(self, body: Row, asked: Asked) -> tuple[Attempt, Answer] | None:
        """None if it fails: the answer in hand is then kept."""
        try:
            reply = await self._setup.upstream.write(ChatDialect(body), self._headers)
            attempt = self._attempt(body, reply, lambda: asked)
            return attempt, await attempt.task
        except GroundlingError:
            return None

    async def _whole(self) -> list[Emitted]:
        answer, shown = await self.chosen.task, []
        for kind, repair in (RETRIEVE, self._retrieve), (BEST_OF, self._best_of):
            due = [
                s for s in _segments(answer) if s.is_doubtful or (kind == RETRIEVE and s.declines)
            ]
            if self._guard and kind in self._kinds and due and (sentence := due[0].sentence):
                better, tries, found = await repair(self._guard, answer, due[0])
                self.chosen, answer = better or (self.chosen, answer)
                outcome = "rewritten" if better else "kept"
                action = Action(kind, outcome, 0, sentence.text, sentence.risk, tries, tuple(found))
                shown += self._transcript.add(action)
        shown += self._transcript.add(Reasoning(answer.reasoning)) if answer.reasoning else []
        for segment in _segments(answer):
            shown += [] if self.was_stopped else self._show(segment)
        return shown

    async def _retrieve(
        self, guard: Guard, answer: Answer, due: Segment
    ) -> tuple[tuple[Attempt, Answer] | None, int, list[str]]:
        assert callable(guard.search)
        asked = self.chosen.following.scored.asked
        question = asked.conversation.question
        topic = "" if due.declines else without_details(due.text, content_words(question))
        search = partial(guard.search, f"{question[-_QUERY:]} {topic}".rstrip())
        found = as_documents(await interruptibly(self._setup.light, search))
        if not (found := [text for text in found if not asked.conversation.holds(text)]):
            return None, 0, []
        body = _with_documents(self.chosen.dialect.body, found)
        conversation = asked.conversation.adding(found)
        better = await self._again(body, Asked(conversation, conversation.documents, asked.inlined))
        return better, 1, found if better else []

    async def _best_of(
        self, guard: Guard, answer: Answer, _: Segment
    ) -> tuple[tuple[Attempt, Answer] | None, int, list[str]]:
        body, asked = self.chosen.dialect.body, self.chosen.following.scored.asked
        body = body | {"temperature": _EXPLORING} if body.get("temperature") == 0 else body
        seed = body.get("seed")
        bodies = [
            body | {"seed": seed + n + 1} if isinstance(seed, int) else body
            for n in range(guard.candidates)
        ]
        known = content_words(asked.conversation.question)
        rivals = [
            rival
            for rival in await asyncio.gather(*(self._again(each, asked) for each in bodies))
            if rival and rival[1].risk < answer.risk and rival[1].text != answer.text
            if says_as_much(rival[1].text, answer.text, known)
        ]
        return min(rivals, key=lambda rival: rival[1].risk, default=None), len(bodies), []

    def _show(self, segment: Segment) -> list[Emitted]:
        guard, sentence = self._guard, segment.sentence
        if not (guard and sentence and segment.is_doubtful and self._kinds & {ABSTAIN, STOP}):
            return self._transcript.show(segment)
        self.was_stopped = STOP in self._kinds
        kind = STOP if self.was_stopped else ABSTAIN
        action = self._transcript.add(Action(kind, "withheld", 0, sentence.text, sentence.risk))
        return action + self._transcript.withhold(segment, guard.notice.strip())


def _segment(tokens: list[Token], sentence: Sentence | None) -> Segment:
    return Segment([(token, unseen(token.text)) for token in tokens], sentence)


def _segments(answer: Answer) -> Iterator[Segment]:
    tokens = list(answer.tokens)
    for sentence in answer.sentences:
        count = sum(token.start < sentence.end for token in tokens)
        yield _segment(tokens[:count], sentence)
        del tokens[:count]
    yield _segment(tokens, None)


def _with_documents(body: Row, documents: list[str]) -> Row:
    """Before the last user message's own text, which keeps any images."""
    messages, block = list(body["messages"]), context_block(documents)
    last = max((n for n, each in enumerate(messages) if each.get("role") == "user"), default=None)
    if last is None:
        return {**body, "messages": [*messages, {"role": "user", "content": block}]}
    content = messages[last]["content"]
    if isinstance(content, list):
        content = [{"type": "text", "text": block}, *content]
    else:
        content = f"{block}\n\nQuestion: {text_of(content)}"
    messages[last] = {**messages[last], "content": content}
    return {**body, "messages": messages}
