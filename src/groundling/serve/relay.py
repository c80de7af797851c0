"""Pass an upstream's reply on as it comes, and add its scores as they are ready."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import replace
from functools import partial

from groundling.answer import (
    BROKEN,
    OBSERVER,
    OVERLOADED,
    PROBABILITIES,
    UNSUPPORTED_FORM,
    Answer,
    Sentence,
    Token,
    plain,
)
from groundling.errors import InputError, NotScoredError
from groundling.files.exchanges import NO_SIGNAL, UNFINISHED, UPSTREAM_FAILED
from groundling.json_values import Row, as_json, parsed
from groundling.protocols.dialects import FIELD, ChatDialect, Delta
from groundling.scoring.verdict import UnscoredError, require_scored, unchecked_answer
from groundling.serve.connection import data_event, named_event
from groundling.serve.outcome import Outcome
from groundling.serve.recorder import LEFT_EARLY, Recorder
from groundling.serve.refusals import Refusal, explanation
from groundling.serve.replies import news_of, repeat_in_delta
from groundling.writers.events import AnswerScorer, Emitted
from groundling.writers.server.client import ServerEvent, UpstreamReply
from groundling.writers.server.following import Following, ServerScoring

_AHEAD = 64  # events that are read before the client has taken them
_MOST_CHOICES = 128
_NO_ANSWER = "The upstream's reply holds no answer."


class Relay:
    """`patience` is how many seconds the end of a reply waits for its last verdict.

    `require_whole` raises if some of the evidence is out of reach.
    """

    def __init__(
        self,
        dialect: ChatDialect,
        scoring: Callable[[int], ServerScoring],
        patience: float,
        recorder: Recorder,
        require_whole: Callable[[], None],
    ) -> None:
        self._dialect, self._scoring, self._require_whole = dialect, scoring, require_whole
        self._patience, self._recorder = patience, recorder
        self._open: dict[int, Following] = {}
        self._ended: set[int] = set()
        self._news: dict[int, Row] = {}  # by choice, the tokens and sentences not yet sent
        self._queue = asyncio.Queue[ServerEvent | Exception | None]()  # None: there is news
        self._like: Row = {}
        self._has_lost = False  # a record couldn't be read, and it may have been any choice's

    def close(self) -> None:
        self._give_up(UNFINISHED, LEFT_EARLY)

    async def whole(self, reply: UpstreamReply) -> bytes:
        content = await reply.read()
        if not (record := parsed(content)):
            self._recorder.fail(UPSTREAM_FAILED, _NO_ANSWER)
            return content
        self._take(record, reply)
        if self._dialect.is_error(record) or not self._open:
            self._give_up(UPSTREAM_FAILED, _NO_ANSWER)
            self._recorder.fail(UPSTREAM_FAILED, _NO_ANSWER)
            record[FIELD] = {"error": _NO_ANSWER}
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
                as_event = named_event if self._dialect.names_events else data_event
                yield as_event(Refusal.of(_lost(event)).body())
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
                self._open[delta.choice].start()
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
            elif isinstance(event, Sentence) and (
                event.support
                or event.unchecked
                or (is_rated and not (_is_call(event) and _is_blind(event)))
            ):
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

    def _broken(self, error: str) -> Iterator[bytes]:
        choices = self._give_up(UPSTREAM_FAILED, error)
        self._recorder.fail(UPSTREAM_FAILED, error)
        for choice in choices:
            yield from self._carrying(choice, {"error": error})

    def _give_up(self, failure: str, error: str) -> list[int]:
        """End the open choices without a result, and return them."""
        for choice in (choices := list(self._open)):
            self._open[choice].task.cancel()
            self._record(choice, Outcome(failure=failure, error=error))
        return choices

    def _record(self, choice: int, outcome: Outcome) -> None:
        following, answer = self._open.pop(choice), outcome.answer
        self._ended.add(choice)
        self._recorder.add(
            replace(
                outcome,
                conversation=following.conversation,
                text=following.text,
                id=self._like.get("id"),
                model=self._writer,
                choice=choice,
                tokens=len(answer.tokens) if answer else 0,
            )
        )

    @property
    def _writer(self) -> str:
        return str(self._like.get("model") or self._dialect.body.get("model") or "upstream")

    async def _result(self, choice: int) -> Row:
        following = self._open[choice]
        following.end()
        try:
            outcome = await self._scored(following)
        except Exception as error:
            reason = NO_SIGNAL if isinstance(error, InputError) else BROKEN
            reason = error.reason if isinstance(error, NotScoredError) else reason
            outcome = Outcome(failure=reason, error=explanation(error))
            if reason in (OVERLOADED, UNSUPPORTED_FORM, BROKEN) and following.text.strip():
                answer = unchecked_answer(following.text, self._writer, reason)
                outcome = replace(outcome, answer=answer)
        finally:
            following.task.cancel()
        self._record(choice, outcome)
        failure = {"error": outcome.error} if outcome.error else {}
        return (outcome.answer.to_dict() if outcome.answer else {}) | failure

    async def _scored(self, following: Following) -> Outcome:
        self._require_whole()
        if not (await asyncio.wait([following.task], timeout=self._patience))[0]:
            late = f"Scoring fell behind by more than {self._patience:g} seconds."
            raise NotScoredError(late, OVERLOADED)
        following.task.result()
        return _without_blind_calls(
            require_scored(following.answer(self._writer)), following.scorer
        )


def _is_call(sentence: Sentence) -> bool:
    return (sentence.path or "").startswith("tool_calls[")


def _is_blind(sentence: Sentence) -> bool:
    """Tell whether its risk is 1 only because it came without log-probabilities."""
    return sentence.risk == 1 and not (sentence.support or sentence.unchecked)


def _without_blind_calls(answer: Answer, scorer: AnswerScorer) -> Outcome:
    """Servers often give log-probabilities for a reply's text or its calls, and not for both."""
    calls = [each for each in answer.sentences if _is_call(each)]
    prose = tuple(each for each in answer.sentences if not _is_call(each))
    if not (calls and prose and PROBABILITIES in answer.signals):
        return Outcome(answer)
    if all(map(_is_blind, prose)):
        raise UnscoredError("The text came without log-probabilities, and has no evidence.")
    if not any(map(_is_blind, calls)):
        return Outcome(answer)
    kept = tuple(each for each in answer.sentences if not (_is_call(each) and _is_blind(each)))
    risk, flagged = scorer.verdict(kept)
    error = "The tool calls came without log-probabilities, so only the text is scored."
    return Outcome(replace(answer, sentences=kept, risk=risk, flagged=flagged), error=error)


def _lost(error: Exception) -> Exception:
    if isinstance(error, EOFError):
        return Refusal("The upstream broke off before the answer's end.", 502)
    return error
