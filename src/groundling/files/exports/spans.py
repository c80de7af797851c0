"""The steps of traces: OpenTelemetry's spans, Langfuse's observations and LangSmith's runs.

A trace's calls of a model are its answers. Its retrievers and tools give their evidence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import truediv
from typing import Any

from groundling.files.exports.messages import to_messages
from groundling.files.exports.payloads import (
    Fields,
    Located,
    as_turns,
    exchange_fields,
    to_document,
)
from groundling.files.exports.shapes import located, recognise
from groundling.json_values import Row, rows
from groundling.protocols.shown import Shown, as_text

MODEL, RETRIEVER, TOOL, CHAIN, OTHER = "model", "retriever", "tool", "chain", "other"
_KINDS = {
    MODEL: "llm generation chat chat_model completion text_completion generate_content",
    RETRIEVER: "retriever retrieval reranker",
    TOOL: "tool execute_tool",
    OTHER: "event embedding embeddings prompt parser evaluator guardrail",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
# Where the conventions put each thing, among a span's attributes.
_KIND = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "traceloop.span.kind",
    "llm.request.type",
)
_INPUTS = "gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages", "llm.prompts"
_OUTPUTS = "gen_ai.output.messages", "gen_ai.completion", "llm.output_messages"
_GIVEN = "gen_ai.tool.call.arguments", "input.value", "traceloop.entity.input"
_RETURNED = "gen_ai.tool.call.result", "output.value", "traceloop.entity.output"
_DOCUMENTS = "gen_ai.retrieval.documents", "retrieval.documents", "reranker.output_documents"
_MODELS = "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"


@dataclass(frozen=True)
class TraceStep:
    trace: str
    kind: str
    row: Row
    cells: Located  # the row, with dotted names as objects
    attributes: Located

    @classmethod
    def of(cls, row: Row) -> "TraceStep | None":
        cells = located(_nested(row))
        attributes = (cells / "attributes").opened
        attributes = attributes.with_value(_nested(attributes.value))
        named = cells.first(["span_kind", "run_type", "type"])
        trace, span = _at(cells, ["trace_id", "context.trace_id"]), _span_id(cells)
        if "answer" in cells.value or not (
            (span and attributes) or (named and (trace or "run_type" in cells.value))
        ):
            return None
        kind = _KIND_OF.get(str((_at(attributes, _KIND) or named).value).lower(), CHAIN)
        if kind == CHAIN and (_at(attributes, _OUTPUTS) or _at(attributes, _DOCUMENTS)):
            kind = MODEL if _at(attributes, _OUTPUTS) else RETRIEVER
        return cls(str(trace.value or id(row)), kind, row, cells, attributes)

    def fields(self, trace: Sequence["TraceStep"]) -> Fields | None:
        """Return None unless it is an answer. A chain is, in a trace that shows no model."""
        if self.kind != MODEL and (self.kind != CHAIN or any(s.kind == MODEL for s in trace)):
            return None
        if self.attributes and not (_at(self.attributes, (*_OUTPUTS, *_RETURNED))):
            return None
        found = self._own() if self.attributes else recognise(self.row | {"trace_id": self.trace})
        earlier = [each for each in trace if each is self or each._is_before(self)]
        return _with_evidence(found, earlier) if "prompt" in found else found

    def _own(self) -> Fields:
        attributes = self.attributes
        if (output := _at(attributes, _OUTPUTS).opened) and isinstance(output.value, list):
            output = output / 0  # the first choice
        request = _with_role(_at(attributes, _INPUTS), "user") or _at(attributes, _GIVEN)
        response = _with_role(output, "assistant") or _at(attributes, _RETURNED)
        found = exchange_fields(request, response, True)
        if (system := _at(attributes, ["gen_ai.system_instructions"]).opened) and "prompt" in found:
            first = to_messages([{"role": "system", "content": system.value}]) or []
            found["prompt"] = found["prompt"].with_value([*first, *as_turns(found["prompt"].value)])
        more = {"id": _span_id(self.cells), "model": _at(attributes, _MODELS)}
        return found | {name: each for name, each in more.items() if each}

    def _is_before(self, other: "TraceStep") -> bool:
        """An answer had no evidence that came after its end. Times that are unknown allow any."""
        start = self.cells.first(["start_time", "start_time_unix_nano"]).value
        end = other.cells.first(["end_time", "end_time_unix_nano"]).value
        return not (start and end) or len(str(start)) != len(str(end)) or str(start) < str(end)

    @property
    def given(self) -> Any:
        return (_at(self.attributes, _GIVEN) or self.cells.first(["input", "inputs"])).value

    @property
    def returned(self) -> Located:
        return _at(self.attributes, _RETURNED) or self.cells.first(["output", "outputs"])

    @property
    def documents(self) -> list[Any]:
        """Those that have their text. Some conventions allow ids alone."""
        found = _at(self.attributes, _DOCUMENTS).opened
        if self.kind == RETRIEVER and not found:
            found = self.returned.opened
            found = found.first(["documents", "docs", "nodes", "results", "output"]) or found
        items = found.value if isinstance(found.value, list) else [found.value]
        texts = (to_document(_nested(each)) for each in items if each)
        return [each for each in texts if isinstance(each, str) or "text" in each]


def _with_evidence(found: Fields, steps: Sequence[TraceStep]) -> Fields:
    """Add the documents, and the tools' results unless the prompt has its own."""
    prompt, shown = found["prompt"], Shown()
    results = [str(m.get("content")) for m in rows(prompt.value) if m.get("role") == "tool"]
    for number, step in enumerate(steps):
        for document in step.documents:
            text = document if isinstance(document, str) else document["text"]
            if document not in shown.documents and not any(text in each for each in results):
                shown.documents.append(document)
        if step.kind == TOOL and step.returned and not results:
            shown.call(str(number), (step.cells / "name").value or "tool", step.given or {})
            shown.result(str(number), _result(step.returned))
    if shown.messages:
        found = found | {"prompt": prompt.with_value([*as_turns(prompt.value), *shown.messages])}
    if shown.documents and "context" not in found:
        found = found | {"context": Located(shown.documents, "the trace's retriever")}
    return found


def _result(returned: Located) -> str:
    """A framework may wrap it as a message."""
    inner = returned.opened.first(["output"]) or returned
    messages = to_messages([inner.opened.value])
    return as_text(messages[0]["content"] if messages else inner.value)


def _with_role(given: Located, role: str) -> Located:
    """Return messages with their dotted names nested. Numbered attributes may lack the role."""

    def message(each: Any) -> Any:
        each = _nested(each)
        each = each.get("message", each) if isinstance(each, dict) else each
        return (
            {"role": role} | each
            if isinstance(each, dict) and each.keys() & {"content", "tool_calls"}
            else each
        )

    value = given.opened.value
    if not isinstance(value, list | dict):
        return given
    return given.with_value(
        list(map(message, value)) if isinstance(value, list) else message(value)
    )


def _span_id(cells: Located) -> Located:
    return _at(cells, ["span_id", "context.span_id"])


def _at(holder: Located, paths: Sequence[str]) -> Located:
    """Return the first of these dotted paths that has a value."""
    for path in paths:
        if found := reduce(truediv, path.split("."), holder):
            return found
    return Located(None, holder.path)


def _nested(flat: Any) -> Any:
    """Turn names such as `llm.input_messages.0.message.role` into objects and lists."""
    if not isinstance(flat, dict):
        return flat
    found: Row = {}
    for name, value in flat.items():
        head, dot, rest = str(name).partition(".")
        if not dot:
            found.setdefault(head, value)
        elif isinstance(inner := found.get(head) or {}, dict):
            found[head] = inner | {rest: value}
    dotted = {str(name).partition(".")[0] for name in flat if "." in str(name)}
    found = {name: _nested(each) if name in dotted else each for name, each in found.items()}
    is_list = found and all(name.isdecimal() and len(name) < 9 for name in found)
    return [found[name] for name in sorted(found, key=int)] if is_list else found


def read_spans(export: Row) -> Iterator[Row]:
    """Yield an OTLP export's spans, with plain attributes."""
    for resource in rows(export["resourceSpans"]):
        for span in (
            s for scope in rows(resource.get("scopeSpans")) for s in rows(scope.get("spans"))
        ):
            yield span | {"attributes": _plain({"kvlistValue": {"values": span.get("attributes")}})}


def _plain(value: Any) -> Any:
    """Unwrap an OTLP value from the object that names its type."""
    kind, held = next(iter(value.items()), ("", None)) if isinstance(value, dict) else ("", None)
    items = rows(held.get("values")) if isinstance(held, dict) else []
    if kind == "kvlistValue":
        return {str(each.get("key")): _plain(each.get("value")) for each in items}
    return list(map(_plain, items)) if kind == "arrayValue" else held
