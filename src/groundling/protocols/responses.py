"""The shapes of OpenAI's Responses route, as far as scoring needs them."""

import json
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from typing import Any

from groundling.defaults import TOP
from groundling.json_values import Row, row, rows, text_of
from groundling.protocols.dialects import FIELD, CallDelta, ChatDialect, Delta, function_of, number
from groundling.protocols.logprobs import entries, keep_top
from groundling.protocols.shown import Shown

_LOGPROBS = "message.output_text.logprobs"
# For each of the upstream's own tools: what makes a reply hold its results, and under which key.
_RESULTS = {
    "file_search": ("file_search_call.results", "results"),
    "code_interpreter": ("code_interpreter_call.outputs", "outputs"),
}
_ENDINGS = "response.completed", "response.incomplete"
_ARGUMENTS = "arguments", "input", "action", "operation", "code"  # of the kinds of call
_OUT_OF_REACH = {
    "web_search_call": "the pages of a web search",
    "item_reference": "an item that the upstream keeps",
    "compaction": "turns that the upstream has compacted",
}


class ResponsesDialect(ChatDialect):
    route = "responses"
    names_events = True

    def __init__(
        self, body: Row, is_scaled: bool | None = None, kept: MutableMapping[str, str] | None = None
    ) -> None:
        """`kept` has the items of recent responses, in JSON by their id. This one's are added."""
        super().__init__(body, is_scaled)
        self._kept, self._output = {} if kept is None else kept, list[Row]()
        previous = body.get("previous_response_id")
        self._earlier = self._kept.get(str(previous)) if previous else "[]"

    @property
    def finds_evidence(self) -> bool:
        return bool(self._tools - {"function", "custom"})

    @property
    def _tools(self) -> set[str]:
        return {str(tool.get("type")) for tool in rows(self.body.get("tools"))}

    @property
    def _given(self) -> list[Row]:
        given = self.body.get("input")
        own = [{"role": "user", "content": given}] if isinstance(given, str) else rows(given)
        return [*json.loads(self._earlier or "[]"), *own]

    def shown(self, choice: int = 0) -> Shown:
        shown = Shown()
        shown.say("system", text_of(self.body.get("instructions")))
        if self._earlier is None:
            shown.lacks("the turns before `previous_response_id`")
        for key in ("conversation", "prompt"):
            if self.body.get(key):
                shown.lacks(f"the `{key}` that the upstream keeps")
        for item in [*self._given, *filter(_has_run, self._output)]:
            _add(item, shown)
        return shown

    def required(self) -> Row:
        more = [_RESULTS[tool][0] for tool in self._unasked_results]
        return {**self.body, "include": [*self._included, *more]} if more else self.body

    @property
    def _unasked_results(self) -> list[str]:
        return [t for t in _RESULTS if t in self._tools and _RESULTS[t][0] not in self._included]

    def asking(self) -> Row:
        body, top = self.required(), max(number(self.body.get("top_logprobs")), TOP)
        include = body["include"] if self._unasked_results else self._included
        include = include if self._wants_logprobs else [*include, _LOGPROBS]
        return {**body, "include": include, "top_logprobs": top}

    def deltas(self, record: Row) -> Iterator[Delta]:
        kind, text = record.get("type"), text_of(record.get("delta")) or ""
        if kind == "response.output_text.delta":
            yield Delta(0, text, entries(record.get("logprobs")))
        elif kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
            yield Delta(0, reasoning=text)
        elif kind == "response.output_item.done":
            yield from self._item(row(record.get("item")))
        elif kind in _ENDINGS:
            self._keep(self.about(record))
            yield Delta(0, finish=kind)
        elif kind is None:
            for item in rows(record.get("output")):
                for part in rows(item.get("content")):
                    if part.get("type") == "output_text":
                        text = text_of(part.get("text")) or ""
                        yield Delta(0, text, entries(part.get("logprobs")))
                yield from self._item(item)
            self._keep(record)

    def _item(self, item: Row) -> Iterator[Delta]:
        if item.get("type") == "message":
            self._output.append({"role": "assistant", "content": text_of(item.get("content"))})
        elif item.get("type") != "reasoning":
            self._output.append(dict(item))
        if item.get("type") == "function_call":
            yield Delta(0, calls=[CallDelta(len(self._output), *function_of(item))])
        elif item.get("type") == "custom_tool_call":
            call = item | {"arguments": {"input": item.get("input")}}
            yield Delta(0, calls=[CallDelta(len(self._output), *function_of(call))])

    def _keep(self, response: Row) -> None:
        is_stored = response.get("id") and self.body.get("store") is not False
        if is_stored and self._earlier is not None and not self.body.get("conversation"):
            with suppress(ValueError):  # it is larger than all that may be kept
                self._kept[str(response["id"])] = json.dumps([*self._given, *self._output])

    def is_malformed(self, record: Row) -> bool:
        is_text = record.get("type") == "response.output_text.delta"
        return is_text and not isinstance(record.get("delta"), str)

    def restore(self, record: Row) -> None:
        whole, top = self.about(record), number(self.body.get("top_logprobs"))
        if "top_logprobs" in whole:
            whole["top_logprobs"] = top
        items = [*rows(whole.get("output")), row(record.get("item"))]
        unasked = {f"{tool}_call": _RESULTS[tool][1] for tool in self._unasked_results}
        for item in items:
            if key := unasked.get(str(item.get("type"))):
                item[key] = None
        parts = [part for item in items for part in rows(item.get("content"))]
        for part in record, row(record.get("part")), *parts:
            if part.get("logprobs") and not self._wants_logprobs:
                part["logprobs"] = []
            keep_top(rows(part.get("logprobs")), top)

    @property
    def _included(self) -> list[Any]:
        return given if isinstance(given := self.body.get("include"), list) else []

    @property
    def _wants_logprobs(self) -> bool:
        return _LOGPROBS in self._included

    def attach(self, record: Row, choice: int, scores: Row) -> None:
        self.about(record)[FIELD] = scores

    def carrier(self, like: Row, choice: int, scores: Row) -> Row | None:
        return None

    def about(self, record: Row) -> Row:
        return row(record.get("response")) or record

    def is_error(self, record: Row) -> bool:
        return record.get("type") in ("error", "response.failed") or bool(record.get("error"))


def messages_of(body: Row) -> list[Row]:
    """Return a request as chat messages. Their content stays as it is, images and all."""
    shown = Shown()
    shown.say("system", body.get("instructions"))
    for item in ResponsesDialect(body)._given:
        if item.get("type", "message") == "message":
            shown.messages.append({"role": item.get("role"), "content": item.get("content")})
        else:
            _add(item, shown)
    return shown.messages


def _has_run(item: Row) -> bool:
    """Tell whether an item of the output is the work of one of the upstream's own tools."""
    return item.get("type", "message") not in ("message", "function_call", "custom_tool_call")


def _add(item: Row, shown: Shown) -> None:
    kind, id = str(item.get("type", "message")), item.get("call_id") or item.get("id")
    parts = [*rows(item.get("content")), *rows(item.get("output"))]
    if any(part.get("type") == "input_file" for part in parts):
        shown.lacks("an attached file")
    if kind in _OUT_OF_REACH:
        shown.lacks(_OUT_OF_REACH[kind])
    elif kind == "message":
        is_known = item.get("role") in ("system", "developer", "assistant")
        shown.say(item["role"] if is_known else "user", text_of(item.get("content")))
    elif kind == "file_search_call":
        _add_search(item, shown)
    elif kind.endswith("_call_output"):
        shown.result(id, _output(item.get("output")))
    elif kind.endswith("_call"):
        arguments: object = next((item[key] for key in _ARGUMENTS if item.get(key)), {})
        shown.call(id, item.get("name") or kind.removesuffix("_call"), arguments)
        if found := item.get("error") or item.get("output") or item.get("outputs"):
            shown.result(id, _output(found))


def _add_search(item: Row, shown: Shown) -> None:
    if item.get("results") is None and item.get("status") != "failed":
        shown.lacks("the results of a file search")
    elif not (results := rows(item.get("results"))):
        shown.call(item.get("id"), "file_search", {"queries": item.get("queries")})
        shown.result(item.get("id"), {"status": item.get("status"), "results": []})
    else:
        for each in results:
            shown.document(each.get("text"), each.get("filename") or each.get("file_id"))


def _output(given: object) -> object:
    """Return a result's text if it is parts of a message, and else the result."""
    is_parts = any(str(part.get("type")).startswith("input_") for part in rows(given))
    return text_of(given) if is_parts else "" if given is None else given
