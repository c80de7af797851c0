"""OpenTelemetry's spans, as OTLP's JSON or as its SDKs print them, by the GenAI conventions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from groundling.files.exports.messages import to_messages
from groundling.files.exports.payloads import (
    Fields,
    Located,
    request_fields,
    response_fields,
    to_document,
)

_DOCUMENTS = "gen_ai.retrieval.documents"
_NUMBERED = re.compile(r"(gen_ai\.(?:prompt|completion))\.(\d+)\.(role|content)")


def read_spans(export: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield an OTLP export's spans, with plain attributes and their trace's documents."""
    spans = [
        span | {"attributes": _plain({"kvlistValue": {"values": span.get("attributes")}})}
        for resource in _objects(export["resourceSpans"])
        for scope in _objects(resource.get("scopeSpans"))
        for span in _objects(scope.get("spans"))
    ]
    retrieved = defaultdict[str, list[Any]](list)
    for span in spans:
        found = Located(span["attributes"].get(_DOCUMENTS), "").opened
        retrieved[str(span.get("traceId"))] += _objects(found.value)
    for span in spans:
        if found_in_trace := retrieved[str(span.get("traceId"))]:
            span["attributes"].setdefault(_DOCUMENTS, found_in_trace)
        yield span


def span_fields(span: Located) -> Fields:
    """Return a span's fields; none unless it holds a model's answer."""
    attributes = (span / "attributes").opened
    attributes = attributes.with_value(_unnumbered(attributes.value))
    if not (output := attributes.first(["gen_ai.output.messages", "gen_ai.completion"])):
        return {}
    found = request_fields(attributes.first(["gen_ai.input.messages", "gen_ai.prompt"]))
    choices = output.opened.value
    found |= response_fields(output.with_value(choices[0]) if isinstance(choices, list) else output)
    if system := (attributes / "gen_ai.system_instructions").opened:
        first = to_messages([{"role": "system", "content": system.value}]) or []
        if isinstance(turns := found.get("prompt", system).value, list) and "prompt" in found:
            found["prompt"] = found["prompt"].with_value([*first, *turns])
    documents = (attributes / _DOCUMENTS).opened
    texts = [new for old in _objects(documents.value) if (new := to_document(old)) is not old]
    more = {
        "id": span.first(["spanid", "span_id"]) or span / "context" / "span_id",
        "model": attributes.first(["gen_ai.response.model", "gen_ai.request.model"]),
        "context": documents.with_value(texts),
    }
    return found | {name: each for name, each in more.items() if each}


def _unnumbered(attributes: Any) -> dict[str, Any]:
    """Gather older attributes such as `gen_ai.prompt.0.role` into lists of messages."""
    given = attributes if isinstance(attributes, dict) else {}
    lists = defaultdict[str, dict[int, dict[str, Any]]](dict)
    for key, value in given.items():
        if found := _NUMBERED.fullmatch(key):
            role = "user" if found[1].endswith("prompt") else "assistant"
            lists[found[1]].setdefault(int(found[2]), {"role": role})[found[3]] = value
    return given | {name: [each[n] for n in sorted(each)] for name, each in lists.items()}


def _plain(value: Any) -> Any:
    """Unwrap an OTLP value from the object that names its type."""
    kind, held = next(iter(value.items()), ("", None)) if isinstance(value, dict) else ("", None)
    items = _objects(held.get("values")) if isinstance(held, dict) else []
    if kind == "kvlistValue":
        return {str(each.get("key")): _plain(each.get("value")) for each in items}
    return list(map(_plain, items)) if kind == "arrayValue" else held


def _objects(items: Any) -> list[dict[str, Any]]:
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
