"""An upstream's guarded answer in the shape of Anthropic's route, whole or as its events."""

from collections.abc import AsyncIterator, Iterator

from groundling.answer import Token
from groundling.guards.generation import Generation
from groundling.json_values import Row, row, rows
from groundling.protocols.anthropic import TEXT, TOOL_USE, MessagesDialect
from groundling.protocols.dialects import FIELD
from groundling.protocols.shown import as_text
from groundling.serve.recorder import Recorder
from groundling.serve.replies import FILTERED, End, Update, news_of, summed
from groundling.text.calls import HERMES, CallFilter
from groundling.writers.server.draft import ServerDraft

_BLOCK_START, _BLOCK_DELTA, _BLOCK_STOP = (f"content_block_{n}" for n in ("start", "delta", "stop"))


class MessageWriter:
    """The text that passes goes in one block. Thinking and calls keep their own, as they came."""

    def __init__(self, generation: Generation[ServerDraft], recorder: Recorder) -> None:
        self._generation, self._recorder, self._first = generation, recorder, generation.draft
        self._filter, self._index = CallFilter(HERMES, ()), -1
        self._copied, self._is_writing = 0, False  # blocks of the upstream's that have been seen to

    async def whole(self, updates: AsyncIterator[Update]) -> Row:
        read = MessagesDialect({})
        async for event in self.chunks(updates):
            list(read.deltas(event))
            if event["type"] == "message_delta":
                scores = event[FIELD]
        is_unchanged = "text" in scores and not scores["actions"]
        blocks = self._reply.blocks if is_unchanged else read.blocks
        return read.message | {"content": blocks, FIELD: scores}

    async def chunks(self, updates: AsyncIterator[Update]) -> AsyncIterator[Row]:
        has_begun = False
        async for update in updates:
            if not has_begun:
                has_begun, message = True, _reply_of(self._first).message
                yield {
                    "type": "message_start",
                    "message": message | {"content": [], "stop_reason": None},
                }
            events = [event for event, _ in update.shown]
            text = self._filter.push("".join(e.text for e in events if isinstance(e, Token)))
            if update.end and not self._calls:
                text += self._filter.finish()[0]
            if text:
                for event in self._text(text, news_of(events, update.has_tokens)):
                    yield event
            if update.end:
                for event in self._end(update.end):
                    yield event

    @property
    def _reply(self) -> MessagesDialect:
        return _reply_of(self._generation.draft)

    @property
    def _calls(self) -> list[Row]:
        generation = self._generation
        is_withheld = generation.withheld_data or generation.was_stopped
        return [] if is_withheld else [b for b in self._reply.blocks if b.get("type") == TOOL_USE]

    def _text(self, text: str, news: Row) -> Iterator[Row]:
        if not self._is_writing:
            yield from self._others()
            self._is_writing = True
            yield self._start({"type": TEXT, TEXT: ""})
        yield self._delta({"type": "text_delta", TEXT: text}) | {FIELD: news}

    def _end(self, end: End) -> Iterator[Row]:
        message, answer = self._reply.message, end.answer
        if self._is_writing:
            is_unchanged = answer and not answer.actions
            for block in self._reply.blocks if is_unchanged else ():
                for cited in rows(block.get("citations")):
                    yield self._delta({"type": "citations_delta", "citation": cited})
            yield {"type": _BLOCK_STOP, "index": self._index}
        yield from self._others()
        is_withheld = end.reason == FILTERED
        for call in [] if is_withheld else self._calls:
            yield from self._block(call)
        stop = {name: message.get(name) for name in ("stop_reason", "stop_sequence")}
        if is_withheld or self._generation.was_stopped:
            stop = {"stop_reason": "refusal" if is_withheld else "end_turn", "stop_sequence": None}
        usage = summed([row(_reply_of(each).message.get("usage")) for each in self._first.family])
        scores = end.recorded(self._recorder, _reply_of(self._first).message)
        yield {"type": "message_delta", "delta": stop, "usage": usage, FIELD: scores}
        yield {"type": "message_stop"}

    def _others(self) -> Iterator[Row]:
        blocks, self._copied = self._reply.blocks[self._copied :], len(self._reply.blocks)
        for block in blocks:
            if block.get("type") not in (TEXT, TOOL_USE):
                yield from self._block(block)

    def _block(self, block: Row) -> Iterator[Row]:
        if "input" in block:
            yield self._start(block | {"input": {}})
            yield self._delta({"type": "input_json_delta", "partial_json": as_text(block["input"])})
        elif block.get("type") == "thinking":
            yield self._start(block | {"thinking": "", "signature": ""})
            for key in "thinking", "signature":
                yield self._delta({"type": f"{key}_delta", key: block.get(key, "")})
        else:
            yield self._start(block)
        yield {"type": _BLOCK_STOP, "index": self._index}

    def _start(self, block: Row) -> Row:
        self._index += 1
        return {"type": _BLOCK_START, "index": self._index, "content_block": block}

    def _delta(self, delta: Row) -> Row:
        return {"type": _BLOCK_DELTA, "index": self._index, "delta": delta}


def _reply_of(draft: ServerDraft) -> MessagesDialect:
    assert isinstance(draft.dialect, MessagesDialect)
    return draft.dialect
