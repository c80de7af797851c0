"""Lists and objects that a table holds as text: as JSON, or as Python or NumPy prints them."""

import ast
import io
import json
import tokenize
import warnings
from contextlib import suppress
from typing import Any

_UNREADABLE = ValueError, SyntaxError, TypeError, RecursionError, MemoryError, tokenize.TokenError


def parsed(cell: Any) -> Any:
    """Return the list or object that a cell spells, or else the cell itself."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        for parse in json.loads, _literal:
            with suppress(*_UNREADABLE):
                if isinstance(value := parse(cell.strip()), list | dict):
                    return value
    return cell


def _literal(text: str) -> Any:
    """Parse a Python literal, adding the commas that NumPy leaves out between items."""
    parts, has_ended = list[str](), False
    for kind, part, *_ in tokenize.generate_tokens(io.StringIO(text).readline):
        if part.strip():
            opens = kind == tokenize.STRING or part == "{"
            parts.append(f",{part}" if opens and has_ended else part)
            has_ended = kind == tokenize.STRING or part == "}"
    with warnings.catch_warnings(action="ignore"):  # about escapes that it doesn't know
        return json.loads(json.dumps(ast.literal_eval(" ".join(parts)), allow_nan=False))


def is_filled(cell: Any) -> bool:
    return cell.strip() not in ("", "[]") if isinstance(cell, str) else cell not in (None, [], {})
