"""Pass an upstream's reply on as it comes, and add its scores as they are ready."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial

from groundling.answer import BROKEN, OBSERVER, OVERLOADED, PROBABILITIES, Sentence, Token, plain
from groundling.errors import InputError
from groundling.json_values import Row, as_json, parsed
from groundling.protocols.dialects import FIELD, ChatDialect, Delta
from groundling.scoring.verdict import require_scored, unchecked_answer
from groundling.serve.connection import data_event
from groundling.serve.recorder import Recorder
from groundling.serve.refusals import Refusal, explanation
from groundling.serve.replies import news_of, repeat_in_delta
from groundling.writers.events import Emitted
from groundling.writers.server.client import ServerEvent, UpstreamReply
from groundling.writers.server.following import Following, ServerScoring

_AHEAD = 64  # events that are read before the client has taken them
_MOST_CHOICES = 128


class Relay:
    """`patience` is how many seconds the end of a reply waits for its last verdict."""

    def __init__(
        self,
        dialect: ChatDialect,
        scoring: Callable[[int], ServerScoring],
        patience: float,
        recorder: Recorder,
    ) -> None:
        self._dialect, self._scoring = dialect, scoring
        self._patience, self._recorder = patience, recorder
        self._open: dict[int, Following] = {}
        self._ended: set[int] = set()
        self._news: dict[int, Row] = {}  # by choice, the tokens and sentences not yet sent
        self._queue = asyncio.Queue[ServerEvent | Exception | None]()  # None: there is news
        self._like: Row = {}
        self._has_lost = False  # a record couldn't be read, and it may have been any choice's

    def close(self) -> None:
        for following in self._open.values():
            following.task.cancel()

    async def whole(self, reply: UpstreamReply) -> bytes:
        content = await reply.read()
        if not (reply.response.is_success and (record := parsed(content))):
            return content
        self._take(record, reply)
        if self._dialect.is_error(record) or not self._open:
            self._recorder.add_unscored()
            record[FIELD] = {"error": "The upstream's reply holds no answer."}
            return as_json(record)
        choices = list(self._open)
        found = await asyncio.gather(*map(self._result, choices))
        for choice, scores in zip(choices, found, strict=True):
            self._dialect.attach(record, choice, scores)
        return as_json(record)

    async def events(self, reply: UpstreamReply) -> AsyncGenerator[bytes]:
        room = asyncio.Semaphore(_AHEAD)
        reading = asyncio.create_task(self._read(reply, room))
        try:
            while not isinstance(event := await self._queue.get(), Exception):
                if event:
                    room.release()
                    if event.is_done:
                        break
                    async for each in self._pass(event, reply):
                        yield each
                for each in self._carried():
                    yield each
            if isinstance(event, ServerEvent):  # it named no reason for its end
                for choice in list(self._open):
                    for each in self._carrying(choice, await self._result(choice)):
                        yield each
                yield event.raw
            elif self._open or not isinstance(event, EOFError):
                for each in self._broken("The upstream broke off before the answer's end."):
                    yield each
                yield data_event({"type": "error", **Refusal.of(_lost(event)).body()})
        finally:
            reading.cancel()

    async def _read(self, reply: UpstreamReply, room: asyncio.Semaphore) -> None:
        try:
            async for event in reply.events():
                await room.acquire()
                self._queue.put_nowait(event)
            self._queue.put_nowait(EOFError())
        except Exception as error:
            self._queue.put_nowait(error)

    async def _pass(self, event: ServerEvent, reply: UpstreamReply) -> AsyncGenerator[bytes]:
        if not (record := event.record):
            if event.is_malformed:
                self._lose()
            yield event.raw
        elif self._dialect.is_error(record):
            for each in self._broken("The upstream failed before the answer's end."):
                yield each
            yield event.raw
        else:
            for choice in self._take(record, reply):
                scores = await self._result(choice)
                for each in self._carried():
                    yield each
                self._news.pop(choice, None)
                self._dialect.attach(record, choice, scores)
                repeat_in_delta(record, choice)
            if 0 in self._news and not self._dialect.carrier(record, 0, {}):
                record[FIELD] = self._news.pop(0)
            yield event.holding(record)

    def _take(self, record: Row, reply: UpstreamReply) -> list[int]:
        """Give its deltas to be scored. Returns the choices that it ends."""
        self._like, ending = self._dialect.about(record) if self._names(record) else self._like, []
        if self._dialect.is_malformed(record):
            self._lose()
        for delta in self._dialect.deltas(record):
            if delta.choice in self._ended or not 0 <= delta.choice < _MOST_CHOICES:
                continue
            if delta.choice not in self._open:
                emit = partial(self._note, delta.choice)
                self._open[delta.choice] = Following(self._scoring(delta.choice), emit)
                self._open[delta.choice].add(Delta(delta.choice, is_lost=self._has_lost))
            self._open[delta.choice].add(delta)
            if delta.finish and delta.choice not in ending:
                ending.append(delta.choice)
        if reply.has_ours:
            self._dialect.restore(record)
        return ending

    def _names(self, record: Row) -> bool:
        return bool(self._dialect.about(record).get("model")) or not self._like

    def _lose(self) -> None:
        self._has_lost = True
        for choice, following in self._open.items():
            following.add(Delta(choice, is_lost=True))

    def _note(self, choice: int, events: list[Emitted]) -> None:
        """Keep the scored tokens and sentences, to be sent with the next event."""
        if not events:
            return
        is_rated = {PROBABILITIES, OBSERVER} & {*self._open[choice].scorer.signals}
        news = self._news.setdefault(choice, news_of([]))
        for event, _ in events:
            if isinstance(event, Token) and is_rated:
                news["tokens"].append(plain(event))
            elif isinstance(event, Sentence) and (is_rated or event.support or event.unchecked):
                news["sentences"].append(plain(event))
                self._queue.put_nowait(None)

    def _carried(self) -> Iterator[bytes]:
        for choice in [choice for choice, news in self._news.items() if news["sentences"]]:
            if carrier := self._dialect.carrier(self._like, choice, self._news[choice]):
                del self._news[choice]
                yield data_event(carrier)

    def _carrying(self, choice: int, scores: Row) -> Iterator[bytes]:
        yield from self._carried()
        if carrier := self._dialect.carrier(self._like, choice, scores):
            yield data_event(repeat_in_delta(carrier, choice))

    def _broken(self, reason: str) -> Iterator[bytes]:
        self.close()
        for choice in list(self._open):
            self._recorder.add_unscored()
            self._ended.add(choice)
            del self._open[choice]
            yield from self._carrying(choice, {"error": reason})

    async def _result(self, choice: int) -> Row:
        following = self._open[choice]
        writer = str(self._like.get("model") or self._dialect.body.get("model") or "upstream")
        following.end()
        await asyncio.wait([following.task], timeout=self._patience)
        self._ended.add(choice)
        del self._open[choice]
        failure = {}
        if following.task.cancel():
            answer = unchecked_answer(following.text, writer, OVERLOADED)
            failure = {"error": f"Scoring fell behind by more than {self._patience:g} seconds."}
        else:
            try:
                following.task.result()
                answer = require_scored(following.answer(writer))
            except InputError as error:
                self._recorder.add_unscored()
                return {"error": str(error)}
            except Exception as error:
                answer = unchecked_answer(following.text, writer, BROKEN)
                failure = {"error": explanation(error)}
        self._recorder.add(answer, following.conversation, self._like.get("id"), len(answer.tokens))
        return answer.to_dict() | failure


def _lost(error: Exception) -> Exception:
    if isinstance(error, EOFError):
        return Refusal("The upstream broke off before the answer's end.", 502)
    return error
