"""Read records from JSON Lines, JSON, CSV, TSV, Excel or Parquet, one at a time."""

import json
import logging
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

from groundling.errors import InputError
from groundling.files.columns import Columns
from groundling.files.exchanges import ABOUT, has_answer, is_exchange
from groundling.files.exports.payloads import Fields, Located
from groundling.files.exports.shapes import HEADERS, listed_rows, recognise
from groundling.files.exports.spans import TraceStep, read_spans
from groundling.files.json_rows import (
    JSON,
    TOO_DEEP,
    is_deep,
    json_document,
    json_lines,
    json_part,
    strip_fence,
)
from groundling.files.sources import PARQUET, ZIP, Source, open_source, suffix_of, table_parts
from groundling.files.tables import HEADER_WITHIN, Numbered, read_separated, read_workbook
from groundling.json_values import Row

logger = logging.getLogger(__name__)

_MAPPED_WITHIN = 50  # lines; in JSON, the first rows may lack a mapped column
_TRACE_WITHIN = 5000  # rows, among which the steps of one trace are looked for

FindFields = Callable[[Row], Fields | None]  # None, for a step of a trace that is no answer


@dataclass(frozen=True)
class Record:
    """A row under our names for its columns, or the reason why it couldn't be read."""

    line: int
    fields: dict[str, Any]
    error: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)  # the columns not asked for, as named
    origins: dict[str, str] = field(default_factory=dict)  # each field's column or path
    exchange: dict[str, Any] | None = None  # the whole row, if it is from a server's log

    def valid_fields(self) -> dict[str, Any]:
        if self.error:
            raise InputError(self.error)
        return self.fields


def read_records(
    path: Path, columns: Sequence[str], requests: Path | None = None
) -> Iterator[Record]:
    """Stream the rows of a file. A table's header is the row that names most of `columns`.

    `requests` is the input file of an OpenAI batch, if this is its output.
    """
    reader, checked = _Reader(columns), False
    if requests:
        reader.learn_requests(requests)
    for record in reader.records(_all_values(path, reader.columns)):
        yield record
        if record.line > _MAPPED_WITHIN and not checked:
            reader.columns.warn_of_unfound()
            checked = True
    reader.columns.warn_of_unfound()
    if reader.skipped:
        logger.info("Left out %d rows or spans that hold no answer of a model.", reader.skipped)


def records_of(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Iterator[Record]:
    """Return one record for each row in memory, read as a file's row would be."""
    if isinstance(rows, str | Mapping):
        raise InputError("Give a list of rows, each a dictionary with a `prompt` and an `answer`.")
    reader, nothing = _Reader(columns), "This row is no call of a model."
    found = reader.with_traces(enumerate(map(_plain, rows), 1))
    return (reader.record(*each) or Record(each[0], {}, nothing) for each in found)


def requests_beside(path: Path) -> Path | None:
    """Find the input file of an OpenAI batch, in the folder of its output file."""
    if not (path.is_file() and (wanted := _batch_id(path, "response"))):
        return None
    files = (each for each in sorted(path.parent.glob("*.jsonl*")) if _batch_id(each, "body"))
    found = [each for each in files if wanted in _Reader(()).learn_requests(each)]
    return found[0] if len(found) == 1 else None


def _batch_id(path: Path, half: str) -> str | None:
    with suppress(InputError), open_source(path) as source:
        if b"custom_id" in source.stream.peek():
            _, row = next(json_lines(source.lines()), (0, None))
            return _id_in_batch(row, half)
    return None


def _id_in_batch(row: object, half: str) -> str | None:
    """Return a batch row's id if it has `half`: `body` in a request, `response` in a result."""
    if not isinstance(row, dict):
        return None
    halves = row.keys() & {"custom_id", "body", "response"}
    return str(row["custom_id"]) if halves == {"custom_id", half} else None


class _Reader:
    """Turns a file's values into records. It recognises exports if it wants prompt and answer."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._knows_exports, self.skipped = {"prompt", "answer"} <= {*columns}, 0
        self.columns = Columns(columns, HEADERS if self._knows_exports else ())
        self._requests: dict[str, Any] = {}

    def learn_requests(self, path: Path) -> Mapping[str, Any]:
        with open_source(path) as source:
            for _, row in json_lines(source.lines()):
                self._is_request(row)
        return self._requests

    def records(self, values: Numbered) -> Iterator[Record]:
        for line, row, fields in self.with_traces(self._rows(values)):
            if record := self.record(line, row, fields):
                yield record
            else:
                self.skipped += 1

    def _rows(self, values: Numbered) -> Numbered:
        for line, value in values:
            for row in self._unpacked(value):
                if not (self._knows_exports and self._is_request(row)):
                    yield line, row

    def with_traces(self, values: Numbered) -> Iterator[tuple[int, object, FindFields]]:
        """Hold a trace's steps back, until those around them have been read too."""
        held, traces = deque[tuple[int, object, TraceStep | None]](), dict[str, list[TraceStep]]()

        def release() -> tuple[int, object, FindFields]:
            line, row, step = held.popleft()
            if not step:
                return line, row, recognise if self._knows_exports else lambda _: {}
            trace = traces.pop(step.trace) if traces[step.trace][-1] is step else traces[step.trace]
            return line, row, lambda _: step.fields(trace)

        for line, row in values:
            is_read = self._knows_exports and isinstance(row, dict) and not is_deep(row)
            if step := TraceStep.of(cast(Row, row)) if is_read else None:
                traces.setdefault(step.trace, []).append(step)
            held.append((line, row, step))
            while held and (len(held) > _TRACE_WITHIN or not held[0][2]):
                yield release()
        while held:
            yield release()

    def record(self, line: int, value: object, find: FindFields) -> Record | None:
        try:
            if isinstance(value, InputError):
                raise value
            if not isinstance(value, dict):
                raise InputError("This row isn't a JSON object.")
            if is_deep(value):
                raise InputError(TOO_DEEP)
            return self._mapped(line, value, find)
        except InputError as error:
            return Record(line, {}, str(error))
        except RecursionError:
            return Record(line, {}, TOO_DEEP)

    def _mapped(self, line: int, row: Row, find: FindFields) -> Record | None:
        """Name a row's fields by the user's mappings, then by its structure and its columns."""
        columns, exchange = self.columns, row if is_exchange(row) else None
        if body := self._requests.get(_id_in_batch(row, "response") or ""):
            row = row | {"body": body}
        found = {} if exchange else find(row)
        if found is None or (exchange and not has_answer(row)):
            return None
        found = {ours: each for ours, each in found.items() if ours not in columns.mapped}
        found |= {ours: Located(v, columns.mapped[ours]) for ours, v in columns.nested(row).items()}
        is_span = "attributes" in row and "prompt" in found  # its `context` has its ids
        settled = [*found, "context"] if is_span else [*found]
        found = {
            ours: Located(row[name], name) for ours, name in columns.sources(row, settled).items()
        } | found
        origins = {ours: found[ours].path for ours in columns.wanted if ours in found}
        used = {*origins.values(), "body"} if body else {*origins.values()}
        extra = {name: cell for name, cell in row.items() if name not in used}
        if exchange:
            extra = {name: row[name] for name in ABOUT if row.get(name) is not None}
        fields = {ours: each.value for ours, each in found.items()}
        return Record(line, fields, None, extra, origins, exchange)

    def _unpacked(self, value: object) -> Iterable[object]:
        """Return the rows in an API's page or a batch of spans, or else the value alone."""
        if not isinstance(value, dict) or not self.columns.wanted or self.columns.count(value):
            return [value]
        if self._knows_exports and "resourceSpans" in value and not is_deep(value):
            return read_spans(value)
        pages = (value.get(key) for key in ("data", "runs"))
        if (page := next((rows for rows in pages if isinstance(rows, list)), None)) is not None:
            return page
        return (self._knows_exports and [*listed_rows(value)]) or [value]

    def _is_request(self, row: Any) -> bool:
        if name := _id_in_batch(row, "body"):
            self._requests[name] = row["body"]
        return bool(name)


def _plain(row: object) -> object:
    """Convert a row to JSON values: pandas' arrays become lists, and NaN becomes None."""
    if not isinstance(row, Mapping):
        return InputError(f"A row must be a dictionary, not {type(row).__name__}.")
    try:
        text = json.dumps(dict(row), default=lambda cell: getattr(cell, "tolist", cell.__str__)())
    except (TypeError, ValueError, RecursionError) as error:
        return InputError(f"This row can't be read: {error}")
    return JSON.decode(text)


def _all_values(path: Path, columns: Columns) -> Numbered:
    before = 0
    for part in table_parts(path):
        line = 0
        with open_source(part) as source:
            for line, value in _values(source, columns):
                yield before + line, value
        before += line


def _values(source: Source, columns: Columns) -> Numbered:
    if source.kind == PARQUET:
        from groundling.files.parquet import read_parquet

        return enumerate(read_parquet(source), 1)
    if source.kind == ZIP:
        return read_workbook(source, columns)
    lines, suffix = strip_fence(source.lines()), suffix_of(source.path)
    head = list(islice(lines, HEADER_WITHIN))
    lines, first = chain(head, lines), next(filter(None, map(json_part, head)), "")
    if suffix not in (".csv", ".tsv"):
        if re.match(r"\[\s*(\{|\]|$)|\{$", first):
            return json_document(lines, source.path)
        if suffix in (".jsonl", ".ndjson", ".json") or first[:1] in ("", "{"):
            return json_lines(lines)
    return read_separated(lines, columns, source.path)
