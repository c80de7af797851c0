"""Write tables that a spreadsheet opens as they are."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from groundling.files.saving import text_output


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with csv_table(path) as add:
        for row in rows:
            add(row)


@contextmanager
def csv_table(path: Path) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that takes rows. They wait on disk, since the last may add a column."""
    names: dict[str, None] = {}

    def add(row: Mapping[str, Any]) -> None:
        names.update(dict.fromkeys(row))
        print(json.dumps(row), file=waiting)

    with TemporaryFile("w+", dir=path.parent) as waiting:
        yield add
        waiting.seek(0)
        with text_output(path) as file:
            # Excel needs the byte-order mark.
            text = io.TextIOWrapper(file, "utf-8-sig", "replace", newline="")
            writer = csv.writer(text)
            writer.writerow(map(_escape_formula, names))
            writer.writerows([_cell(row.get(n)) for n in names] for row in map(json.loads, waiting))
            text.detach()


def _cell(value: Any) -> Any:
    is_nested = isinstance(value, list | dict)
    return _escape_formula(json.dumps(value, ensure_ascii=False) if is_nested else value)


def as_written(cell: Any) -> Any:
    """Remove the quote that `write_csv` puts before a cell that looks like a formula."""
    marked = isinstance(cell, str) and cell.startswith("'") and _escape_formula(cell[1:]) == cell
    return cell[1:] if marked else cell


def _escape_formula(cell: Any) -> Any:
    """Put a quote before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
