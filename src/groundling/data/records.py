"""Read records from JSON Lines, JSON, CSV, TSV, Excel or Parquet, one at a time."""

import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from groundling.data.columns import Columns
from groundling.data.files import (
    LARGEST_FILE,
    PARQUET,
    ZIP,
    Source,
    open_source,
    suffix_of,
    table_parts,
)
from groundling.data.tables import HEADER_WITHIN, Numbered, read_separated, read_workbook
from groundling.errors import InputError, first_line

_MAPPED_WITHIN = 50  # lines; in JSON, the first rows may lack a mapped column
DEEPEST = 100  # levels of lists and objects in a row
_TOO_DEEP = f"This row is nested more than {DEEPEST} deep."
# pandas writes NaN for an empty cell.
_JSON = json.JSONDecoder(
    parse_constant=lambda _: None,
    parse_float=lambda text: value if math.isfinite(value := float(text)) else text,
)


@dataclass(frozen=True)
class Record:
    """A row under our names for its columns, or the reason why it couldn't be read."""

    line: int
    fields: dict[str, Any]
    error: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)  # the columns not asked for, as named

    def valid_fields(self) -> dict[str, Any]:
        if self.error:
            raise InputError(self.error)
        return self.fields


def read_records(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    """Stream the rows of a file. A table's header is the row that names most of `columns`."""
    wanted, before, checked = Columns(columns), 0, False
    for part in table_parts(path):
        line = 0
        with open_source(part) as source:
            for line, value in _values(source, wanted):
                yield _record(before + line, value, wanted)
                if line > _MAPPED_WITHIN and not checked:
                    wanted.warn_of_unfound()
                    checked = True
        before += line
    wanted.warn_of_unfound()


def records_of(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Iterator[Record]:
    """The same for rows that are in memory."""
    if isinstance(rows, str | Mapping):
        raise InputError("Give a list of rows, each a dictionary with a `prompt` and an `answer`.")
    wanted = Columns(columns)
    return (_record(line, _plain(row), wanted) for line, row in enumerate(rows, 1))


def _plain(row: object) -> object:
    """As a file would give it. pandas has arrays for lists, and NaN for an empty cell."""
    if not isinstance(row, Mapping):
        return InputError(f"A row must be a dictionary, not {type(row).__name__}.")
    try:
        text = json.dumps(dict(row), default=lambda cell: getattr(cell, "tolist", cell.__str__)())
    except (TypeError, ValueError, RecursionError) as error:
        return InputError(f"This row can't be read: {error}")
    return _JSON.decode(text)


def _values(source: Source, columns: Columns) -> Numbered:
    if source.kind == PARQUET:
        from groundling.data.parquet import read_parquet

        return enumerate(read_parquet(source), 1)
    if source.kind == ZIP:
        return read_workbook(source, columns)
    lines, suffix = _unfenced(source.lines()), suffix_of(source.path)
    head = list(islice(lines, HEADER_WITHIN))
    lines, first = chain(head, lines), next(filter(None, map(_json_part, head)), "")
    if suffix not in (".csv", ".tsv"):
        if re.match(r"\[\s*(\{|\]|$)|\{$", first):
            return _json_document(lines, source.path)
        if suffix in (".jsonl", ".ndjson", ".json") or first[:1] in ("", "{"):
            return _json_lines(lines)
    return read_separated(lines, columns, source.path)


def _unfenced(lines: Iterator[str]) -> Iterator[str]:
    """A file that was copied from a chat may have a Markdown fence around it."""
    held = next(lines, "")
    if not held.startswith("```"):
        yield from chain([held], lines)
        return
    held = "\n"
    for line in lines:
        yield held
        held = line
    yield "" if held.strip() == "```" else held


def _json_part(line: str) -> str:
    """Nothing, for a comment. No line of JSON can open like one."""
    line = line.strip().removeprefix("\ufeff")
    return "" if line.startswith(("//", "#")) else line


def _record(line: int, value: object, columns: Columns) -> Record:
    try:
        if isinstance(value, InputError):
            raise value
        if not isinstance(value, dict):
            raise InputError("This row isn't a JSON object.")
        if _is_deep(value):
            raise InputError(_TOO_DEEP)
        sources = columns.sources(value)
    except InputError as error:
        return Record(line, {}, str(error))
    used = {sources.get(name) for name in columns.wanted}
    extra = {name: cell for name, cell in value.items() if name not in used}
    return Record(line, {ours: value[name] for ours, name in sources.items()}, None, extra)


def _is_deep(row: dict[str, Any]) -> bool:
    level: list[Any] = [row]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [x for x in chain.from_iterable(inner) if isinstance(x, dict | list)]):
            return False
    return True


def _json_lines(lines: Iterable[str]) -> Numbered:
    for number, line in enumerate(lines, 1):
        if line := _json_part(line).removesuffix(","):
            try:
                yield number, _JSON.decode(line)
            except RecursionError:
                yield number, InputError(_TOO_DEEP)
            except ValueError as error:
                yield number, InputError(f"This row isn't valid JSON: {_fault(error)}.")


def _fault(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return first_line(error)
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :][:1]
    is_trailing = before.endswith(",") and after in ("}", "]")
    return f"a comma stands before the closing {after}" if is_trailing else error.msg


def _json_document(lines: Iterable[str], path: Path) -> Numbered:
    """An array of objects, or objects spread over several lines each."""
    kept = io.StringIO()
    for part in lines:
        if kept.write(f"{_json_part(part)}\n") and kept.tell() > LARGEST_FILE:
            raise InputError(
                f"{path} is over the limit of {LARGEST_FILE // 2**20} MiB. Save it as JSON Lines."
            )
    text, between = kept.getvalue(), re.compile(r"[^\s,\[\]]")
    position, line = 0, 1
    while found := between.search(text, position):
        try:
            value, end = _JSON.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            at = getattr(error, "lineno", line)
            raise InputError(f"{path}, line {at}, isn't valid JSON: {_fault(error)}.") from None
        yield line + text.count("\n", position, found.start()), value
        position, line = end, line + text.count("\n", position, end)
