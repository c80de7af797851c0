"""Write tables that a spreadsheet opens as they are."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from groundling.runs import atomic_write


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _inert(cell) for name, cell in row.items()} for row in rows)
    with atomic_write(path) as file:
        file.write(text.getvalue().encode("utf-8-sig", "replace"))  # Excel needs the mark


def as_written(cell: Any) -> Any:
    """A cell without the mark that `write_csv` put before it."""
    marked = isinstance(cell, str) and cell.startswith("'") and _inert(cell[1:]) == cell
    return cell[1:] if marked else cell


def _inert(cell: Any) -> Any:
    """Text that opens like a formula would be run as one."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
