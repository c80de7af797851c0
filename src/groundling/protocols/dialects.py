"""The shapes of OpenAI's three routes that write, as far as scoring needs them.

A record is a whole reply, or one event of a stream. What isn't named here is never touched.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from groundling.defaults import TOP
from groundling.json_values import Row, row, rows, text_of

FIELD = "groundling"
_INCLUDE = "message.output_text.logprobs"
_ENDINGS = "response.completed", "response.incomplete"


class CallDelta(NamedTuple):
    number: int
    name: str
    arguments: str


@dataclass(frozen=True)
class Delta:
    """What a record adds to one choice."""

    choice: int
    text: str = ""
    logprobs: Sequence[Row] = ()  # as the chat route has them
    reasoning: str = ""
    calls: Sequence[CallDelta] = ()
    finish: str | None = None
    is_lost: bool = False  # it stands for a record that couldn't be read


def _number(value: object, otherwise: int = 0) -> int:
    return value if isinstance(value, int) else otherwise


class ChatDialect:
    """One for each exchange."""

    route = "chat/completions"

    def __init__(self, body: Row) -> None:
        self.body, self._writes_nulls = body, False

    def messages(self, choice: int = 0) -> list[Row]:
        """Their text and their calls."""
        known = "system", "developer", "assistant", "tool", "function"
        return [
            {
                "role": each.get("role") if each.get("role") in known else "user",
                "content": text_of(each.get("content")) or "",
                "tool_calls": rows(each.get("tool_calls")),
                "tool_call_id": each.get("tool_call_id"),
            }
            for each in rows(self.body.get("messages"))
        ]

    def asking(self) -> Row:
        """The request, with the log-probabilities that the portable head reads."""
        top = max(_number(self.body.get("top_logprobs")), TOP)
        return {**self.body, "logprobs": True, "top_logprobs": top}

    def deltas(self, record: Row) -> Iterator[Delta]:
        for place, choice in enumerate(rows(record.get("choices"))):
            message = row(choice.get("delta") or choice.get("message"))
            calls = [
                CallDelta(_number(call.get("index"), n), *_function(row(call.get("function"))))
                for n, call in enumerate(rows(message.get("tool_calls")))
            ]
            if function := row(message.get("function_call")):  # the route's older form
                calls.append(CallDelta(-1, *_function(function)))
            yield Delta(
                _number(choice.get("index"), place),
                text_of(message.get("content")) or text_of(choice.get("text")) or "",
                self._logprobs(row(choice.get("logprobs"))),
                text_of(message.get("reasoning_content") or message.get("reasoning")) or "",
                calls,
                choice.get("finish_reason") or None,
            )

    def is_malformed(self, record: Row) -> bool:
        """Has it a part in a shape that `deltas` can't read, so that text may be lost?"""
        choices = record.get("choices")
        messages = [each.get(key) for each in rows(choices) for key in ("delta", "message")]
        calls = [row(each).get("tool_calls") for each in messages]
        texts = [row(each).get("content") for each in messages]
        texts += [each.get("text") for each in rows(choices)]
        return not (
            all(each is None or each == rows(each) for each in [choices, *calls])
            and all(isinstance(each, dict | None) for each in messages)
            and all(isinstance(each, str | None) or each == rows(each) for each in texts)
        )

    def _logprobs(self, given: Row) -> list[Row]:
        return _entries(given.get("content"))

    def restore(self, record: Row) -> None:
        """Take out the log-probabilities that only we asked for."""
        for choice in rows(record.get("choices")):
            # Some servers write `"logprobs": null`, and others leave out all that is null.
            message = row(choice.get("delta") or choice.get("message"))
            self._writes_nulls |= None in (choice.get("logprobs", 0), message.get("refusal", 0))
            if self._wants_logprobs:
                self._trim(row(choice.get("logprobs")))
            elif self._writes_nulls and "logprobs" in choice:
                choice["logprobs"] = None
            else:
                choice.pop("logprobs", None)

    @property
    def _wants_logprobs(self) -> bool:
        return bool(self.body.get("logprobs"))

    def _trim(self, given: Row) -> None:
        _keep_top(rows(given.get("content")), _number(self.body.get("top_logprobs")))

    def attach(self, record: Row, choice: int, scores: Row) -> None:
        for place, each in enumerate(rows(record.get("choices"))):
            if _number(each.get("index"), place) == choice:
                each[FIELD] = scores

    def carrier(self, like: Row, choice: int, scores: Row) -> Row | None:
        """An event that adds nothing but the scores; None if the route has no such event."""
        head: Row = {key: like[key] for key in ("id", "object", "created", "model") if key in like}
        empty = {"index": choice, **self._nothing, "finish_reason": None, FIELD: scores}
        return {**head, "choices": [empty]}

    @property
    def _nothing(self) -> Row:
        return {"delta": {}}

    def about(self, record: Row) -> Row:
        """The part that has the reply's `id`, `model` and `usage`."""
        return record

    def is_error(self, record: Row) -> bool:
        return bool(record.get("error"))


class CompletionDialect(ChatDialect):
    route = "completions"

    def messages(self, choice: int = 0) -> list[Row]:
        prompt = self.body.get("prompt")
        if isinstance(prompt, list):
            prompt = dict(enumerate(prompt)).get(choice // max(_number(self.body.get("n")), 1))
        return [{"role": "user", "content": prompt if isinstance(prompt, str) else ""}]

    def asking(self) -> Row:
        return {**self.body, "logprobs": max(_number(self.body.get("logprobs")), TOP)}

    def _logprobs(self, given: Row) -> list[Row]:
        if "content" in given:  # llama-server
            return _entries(given["content"])
        columns = (given.get(key) or () for key in ("tokens", "token_logprobs", "top_logprobs"))
        return [
            {
                "token": token,
                "logprob": logprob,
                "top_logprobs": [{"token": t, "logprob": p} for t, p in row(top).items()],
            }
            for token, logprob, top in zip(*columns, strict=False)
        ]

    @property
    def _wants_logprobs(self) -> bool:
        return self.body.get("logprobs") is not None

    def restore(self, record: Row) -> None:
        self._writes_nulls = True
        super().restore(record)

    def _trim(self, given: Row) -> None:
        count = _number(self.body.get("logprobs"))
        _keep_top(rows(given.get("content")), count)
        for top, token in zip(
            given.get("top_logprobs") or (), given.get("tokens") or (), strict=False
        ):
            for other in sorted(row(top), key=lambda each: -top[each])[count:]:
                if other != token:
                    del top[other]

    @property
    def _nothing(self) -> Row:
        return {"text": ""}


class ResponsesDialect(ChatDialect):
    route = "responses"

    def messages(self, choice: int = 0) -> list[Row]:
        return ChatDialect({"messages": messages_of(self.body)}).messages()

    def asking(self) -> Row:
        top = max(_number(self.body.get("top_logprobs")), TOP)
        include = self._included if self._wants_logprobs else [*self._included, _INCLUDE]
        return {**self.body, "include": include, "top_logprobs": top}

    def deltas(self, record: Row) -> Iterator[Delta]:
        kind, text = record.get("type"), text_of(record.get("delta")) or ""
        if kind == "response.output_text.delta":
            yield Delta(0, text, _entries(record.get("logprobs")))
        elif kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
            yield Delta(0, reasoning=text)
        elif kind == "response.output_item.done":
            yield from self._calls([row(record.get("item"))], _number(record.get("output_index")))
        elif kind in _ENDINGS:
            yield Delta(0, finish=kind)
        elif kind is None and (output := rows(record.get("output"))):
            for part in (part for item in output for part in rows(item.get("content"))):
                if part.get("type") == "output_text":
                    yield Delta(0, text_of(part.get("text")) or "", _entries(part.get("logprobs")))
            yield from self._calls(output, 0)

    def is_malformed(self, record: Row) -> bool:
        is_text = record.get("type") == "response.output_text.delta"
        return is_text and not isinstance(record.get("delta"), str)

    def _calls(self, items: list[Row], first: int) -> Iterator[Delta]:
        for number, item in enumerate(items, first):
            if item.get("type") == "function_call":
                yield Delta(0, calls=[CallDelta(number, *_function(item))])

    def restore(self, record: Row) -> None:
        whole, top = self.about(record), _number(self.body.get("top_logprobs"))
        if "top_logprobs" in whole:
            whole["top_logprobs"] = top
        items = [*rows(whole.get("output")), row(record.get("item"))]
        parts = [part for item in items for part in rows(item.get("content"))]
        for part in record, row(record.get("part")), *parts:
            if part.get("logprobs") and not self._wants_logprobs:
                part["logprobs"] = []
            _keep_top(rows(part.get("logprobs")), top)

    @property
    def _included(self) -> list[Any]:
        return given if isinstance(given := self.body.get("include"), list) else []

    @property
    def _wants_logprobs(self) -> bool:
        return _INCLUDE in self._included

    def attach(self, record: Row, choice: int, scores: Row) -> None:
        self.about(record)[FIELD] = scores

    def carrier(self, like: Row, choice: int, scores: Row) -> Row | None:
        return None

    def about(self, record: Row) -> Row:
        return row(record.get("response")) or record

    def is_error(self, record: Row) -> bool:
        return record.get("type") in ("error", "response.failed") or bool(record.get("error"))


def messages_of(body: Row) -> list[Row]:
    """A request to the Responses route, as chat messages."""
    given = body.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else rows(given)
    messages = [{"role": "system", "content": text} for text in [body.get("instructions")] if text]
    for item in items:
        if (kind := item.get("type", "message")) == "message":
            messages.append({"role": item.get("role"), "content": item.get("content")})
        elif kind == "function_call":
            function = dict(zip(("name", "arguments"), _function(item), strict=True))
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        elif kind == "function_call_output":
            result = {"tool_call_id": item.get("call_id"), "content": item.get("output")}
            messages.append({"role": "tool", **result})
    return messages


def _function(given: Row) -> tuple[str, str]:
    """A call's name and arguments. Some servers give those as an object, and not as its JSON."""
    arguments = given.get("arguments")
    if not isinstance(arguments, str | None):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return text_of(given.get("name")) or "", arguments or ""


def _entries(given: object) -> list[Row]:
    """Copies, as the record loses its alternatives before they are scored."""
    return list(map(dict, rows(given)))


def _keep_top(entries: list[Row], count: int) -> None:
    for entry in entries:
        if isinstance(entry.get("top_logprobs"), list):
            entry["top_logprobs"] = entry["top_logprobs"][:count]
