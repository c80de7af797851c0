"""Rows of CSV, TSV and Excel files, below whatever stands above their header."""

import csv
import datetime
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, tee
from pathlib import Path
from typing import Any

from groundling.errors import InputError, first_line
from groundling.files.columns import Columns, normal
from groundling.files.sources import LONGEST_LINE, Source

logger = logging.getLogger(__name__)

HEADER_WITHIN = 20  # lines; a spreadsheet may have a title above its header
_SEPARATORS = ",;\t|"
_OPEN_QUOTE = (
    "A quote opens in this row, and takes in the rows up to line {}. "
    "Close it, or save the file as CSV."
)

Numbered = Iterator[tuple[int, object]]  # each row's line, and its cells by name or its fault


def read_separated(lines: Iterator[str], columns: Columns, path: Path) -> Numbered:
    head = list(islice(lines, HEADER_WITHIN))
    if not any(line.strip() for line in head):
        return
    csv.field_size_limit(LONGEST_LINE)
    tried = [(n, s, *_header(head[n:], s)) for n in range(len(head)) for s in _SEPARATORS]
    above, separator, names, size = max(tried, key=lambda each: (columns.count(each[2]), -each[3]))
    names, skipped = _named(names, columns, path), above + size
    # Only a header with a space after each separator says that the rows have them too.
    spaced = len(names) > 1 and head[above].count(f"{separator} ") >= len(names) - 1
    rest, again = tee(chain(head[skipped:], lines))
    reader = csv.reader(rest, delimiter=separator, strict=True, skipinitialspace=spaced)
    while True:
        line = skipped + reader.line_num + 1
        try:
            cells: list[str] | csv.Error = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cells = error
        taken = list(islice(again, skipped + reader.line_num + 1 - line))
        if isinstance(cells, csv.Error):
            yield line, InputError(f"This row's quotes don't pair up ({cells}).")
        elif separator == "\t" and _are_rows(taken, len(names)):
            yield line, InputError(_OPEN_QUOTE.format(line + len(taken) - 1))
        else:
            yield from _row(line, names, cells)


def _are_rows(lines: Sequence[str], columns: int) -> bool:
    """Return whether lines that a quote joined are full rows, as in a TSV without quoting."""
    is_full = (line.count("\t") == columns - 1 and line[0] != "\t" for line in lines)
    return len(lines) > 1 and columns > 1 and all(is_full)


def read_workbook(source: Source, columns: Columns) -> Numbered:
    """Yield the rows of the first visible sheet that has a known header."""
    import openpyxl

    path = source.path
    try:
        content = source.archive()
        with warnings.catch_warnings(action="ignore"):  # about styles that it can't keep
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheets = [_sheet(s, columns) for s in book.worksheets if s.sheet_state == "visible"]
        title, names, rows = max(sheets, key=lambda sheet: bool(columns.count(sheet[1])))
        names = _named(names, columns, path)
        if sum(bool(columns.count(sheet[1])) for sheet in sheets) > 1:
            logger.warning("Of the sheets in %s, only %r is read.", path, title)
        for line, cells in rows:
            yield from _row(line, names, cells)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise InputError(
            f"Can't read {path} as an Excel workbook ({first_line(error)}). Save it as CSV."
        ) from None


def _sheet(sheet: Any, columns: Columns) -> tuple[str, list[str], Iterator[tuple[int, list[str]]]]:
    sheet.reset_dimensions()  # some programs record the wrong ones
    rows = enumerate(([_shown(cell) for cell in row] for row in sheet.iter_rows()), 1)
    head = list(islice(rows, HEADER_WITHIN))
    line, names = max(head, key=lambda row: columns.count(row[1]), default=(0, []))
    return sheet.title, names, chain(head[line:], rows)


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format)  # as for 007
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    text = "" if value is None else str(value)
    return re.sub("(_x000D_|\r)\n?", "\n", text)


def _header(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    """Return the first row's cells, and how many lines they take: a name may be wrapped."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    cells = next(reader, [])
    return cells, reader.line_num


def _named(names: Sequence[str], columns: Columns, path: Path) -> list[str]:
    """Check a header, and number its repeated names. A repeat of a known column is an error."""
    if not columns.count(names):
        raise InputError(
            f"{path} has no header that is known here. Name its columns "
            f"{', '.join(columns.wanted)}, or map yours with --column."
        )
    plain = list(map(normal, names))
    if twice := [name for name in plain if columns.count([name]) and plain.count(name) > 1]:
        raise InputError(f"{path} has two columns named `{twice[0]}`. Rename one.")
    found: list[str] = []
    for name in map(str.strip, names):
        numbered = chain([name], (f"{name} ({number})" for number in count(2)))
        found.append(name and next(each for each in numbered if each not in found))
    return found


def _row(line: int, names: Sequence[str], cells: Sequence[str]) -> Numbered:
    if any(cell.strip() for cell in cells[len(names) :]):
        yield line, InputError("This row has more cells than the header. Quote its text.")
    elif any(cell.strip() for cell in cells):
        pairs = zip(names, cells, strict=False)
        yield line, {name: cell for name, cell in pairs if name}
