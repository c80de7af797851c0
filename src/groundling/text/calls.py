"""Tool calls as a model writes them: some markup, the tool's name, and its arguments in JSON."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from groundling.errors import InputError

_INSTRUCTION = """You can call these tools:
{tools}

To call one, write nothing but this:
{example}"""


class ToolCall(NamedTuple):
    name: str
    arguments: str  # JSON


@dataclass(frozen=True)
class CallFormat:
    before: str  # the name
    between: str  # the name and the arguments
    after: str = ""

    @cached_property
    def trigger(self) -> str:
        """The text that starts a call: its first tag, or else all that precedes the name."""
        tag = re.match(r"<[^>]+>|\[\w+]", self.before)
        return tag[0] if tag else self.before

    @cached_property
    def head(self) -> re.Pattern[str]:
        """Matches a call up to its arguments, with any spacing. Its group is the tool's name."""
        before, between = (
            r"\s*".join(map(re.escape, re.findall(r"\w+|\S", part)))
            for part in (self.before, self.between)
        )
        return re.compile(rf"{before}\s*([\w.-]+)\s*{between}")

    def free(self, text: str) -> int:
        """Return the length of the text before a call, or before what may be the start of one."""
        trigger = self.trigger
        if trigger in text:
            return text.index(trigger)
        return len(text) - max(
            size for size in range(len(trigger)) if text.endswith(trigger[:size])
        )

    def written(self, call: ToolCall) -> str:
        return f"{self.before}{call.name}{self.between}{call.arguments}{self.after}"


# For a model whose template has no such format, and for calls that reach us parsed.
HERMES = CallFormat('<tool_call>\n{"name": "', '", "arguments": ', "}\n</tool_call>")


def with_calls_as_text(messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Write earlier calls into their messages' text, for a template that would drop them."""

    def plain(message: dict[str, Any]) -> dict[str, Any]:
        try:
            functions = [call["function"] for call in message.get("tool_calls", ())]
            calls = [ToolCall(each["name"], _json(each["arguments"])) for each in functions]
        except (KeyError, TypeError):
            raise InputError(
                "A tool call needs a `function` with `name` and `arguments`."
            ) from None
        text = "\n".join(filter(None, [message["content"], *map(HERMES.written, calls)]))
        return {"role": message["role"], "content": text}

    return list(map(plain, messages))


def with_tools_listed(
    messages: Sequence[dict[str, Any]], tools: Sequence[Any]
) -> list[dict[str, Any]]:
    """List the tools in the system message, for a template that has no place for them."""
    instruction = _INSTRUCTION.format(
        tools="\n".join(_json(tool["function"]) for tool in tools),
        example=HERMES.written(ToolCall("NAME", '{"ARGUMENT": "VALUE"}')),
    )
    first, *rest = messages
    if first["role"] == "system":
        return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *rest]
    return [{"role": "system", "content": instruction}, first, *rest]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class CallFilter:
    """Passes streamed text through, and holds back everything from the first tool call on."""

    def __init__(self, written_as: CallFormat, names: Collection[str] | None = None) -> None:
        self._format, self._names, self._held = written_as, names, ""

    def push(self, text: str) -> str:
        self._held += text
        free = self._held[: self._format.free(self._held)].rstrip()
        self._held = self._held[len(free) :]
        return free

    def finish(self) -> tuple[str, list[ToolCall]]:
        """Return ('', calls), or (the held text, []) if it has no whole call of a known tool."""
        calls, end = [], 0
        for head in self._format.head.finditer(self._held):
            rest = self._held[head.end() :].lstrip()
            try:
                arguments, size = json.JSONDecoder().raw_decode(rest)
            except (ValueError, RecursionError):
                continue
            is_known = self._names is None or head[1] in self._names
            if is_known and isinstance(arguments, dict) and head.start() >= end:
                calls.append(ToolCall(head[1], rest[:size]))
                end = len(self._held) - len(rest) + size
        return "" if calls else self._held, calls
