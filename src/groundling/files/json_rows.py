"""Rows of JSON and JSON Lines, as people save them."""

import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from groundling.errors import InputError, first_line
from groundling.files.sources import LARGEST_FILE
from groundling.files.tables import Numbered

DEEPEST = 100  # levels of lists and objects in a row
TOO_DEEP = f"This row is nested more than {DEEPEST} deep."
# pandas writes NaN for an empty cell.
JSON = json.JSONDecoder(
    parse_constant=lambda _: None,
    parse_float=lambda text: value if math.isfinite(value := float(text)) else text,
)


def strip_fence(lines: Iterator[str]) -> Iterator[str]:
    """Blank out a Markdown fence around the lines, as in a file that was copied from a chat."""
    held = next(lines, "")
    if not held.startswith("```"):
        yield from chain([held], lines)
        return
    held = "\n"
    for line in lines:
        yield held
        held = line
    yield "" if held.strip() == "```" else held


def json_part(line: str) -> str:
    """Strip a line of JSON. A comment gives an empty string."""
    line = line.strip().removeprefix("\ufeff")
    return "" if line.startswith(("//", "#")) else line


def is_deep(row: dict[str, Any]) -> bool:
    level: list[Any] = [row]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [x for x in chain.from_iterable(inner) if isinstance(x, dict | list)]):
            return False
    return True


def json_lines(lines: Iterable[str]) -> Numbered:
    for number, line in enumerate(lines, 1):
        if line := json_part(line).removesuffix(","):
            try:
                yield number, JSON.decode(line)
            except RecursionError:
                yield number, InputError(TOO_DEEP)
            except ValueError as error:
                yield number, InputError(f"This row isn't valid JSON: {_fault(error)}.")


def _fault(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return first_line(error)
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :][:1]
    is_trailing = before.endswith(",") and after in ("}", "]")
    return f"a comma stands before the closing {after}" if is_trailing else error.msg


def json_document(lines: Iterable[str], path: Path) -> Numbered:
    """Yield the objects of an array, or objects that each span several lines."""
    kept = io.StringIO()
    for part in lines:
        if kept.write(f"{json_part(part)}\n") and kept.tell() > LARGEST_FILE:
            raise InputError(
                f"{path} is over the limit of {LARGEST_FILE // 2**20} MiB. Save it as JSON Lines."
            )
    text, between = kept.getvalue(), re.compile(r"[^\s,\[\]]")
    position, line = 0, 1
    while found := between.search(text, position):
        try:
            value, end = JSON.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            at = getattr(error, "lineno", line)
            raise InputError(f"{path}, line {at}, isn't valid JSON: {_fault(error)}.") from None
        yield line + text.count("\n", position, found.start()), value
        position, line = end, line + text.count("\n", position, end)
