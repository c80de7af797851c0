"""Recognise which tool exported a row, and find its fields. A new tool is one function."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from groundling.errors import InputError
from groundling.files.cells import parsed
from groundling.files.columns import ALIASES, normal
from groundling.files.exports.messages import CONTEXTS, to_messages
from groundling.files.exports.payloads import (
    Fields,
    Located,
    is_response,
    request_fields,
    response_fields,
)
from groundling.files.exports.spans import span_fields

HEADERS = "inputs", "outputs", "conversations", "turns", "request", "attributes"
_LANGFUSE = "traceid", "projectid", "htmlpath", "bookmarked", "parentobservationid"
_TABLE_RULE = re.compile(r"-:? *\| *:?-|\| *:?-{3}")
_JOINING_BAR = re.compile(r"(?<! )\||\|(?! )")
_SOURCED = re.compile(r"deepeval_source=(.*?),deepeval_context=(.*)", re.DOTALL)


class Export(NamedTuple):
    tool: str
    fields: Fields  # none, for a row that is no exchange with a model


def recognise(row: dict[str, Any]) -> Export | None:
    """Return a row's tool and fields, or None if it is no export or has our own `answer`."""
    names = {normal(name): name for name in row}
    if "answer" in names:
        return None
    plain = Located({key: row[name] for key, name in names.items()}, "")
    for tool, read in _TOOLS.items():
        if (fields := read(plain)) is not None:
            as_named = {k: Located(v.value, names.get(v.path, v.path)) for k, v in fields.items()}
            return Export(tool, as_named)
    return None


def _deepeval(row: Located) -> Fields | None:
    """Read a DeepEval case. `retrieval_context` comes first, since the model was shown that."""
    turns = to_messages((row / "turns").value)
    if not (turns or ("actual_output" in row.value and "input" in row.value)):
        return None
    found = {"prompt": row / "input", "answer": row / "actual_output"}
    context = row.first([*CONTEXTS, *ALIASES["context"]])
    if turns:
        found = {"prompt": (row / "turns").with_value(turns := _until_answer(turns))}
        if own := (row / "turns").with_value(turns) / -1 / CONTEXTS[0]:
            context, turns[-1] = own, {k: v for k, v in turns[-1].items() if k not in CONTEXTS}
    return found | ({"context": context.with_value(_split(context.value))} if context else {})


def _split(cell: Any) -> Any:
    """Split documents that DeepEval joined with bars, except in tables or between spaces."""
    if isinstance(cell := parsed(cell) if str(cell).startswith("[") else cell, str):
        cell = [cell] if _TABLE_RULE.search(cell) else _JOINING_BAR.split(cell)
    if not isinstance(cell, list):
        return cell
    sourced = ((each, isinstance(each, str) and _SOURCED.match(each)) for each in cell)
    return [{"source": found[1], "text": found[2]} if found else each for each, found in sourced]


def _conversation_under(*keys: str) -> Callable[[Located], Fields | None]:
    def read(row: Located) -> Fields | None:
        given = row.first(keys)
        if not (turns := to_messages(given.value)):
            return None
        is_answered = bool(row.first(ALIASES["answer"]))
        return {"prompt": given.with_value(turns if is_answered else _until_answer(turns))}

    return read


def _until_answer(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    answers = [at for at, turn in enumerate(turns) if turn["role"] == "assistant"]
    return turns[: answers[-1] + 1] if answers else turns


def _openai(row: Located) -> Fields | None:
    if row / "custom_id" and "response" in row.value:
        return _batch(row)
    if not is_response((response := row.first(ALIASES["answer"])).value):
        return None
    request = row.first(["request", "body", "kwargs"])
    return (request_fields(request) if request else {}) | response_fields(response)


def _batch(row: Located) -> Fields:
    """Read a batch's result, to which the reader has added its request's `body`."""
    response = (row / "response").opened
    if error := (row / "error").opened or response / "body" / "error":
        raise InputError(f"This request failed: {(error / 'message' or error).value}")
    if not row / "body":
        raise InputError(
            f"The request `{row.value['custom_id']}` is missing. Give the batch's input file too: "
            "groundling check OUTPUT INPUT"
        )
    return {
        "id": row / "custom_id",
        **request_fields(row / "body"),
        **response_fields(response / "body"),
    }


def _langsmith(row: Located) -> Fields | None:
    if not isinstance((row / "inputs").opened.value, dict) or "outputs" not in row.value:
        return None
    if (row / "run_type").value in ("retriever", "tool", "prompt", "parser", "embedding"):
        return {}
    return request_fields(row / "inputs") | response_fields(row / "outputs")


def _langfuse(row: Located) -> Fields | None:
    """Read a Langfuse row, known by one of its columns, or by an id and a structured input."""
    if not {"input", "output"} <= row.value.keys():
        return None
    request, is_marked = request_fields(row / "input"), not row.value.keys().isdisjoint(_LANGFUSE)
    is_wrapped = request.get("prompt", row / "input") != row / "input"
    if not (is_marked or (is_wrapped and "id" in row.value and "instruction" not in row.value)):
        return None
    if (row / "type").value in ("EVENT", "RETRIEVER", "TOOL", "EMBEDDING"):
        return {}
    return request | response_fields(row / "output")


def _opentelemetry(row: Located) -> Fields | None:
    is_span = row.first(["spanid", "span_id"]) or row / "context" / "span_id"
    return span_fields(row) if is_span and "attributes" in row.value else None


_TOOLS: dict[str, Callable[[Located], Fields | None]] = {
    "OpenTelemetry": _opentelemetry,
    "DeepEval": _deepeval,
    "LangSmith": _langsmith,
    "OpenAI": _openai,
    "Langfuse": _langfuse,
    "ShareGPT": _conversation_under("conversations"),
    "RAGAS": _conversation_under("user_input"),
}
