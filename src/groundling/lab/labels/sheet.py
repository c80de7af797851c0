"""The sheet on which people label answers, or their sentences.

All that is needed to read it back is in the sheet, so there is no key file to lose.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, Self

from groundling.errors import InputError, too_new
from groundling.files.cases import Case
from groundling.files.runs import digest
from groundling.json_values import Row

ANSWERS, SENTENCES = "a1", "s1"  # the two kinds, each in version 1
NO_BAND = 0, 0  # the place of an unchecked answer, whose label is kept and not used
QUESTION = (
    "Under label, write right, wrong or unverifiable. "
    "Under spans you may copy the wrong words, one error a line."
)
CUT = " [cut to fit the cell]"
_LONGEST_CELL = 32_000  # characters; Excel holds few more
_ID = re.compile(r"([as]\d+)-(\d+)-(\d+)-(\d+)-([0-9a-f]{6})")


@dataclass(frozen=True, order=True)
class RowId:
    """The id of a sheet's row: what the row is about, and a checksum of its answer."""

    kind: str
    number: int  # of the row in the scored file, or of the passage; from 1
    # For an answer: its band of risk, hashed so that labellers can't see it, and the band's size.
    # For a sentence: its start and end in the trimmed passage.
    place: tuple[int, int]
    checksum: str

    @classmethod
    def create(cls, kind: str, number: int, place: tuple[int, int], fingerprint: str) -> Self:
        return cls(kind, number, place, digest([kind, number, place, fingerprint])[:6])

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _ID.fullmatch(text)):
            raise InputError(f"`{text}` is no id from `groundling label export`. Restore it.")
        if found[1] not in (ANSWERS, SENTENCES):
            raise too_new("This sheet")
        return cls(found[1], int(found[2]), (int(found[3]), int(found[4])), found[5])

    def matches(self, fingerprint: str) -> bool:
        """Return whether the id was made for the answer with this fingerprint."""
        return self == self.create(self.kind, self.number, self.place, fingerprint)

    def __str__(self) -> str:
        return "-".join(map(str, [self.kind, self.number, *self.place, self.checksum]))


def is_row_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def fingerprint(answer: str) -> str:
    """Hash an answer's words alone, since spreadsheets change quotes and white space."""
    return digest(re.findall(r"\w+", answer))[:12]


def sheet_row(row_id: RowId, case: Case, sentence: str | None = None) -> Row:
    documents = [case.context] if isinstance(case.context, str) else list(case.context or ())
    cells = {
        "log_id": None if case.id is None else str(case.id),
        "model": case.writer,
        "system": case.system,
        "prompt": case.prompt,
        "context": documents[0] if len(documents) == 1 else documents,
        "answer": case.text,
        "sentence": sentence,
    }
    filled = {name: _cell(value) for name, value in cells.items()}
    return {"id": str(row_id), **filled, "label": "", "spans": "", "question": QUESTION}


def without_empty_columns(rows: list[Row]) -> list[Row]:
    kept = [name for name in rows[0] if name in ("label", "spans") or any(r[name] for r in rows)]
    return [{name: row[name] for name in kept} for row in rows]


def _cell(value: Any) -> str:
    if not value:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + CUT
