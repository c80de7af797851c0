"""OpenAI's Responses route, as a chat request and back. Nothing is stored between requests."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from itertools import count
from uuid import uuid4

from pydantic import ValidationError

from groundling.errors import GroundlingError
from groundling.json_values import Row, row
from groundling.protocols.dialects import FIELD
from groundling.protocols.responses import messages_of
from groundling.serve.connection import named_event
from groundling.serve.refusals import Refusal, invalid
from groundling.serve.requests import Chat, Labelled, Responses

_ITEMS = "message", "function_call", "function_call_output", "reasoning"
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_SHARED = {"model", "temperature", "top_p", "parallel_tool_calls", "chat_template_kwargs"}
_SHARED |= {*Labelled.model_fields}
# For each kind of text: the item that holds it, its part's type, and its events' name.
_TEXTS = {
    "content": ("message", "output_text", "response.output_text"),
    "reasoning_content": ("reasoning", "reasoning_text", "response.reasoning_text"),
}


def as_chat(body: Responses) -> Chat:
    for item in [] if isinstance(body.input, str) else body.input:
        if item.get("type", "message") not in _ITEMS:
            raise Refusal(f"An input of type {item['type']!r:.40} isn't supported.", param="input")
    shape, choice = dict(row(body.text.get("format"))), body.tool_choice
    if (kind := shape.pop("type", "text")) == "json_schema":
        shape = {"json_schema": shape}
    chat = body.model_dump(include=_SHARED) | {
        "messages": messages_of(body.model_dump(include={"input", "instructions"})),
        "max_tokens": body.max_output_tokens,
        "tools": [{"type": tool.get("type"), "function": tool} for tool in body.tools],
        "tool_choice": {"type": "function", "function": choice} if row(choice) else choice,
        "response_format": {"type": kind, **shape},
        "reasoning_effort": body.reasoning.get("effort"),
        "logprobs": (has_logprobs := "message.output_text.logprobs" in body.include),
        "top_logprobs": body.top_logprobs * has_logprobs,
        "stream": True,
        "stream_options": {"include_usage": True},
        FIELD: body.groundling.model_dump(),
    }
    try:
        return Chat.model_validate(chat)
    except ValidationError as error:
        raise invalid({**error.errors()[0], "loc": ("body", *error.errors()[0]["loc"])}) from None


class ResponseWriter:
    """Turns a chat reply's chunks into that route's events. The last holds the whole response."""

    def __init__(self, body: Responses) -> None:
        echoed = {"instructions", "max_output_tokens", "temperature", "top_p", "tools", "metadata"}
        self._response: Row = body.model_dump(
            include=echoed | {"tool_choice", "parallel_tool_calls"}
        )
        self._response |= {"id": f"resp_{uuid4().hex}", "object": "response", "store": False}
        self._response |= {"status": "in_progress", "error": None, "incomplete_details": None}
        self._output: list[Row] = []
        self._numbers, self._writing = count(), ""  # the kind of text whose item is open

    async def whole(self, chunks: AsyncIterator[Row]) -> Row:
        return [event async for event in self._events(chunks)][-1]["response"]

    async def stream(self, chunks: AsyncIterator[Row]) -> AsyncGenerator[bytes]:
        try:
            async for event in self._events(chunks):
                yield named_event(event)
        except (Refusal, GroundlingError) as error:
            said = Refusal.of(error).body()["error"]
            yield named_event(
                self._event("error", **{k: said[k] for k in said if k != "type"}, error=said)
            )

    async def _events(self, chunks: AsyncIterator[Row]) -> AsyncIterator[Row]:
        async for chunk in chunks:
            for event in self._of_chunk(chunk):
                yield event
        yield self._event(f"response.{self._response['status']}", response=self._whole)

    @property
    def _whole(self) -> Row:
        return {**self._response, "output": self._output}

    def _of_chunk(self, chunk: Row) -> Iterator[Row]:
        if "model" not in self._response:
            self._response |= {"model": chunk["model"], "created_at": chunk["created"]}
            yield self._event("response.created", response=self._whole)
            yield self._event("response.in_progress", response=self._whole)
        if usage := chunk.get("usage"):
            self._response["usage"] = {
                "input_tokens": usage["prompt_tokens"],
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage["completion_tokens"],
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage["total_tokens"],
            }
        for choice in chunk["choices"]:
            delta, reason = choice["delta"], choice["finish_reason"]
            news = {} if reason else {FIELD: choice[FIELD]}
            for kind in "reasoning_content", "content":
                if delta.get(kind) or (kind == self._writing == "content" and news):
                    logprobs = row(choice["logprobs"]).get("content", [])
                    yield from self._text(kind, delta.get(kind) or "", logprobs, news)
            if reason:
                yield from self._close()
                for call in delta.get("tool_calls", ()):
                    yield from self._call(call)
                self._end(_INCOMPLETE.get(reason), choice[FIELD])

    def _text(self, kind: str, text: str, logprobs: list[Row], news: Row) -> Iterator[Row]:
        item, part, name = _TEXTS[kind]
        if kind != self._writing:
            yield from self._close()
            own: Row = {"role": "assistant"} if item == "message" else {"summary": []}
            yield self._open({"type": item, **own, "content": []})
            self._writing = kind
            self._output[-1]["content"] = [
                {"type": part, "text": "", "annotations": [], "logprobs": []}
            ]
            yield self._event("response.content_part.added", **self._place, part=self._part)
        self._part["text"] += text
        self._part["logprobs"] += logprobs
        yield self._event(f"{name}.delta", **self._place, delta=text, logprobs=logprobs, **news)

    def _call(self, call: Row) -> Iterator[Row]:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        yield self._open(
            {"type": "function_call", "call_id": call["id"], "name": name, "arguments": ""}
        )
        self._output[-1]["arguments"] = arguments
        place = {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}
        yield self._event("response.function_call_arguments.delta", **place, delta=arguments)
        yield self._event(
            "response.function_call_arguments.done", **place, name=name, arguments=arguments
        )
        yield self._done()

    def _open(self, item: Row) -> Row:
        self._output.append({"id": f"item_{uuid4().hex}", "status": "in_progress", **item})
        place = len(self._output) - 1
        return self._event("response.output_item.added", output_index=place, item=self._output[-1])

    def _close(self) -> Iterator[Row]:
        if self._writing:
            name, self._writing = _TEXTS[self._writing][2], ""
            yield self._event(f"{name}.done", **self._place, text=self._part["text"], logprobs=[])
            yield self._event("response.content_part.done", **self._place, part=self._part)
            yield self._done()

    def _done(self) -> Row:
        item, place = self._output[-1], len(self._output) - 1
        item["status"] = "completed"
        return self._event("response.output_item.done", output_index=place, item=item)

    def _end(self, reason: str | None, scores: Row) -> None:
        self._response |= {"status": "incomplete" if reason else "completed", FIELD: scores}
        if reason:
            self._response["incomplete_details"] = {"reason": reason}

    @property
    def _part(self) -> Row:
        return self._output[-1]["content"][0]

    @property
    def _place(self) -> Row:
        index = len(self._output) - 1
        return {"item_id": self._output[index]["id"], "output_index": index, "content_index": 0}

    def _event(self, kind: str, **fields: object) -> Row:
        """It shares the response's parts, so it must be sent before the next is made."""
        return {"type": kind, "sequence_number": next(self._numbers), **fields}
