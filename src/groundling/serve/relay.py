"""Pass an upstream's reply on as it comes, and add its scores as they are ready."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from functools import partial

from groundling.answer import Action, Answer, Event, Sentence, Token, plain
from groundling.errors import GroundlingError
from groundling.json_values import Row, as_json, parsed, row, rows
from groundling.protocols.dialects import FIELD, ChatDialect
from groundling.scoring.upstream.answering import as_given_out
from groundling.scoring.upstream.following import Following
from groundling.scoring.upstream.setup import Asked, UpstreamSetup
from groundling.serve.connection import data_event
from groundling.serve.refusals import Refusal
from groundling.writers.local.request import Emitted
from groundling.writers.server.client import ServerEvent, UpstreamReply

logger = logging.getLogger(__name__)

# Is told of each choice: its answer and what its writer was given, or None; and the reply's id.
Keep = Callable[[tuple[Answer, Asked] | None, object], None]

_AHEAD = 64  # events that are read before the client has taken them
_MOST_CHOICES = 128
_KINDS = {"tokens": Token, "sentences": Sentence, "actions": Action}


def scores_of(answer: Answer, asked: Asked) -> Row:
    """With the places of any documents that were found in the messages."""
    found = {"documents": [each._asdict() for each in asked.inlined]} if asked.inlined else {}
    return as_given_out(answer).to_dict() | found


def news_of(events: Sequence[Event | Action]) -> Row:
    """What a chunk of a stream holds in our field, until the whole result is there."""
    return {
        name: [plain(e) for e in events if isinstance(e, kind)] for name, kind in _KINDS.items()
    }


def failure(error: BaseException) -> Row:
    if not isinstance(error, GroundlingError):
        logger.error("Scoring failed: %r", error)
    return {"error": Refusal.of(error).message if isinstance(error, Exception) else "It was ended."}


class Relay:
    """`patience` is how many seconds the end of a reply waits for its last verdict."""

    def __init__(
        self,
        setup: UpstreamSetup,
        dialect: ChatDialect,
        asked: Callable[[int], Asked],
        evidence: bool,
        patience: float,
        keep: Keep,
    ) -> None:
        self._setup, self._dialect, self._asked, self._evidence = setup, dialect, asked, evidence
        self._patience, self._keep = patience, keep
        self._open: dict[int, Following] = {}
        self._ended: set[int] = set()
        self._news: dict[int, Row] = {}  # by choice, the tokens and sentences not yet sent
        self._queue = asyncio.Queue[ServerEvent | Exception | None]()  # None: there is news
        self._like: Row = {}

    def close(self) -> None:
        for following in self._open.values():
            following.task.cancel()

    async def whole(self, reply: UpstreamReply) -> bytes:
        content = await reply.read()
        if not (reply.response.is_success and (record := parsed(content))):
            return content
        self._take(record, reply)
        if self._dialect.is_error(record) or not self._open:
            self._keep(None, None)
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
        for delta in self._dialect.deltas(record):
            if delta.choice in self._ended or not 0 <= delta.choice < _MOST_CHOICES:
                continue
            if delta.choice not in self._open:
                asked, emit = partial(self._asked, delta.choice), partial(self._note, delta.choice)
                self._open[delta.choice] = Following(self._setup, asked, emit, self._evidence)
            self._open[delta.choice].add(delta)
            ending += [delta.choice] * bool(delta.finish and delta.choice not in ending)
        if reply.has_ours:
            self._dialect.restore(record)
        return ending

    def _names(self, record: Row) -> bool:
        return bool(self._dialect.about(record).get("model")) or not self._like

    def _note(self, choice: int, events: list[Emitted]) -> None:
        """With an observer, the scores so far aren't the last word, so they stay here."""
        if self._setup.observer or not events:
            return
        scored = self._open[choice].scored
        news = self._news.setdefault(choice, news_of([]))
        for event, _ in events:
            if isinstance(event, Token) and scored.has_probabilities:
                news["tokens"].append(plain(event))
            elif isinstance(event, Sentence) and scored.is_scored(event):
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
            self._keep(None, None)
            self._ended.add(choice)
            del self._open[choice]
            yield from self._carrying(choice, {"error": reason})

    async def _result(self, choice: int) -> Row:
        following = self._open[choice]
        following.end(str(self._like.get("model") or self._dialect.body.get("model") or "upstream"))
        await asyncio.wait([following.task], timeout=self._patience)
        self._ended.add(choice)
        del self._open[choice]
        if following.task.cancel():
            found = {"error": f"Scoring fell behind by more than {self._patience:g} seconds."}
        elif error := following.task.exception():
            found = failure(error)
        else:
            answer, asked = following.task.result(), following.scored.asked
            self._keep((as_given_out(answer), asked), self._like.get("id"))
            return scores_of(answer, asked)
        self._keep(None, None)
        return found


def repeat_in_delta(record: Row, choice: int) -> Row:
    """OpenAI's stream helper keeps only what comes in a `delta`, and gives it in the message."""
    for each in rows(record.get("choices")):
        if each.get("index", 0) == choice and "delta" in each and FIELD in each:
            each["delta"] = row(each["delta"]) | {FIELD: each[FIELD]}
    return record


def _lost(error: Exception) -> Exception:
    if isinstance(error, EOFError):
        return Refusal("The upstream broke off before the answer's end.", 502)
    return error
