"""Find the conversation in a record by its structure, whichever tool wrote it."""

import re
from collections.abc import Iterator
from typing import Any

from groundling.errors import InputError
from groundling.files.cells import parsed
from groundling.files.columns import ALIASES, normal
from groundling.files.exports.messages import CONTEXTS, is_plain, to_messages
from groundling.files.exports.payloads import (
    Fields,
    Located,
    documents_in,
    exchange_fields,
    is_response,
    request_fields,
)
from groundling.json_values import Row, rows

_LOGS = "conversations", "conversation", "turns", "user_input"  # may go on after the last answer
_WRAPPERS = "request", "body", "kwargs", "proxy_server_request", "inputs"
_REQUESTS = "prompt", *ALIASES["prompt"], *_WRAPPERS, *_LOGS
_RESPONSES = *ALIASES["answer"], "outputs"
HEADERS = *_LOGS, "inputs", "outputs", "request", "attributes", "span_kind", "context.span_id"
_IDS = "id", "trace_id", "project_id", "html_path", "request_id"  # of what a tool has logged
_DEEPEST_LIST = 3
_TABLE_RULE = re.compile(r"-:? *\| *:?-|\| *:?-{3}")
_JOINING_BAR = re.compile(r"(?<! )\||\|(?! )")
_SOURCED = re.compile(r"deepeval_source=(.*?),deepeval_context=(.*)", re.DOTALL)


def snake(name: str) -> str:
    return normal(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def located(row: Row) -> Located:
    return Located({snake(name): value for name, value in row.items()}, "")


def recognise(row: Row) -> Fields:
    """Return the fields that only a row's structure tells. Plain columns are left to `Columns`."""
    names, plain = {snake(name): name for name in row}, located(row)
    if plain / "custom_id" and "response" in plain.value:
        found = _batch(plain)
    else:
        found = _conversation(plain)
        found |= _evaluated(plain, found) if "answer" not in names else {}
    return {ours: Located(v.value, names.get(v.path, v.path)) for ours, v in found.items()}


def listed_rows(holder: object, depth: int = _DEEPEST_LIST) -> Iterator[Row]:
    """Yield the exchanges in the lists of an object that is a page of an API, or a whole run."""
    for value in holder.values() if isinstance(holder, dict) and depth else ():
        if any(map(_is_exchange, rows(value)[:20])):
            yield from value
        else:
            yield from listed_rows(value, depth - 1)


def _is_exchange(row: Row) -> bool:
    names = {snake(name) for name in row}
    is_answered = not names.isdisjoint(["answer", *_RESPONSES])
    return bool(names & {*_LOGS, "messages"}) or (is_answered and not names.isdisjoint(_REQUESTS))


def _conversation(row: Located) -> Fields:
    """Text stays as it is, even if it is JSON, unless a tool is known to have wrapped it."""
    has_own = "answer" in row.value
    is_logged = not row.value.keys().isdisjoint(_IDS) and "instruction" not in row.value
    given = [each for each in (row / key for key in _REQUESTS) if each.opened]
    request = next((each for each in given if _is_request(each, is_logged and not has_own)), None)
    response = Located(None, "") if has_own else row.first(_RESPONSES)
    if not given:
        request = _only(each for each in _cells(row) if _holds_messages(each))
    if not (has_own or response):
        others = (each for each in _cells(row) if each.path not in _REQUESTS and each != request)
        response = _only(each for each in others if is_response(each.value)) or response
    is_traced = "trace_id" in row.value or response.path == "outputs"
    is_wrapped = bool(request and (is_logged or request.path in _WRAPPERS))
    is_wrapped |= (
        is_traced or is_response(response.value) or (isinstance(response.value, dict) and is_logged)
    )
    if not (request or (response and is_wrapped)):
        return {}
    if request and request.path in _LOGS and not (has_own or response):
        turns = request_fields(request).get("prompt", request)
        request = turns.with_value(_until_answer(turns.value))
    request = request or next((each for each in given if len(given) == 1), None)
    found = exchange_fields(request, response if is_wrapped else None, bool(has_own or response))
    return documents_in(row / "vars") | found


def _cells(row: Located) -> Iterator[Located]:
    return (row / key for key in row.value)


def _only(found: Iterator[Located]) -> Located | None:
    first, second = next(found, None), next(found, None)
    return first if second is None else None


def _holds_messages(cell: Located) -> bool:
    return bool(to_messages(cell.value) or to_messages((cell.opened / "messages").value))


def _is_request(cell: Located, is_logged: bool) -> bool:
    if isinstance(value := cell.opened.value, list):
        return _holds_messages(cell) and (
            cell.path in (*_LOGS, *_WRAPPERS) or is_logged or not is_plain(value)
        )
    may_wrap = is_logged or cell.path in _WRAPPERS or isinstance(cell.value, dict)
    return (
        isinstance(value, dict)
        and (may_wrap or _holds_messages(cell))
        and "prompt" in request_fields(cell)
    )


def _until_answer(turns: Any) -> Any:
    answers = [at for at, turn in enumerate(rows(turns)) if turn.get("role") == "assistant"]
    return turns[: answers[-1] + 1] if answers else turns


def _evaluated(row: Located, found: Fields) -> Fields:
    """Return what an evaluation's test case says that the model was shown.

    There `context` may be the ideal one, and `reference` is the documents only beside a span's id.
    """
    if row / "context.span_id" and (reference := row / "reference"):
        return {"context": reference, "id": row / "context.span_id"}
    prompt, more = found.get("prompt", row / "input"), {}
    if prompt.path != "turns":
        if not ("actual_output" in row.value and "input" in row.value):
            return {}
        more = {"prompt": prompt, "answer": found.get("answer", row / "actual_output")}
    context = row.first([*CONTEXTS, *ALIASES["context"]])
    if prompt.path == "turns" and (own := prompt / -1 / CONTEXTS[0]):
        last = {k: v for k, v in prompt.value[-1].items() if k not in CONTEXTS}
        context, more = own, {"prompt": prompt.with_value([*prompt.value[:-1], last])}
    return more | ({"context": context.with_value(_split(context.value))} if context else {})


def _split(cell: Any) -> Any:
    """Split documents that DeepEval joined with bars, except in tables or between spaces."""
    if isinstance(cell := parsed(cell) if str(cell).startswith("[") else cell, str):
        cell = [cell] if _TABLE_RULE.search(cell) else _JOINING_BAR.split(cell)
    if not isinstance(cell, list):
        return cell
    sourced = ((each, isinstance(each, str) and _SOURCED.match(each)) for each in cell)
    return [{"source": found[1], "text": found[2]} if found else each for each, found in sourced]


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
    return {"id": row / "custom_id", **exchange_fields(row / "body", response / "body", True)}
