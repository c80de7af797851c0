"""A user's own labelled answers: `check`'s columns, with `label` and optionally `spans`."""

from dataclasses import replace
from pathlib import Path

from groundling.conversation import valid_text
from groundling.errors import InputError
from groundling.files.cases import COLUMNS, Case, read_case
from groundling.files.records import Record, read_records
from groundling.files.rows import BadRows
from groundling.files.runs import digest
from groundling.lab.benches.items import Item, marked, whole
from groundling.lab.benches.marks import Marks, read_marks
from groundling.lab.benches.sets.selection import Selection
from groundling.text.reasoning import without_reasoning


def labelled_file(
    path: Path, selection: Selection, writer: str | None
) -> tuple[list[Item], list[str]]:
    """Return the file's items, and a message for each row that can't be read."""
    rows, bad = [], BadRows()
    for record in read_records(path, (*COLUMNS, "label", "spans")):
        with bad.noting(path, record):
            rows.append(_row(record, writer))
    has_spans = any(marks.errors for _, marks, _ in rows)
    items = []
    for case, marks, key in rows:
        pieces = [] if marks.wrong is None else [whole(case.text, marks.wrong)]
        located = marks.errors if marks.wrong else marks.wrong is False or marks.unknown
        if has_spans and located:
            pieces += marked(case.text, marks.errors, marks.unknown)
        if selection.includes(key):
            items.append(Item(case, pieces, key, key))
    return selection.shuffled(items, lambda item: item.source), bad


def _row(record: Record, writer: str | None) -> tuple[Case, Marks, str]:
    case = read_case(record, writer)
    text = without_reasoning(valid_text(case.text, "The answer"))
    if not text.strip():
        raise InputError("The answer is empty, so there is nothing to score.")
    if (marks := read_marks(record.fields, case.text)) is None:
        raise InputError("This row has no `label`. Write right, wrong or unverifiable.")
    key = digest([case.conversation().for_completion()])[:16]
    name = f"line {record.line}" if case.id is None else case.id
    return replace(case, text=text, id=name), marks.shifted(-case.text.rfind(text)), key
