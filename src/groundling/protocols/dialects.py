"""The shapes of OpenAI's chat and completions routes, as far as scoring needs them.

A record is a whole reply, or one event of a stream. What isn't named here is never touched.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from groundling.defaults import TOP
from groundling.json_values import Row, row, rows, text_of
from groundling.protocols.logprobs import entries, keep_top, unscaled
from groundling.protocols.shown import Shown
from groundling.text.calls import HERMES, ToolCall

FIELD = "groundling"
_ROLES = "system", "developer", "assistant", "tool", "function"  # any other is the user
_SGLANG = "matched_stop"  # a field of its choices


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


def written(deltas: Sequence[Delta]) -> str:
    """Return a choice's text, and after it any calls, as the scorer reads them."""
    calls = defaultdict[int, list[CallDelta]](list)
    for call in (call for delta in deltas for call in delta.calls):
        calls[call.number].append(call)
    texts = ["".join(delta.text for delta in deltas)]
    for parts in calls.values():
        arguments = "".join(each.arguments for each in parts) or "{}"
        texts.append(HERMES.written(ToolCall(call_name(each.name for each in parts), arguments)))
    return "\n".join(filter(None, texts))


def call_name(pieces: Iterable[str]) -> str:
    return re.sub(r"[^\w.-]", "_", "".join(pieces)) or "_"


def number(value: object, otherwise: int = 0) -> int:
    return value if isinstance(value, int) else otherwise


class ChatDialect:
    """One for each exchange."""

    route = "chat/completions"

    names_events = False  # a stream's events have their type in an `event:` line

    def __init__(self, body: Row, is_scaled: bool | None = None) -> None:
        """`is_scaled` says that log-probabilities follow the temperature. None: only SGLang's."""
        self.body, self._is_scaled, self._writes_nulls = body, is_scaled, False
        self._cited: list[Row] = []
        self._calls: dict[tuple[int, object], tuple[int, object]] = {}  # each index's call and id
        self._call_count = 0

    def like(self, body: Row) -> Self:
        return type(self)(body, self._is_scaled)

    @property
    def finds_evidence(self) -> bool:
        """Whether the upstream runs tools itself, so that `shown` is whole only after its reply."""
        return bool(self.body.get("data_sources"))

    def shown(self, choice: int = 0) -> Shown:
        shown = Shown()
        for each in rows(self.body.get("messages")):
            if any(part.get("type") == "file" for part in rows(each.get("content"))):
                shown.lacks("an attached file")
            shown.messages.append(
                {
                    "role": each.get("role") if each.get("role") in _ROLES else "user",
                    "content": text_of(each.get("content")) or "",
                    "tool_calls": rows(each.get("tool_calls")),
                    "tool_call_id": each.get("tool_call_id"),
                }
            )
        for each in self._cited:
            shown.document(each.get("content"), each.get("filepath") or each.get("title"))
        return shown

    def required(self) -> Row:
        """The request, with what scoring can't do without."""
        return self.body

    def asking(self) -> Row:
        """The request, with the log-probabilities that the portable head reads."""
        top = max(number(self.body.get("top_logprobs")), TOP)
        return {**self.body, "logprobs": True, "top_logprobs": top}

    def deltas(self, record: Row) -> Iterator[Delta]:
        for place, choice in enumerate(rows(record.get("choices"))):
            message = row(choice.get("delta") or choice.get("message"))
            index = number(choice.get("index"), place)
            self._cited += rows(row(message.get("context")).get("citations"))  # Azure's
            calls = [self._call(index, call) for call in rows(message.get("tool_calls"))]
            if function := row(message.get("function_call")):  # the route's older form
                calls.append(CallDelta(-1, *function_of(function)))
            yield Delta(
                index,
                text_of(message.get("content")) or text_of(choice.get("text")) or "",
                self._of_the_model(choice),
                text_of(message.get("reasoning_content") or message.get("reasoning")) or "",
                calls,
                choice.get("finish_reason") or None,
            )

    def _call(self, choice: int, call: Row) -> CallDelta:
        """Gemini gives parallel calls no `index`, or the same one. There a name begins a call."""
        name, arguments = function_of(row(call.get("function")))
        index = number(call.get("index"), -1)
        known = self._calls.get((choice, index))
        if not known or (name and (index < 0 or call.get("id") not in (None, "", known[1]))):
            known = self._calls[choice, index] = self._call_count, call.get("id")
            self._call_count += 1
        return CallDelta(known[0], name, arguments)

    def _of_the_model(self, choice: Row) -> list[Row]:
        """Return the log-probabilities before any temperature; none if that is unknown."""
        found, temperature = (
            self._logprobs(row(choice.get("logprobs"))),
            self.body.get("temperature"),
        )
        if not (_SGLANG in choice if self._is_scaled is None else self._is_scaled):
            return found
        if not isinstance(temperature, int | float):  # it is then the model's own default
            return []
        return [unscaled(each, temperature) for each in found]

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
        return entries(given.get("content"))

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
        keep_top(rows(given.get("content")), number(self.body.get("top_logprobs")))

    def attach(self, record: Row, choice: int, scores: Row) -> None:
        for place, each in enumerate(rows(record.get("choices"))):
            if number(each.get("index"), place) == choice:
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

    def with_documents(self, block: str) -> Row:
        """The request, with this text in the last user message, which may hold images too."""
        messages = list(self.body["messages"])
        last = max((n for n, m in enumerate(messages) if m.get("role") == "user"), default=None)
        if last is None:
            return {**self.body, "messages": [*messages, {"role": "user", "content": block}]}
        content, part = messages[last]["content"], {"type": "text", "text": block}
        if not isinstance(content, list):
            content = f"{block}\n\nQuestion: {text_of(content)}"
        elif any(each.get("type") == "tool_result" for each in rows(content)):  # they come first
            content = [*content, part]
        else:
            content = [part, *content]
        messages[last] = {**messages[last], "content": content}
        return {**self.body, "messages": messages}


class CompletionDialect(ChatDialect):
    route = "completions"

    def shown(self, choice: int = 0) -> Shown:
        prompt = self.body.get("prompt")
        if isinstance(prompt, list):
            prompt = dict(enumerate(prompt)).get(choice // max(number(self.body.get("n")), 1))
        return Shown([{"role": "user", "content": prompt if isinstance(prompt, str) else ""}])

    def asking(self) -> Row:
        return {**self.body, "logprobs": max(number(self.body.get("logprobs")), TOP)}

    def _logprobs(self, given: Row) -> list[Row]:
        if "content" in given:  # llama-server
            return entries(given["content"])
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
        count = number(self.body.get("logprobs"))
        keep_top(rows(given.get("content")), count)
        for top, token in zip(
            given.get("top_logprobs") or (), given.get("tokens") or (), strict=False
        ):
            for other in sorted(row(top), key=lambda each: -top[each])[count:]:
                if other != token:
                    del top[other]

    @property
    def _nothing(self) -> Row:
        return {"text": ""}


def function_of(given: Row) -> tuple[str, str]:
    """A call's name and arguments. Some servers give those as an object, and not as its JSON."""
    arguments = given.get("arguments")
    if not isinstance(arguments, str | None):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return text_of(given.get("name")) or "", arguments or ""
