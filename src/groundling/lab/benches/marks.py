"""Read a label, and the spans that go with it, as people write them."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from groundling.errors import InputError
from groundling.files.rows import keyword, text_field
from groundling.lab.benches.items import Span

RIGHT, WRONG, UNVERIFIABLE = "right", "wrong", "unverifiable"
# Yes, no, true and false aren't here: sets use them both ways round.
_LABELS = {
    **dict.fromkeys([RIGHT, "correct", "faithful", "supported", "0", "0.0"], False),
    **dict.fromkeys([WRONG, "incorrect", "hallucinated", "unsupported", "1", "1.0"], True),
    UNVERIFIABLE: None,
}


@dataclass(frozen=True)
class Marks:
    wrong: bool | None  # None if it can't be verified
    errors: Sequence[Span] = ()
    unknown: Sequence[Span] = ()  # parts that can't be verified

    def shifted(self, by: int) -> "Marks":
        errors, unknown = (
            [(start + by, end + by) for start, end in spans]
            for spans in (self.errors, self.unknown)
        )
        return Marks(self.wrong, errors, unknown)


def label_name(wrong: bool | None) -> str:
    return UNVERIFIABLE if wrong is None else WRONG if wrong else RIGHT


def read_marks(row: Mapping[str, Any], text: str) -> Marks | None:
    """Parse a row's `label` and its `spans` of `text`. Return None if it has no label."""
    if not (label := text_field(row, "label")):
        return None
    errors: list[Span] = []
    unknown: list[Span] = []
    for entry in _entries(row.get("spans")):
        unverifiable = isinstance(entry, dict) and entry.get("label") == UNVERIFIABLE
        (unknown if unverifiable else errors).append(_span(entry, text))
    if (wrong := _wrong(label)) is False and errors:
        raise InputError("The label is right, but `spans` marks an error. Change one of them.")
    return (
        Marks(wrong, errors, unknown) if wrong or not errors else Marks(None, [], errors + unknown)
    )


def _wrong(label: str) -> bool | None:
    if (word := keyword(label)) not in _LABELS:
        raise InputError(
            f"Unknown label {label!r}. Write {RIGHT} or 0, {WRONG} or 1, or {UNVERIFIABLE}."
        )
    return _LABELS[word]


def _entries(cell: Any) -> list[Any]:
    """Parse a `spans` cell: a list, a list as JSON, or quotations on separate lines."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, list):
        return [cell] if list(map(type, cell)) == [int, int] else cell
    if isinstance(cell, dict):
        return [cell]
    return [line for line in str("" if cell is None else cell).splitlines() if line.strip()]


def _span(entry: Any, text: str) -> Span:
    if isinstance(entry, str):
        for quote in entry, entry.strip().strip("\"'“”"):
            words = r"\s+".join(map(re.escape, quote.split()))
            if words and (found := re.search(words, text)):
                return found.span()
        raise InputError(f"The span {entry[:60]!r} isn't in the answer. Copy it exactly.")
    ends = [entry.get("start"), entry.get("end")] if isinstance(entry, dict) else entry
    if not isinstance(ends, list) or list(map(type, ends)) != [int, int]:
        raise InputError(
            "A span is a quotation, [start, end], or an object with `start` and `end`."
        )
    if not 0 <= ends[0] < ends[1] <= len(text):
        raise InputError(
            f"The span {ends} is outside the answer, which has {len(text)} characters."
        )
    return ends[0], ends[1]
