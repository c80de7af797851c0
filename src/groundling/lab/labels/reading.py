"""Read filled-in sheets: what the labellers agree on, and how often they do."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby
from pathlib import Path
from statistics import fmean

from groundling.errors import InputError
from groundling.files.records import read_records
from groundling.files.rows import BadRows, Complain, text_field
from groundling.files.sheets import as_written
from groundling.json_values import Row
from groundling.lab.benches.items import Span, overlaps
from groundling.lab.benches.marks import RIGHT, UNVERIFIABLE, WRONG, Marks, label_name, read_marks
from groundling.lab.labels.sheet import CUT, SENTENCES, RowId, fingerprint
from groundling.lab.stats import agreement
from groundling.text.sentences import sentence_spans

_CASE_COLUMNS = ("model", "system", "prompt", "context", "answer")
DISPUTED = "disputed"


@dataclass(frozen=True)
class Labels:
    marks: dict[RowId, dict[str, Marks]]  # by labeller; spans index the whole answer
    cells: dict[RowId, Row]
    blank: int
    bad: int

    def agreed(self, row_id: RowId) -> str:
        """Return the label that all of a row's labellers gave, or `disputed`."""
        said = {label_name(marks.wrong) for marks in self.marks[row_id].values()}
        return said.pop() if len(said) == 1 else DISPUTED

    def summary(self) -> Row:
        counts = Counter(map(self.agreed, self.marks))
        shared = [list(each.values()) for each in self.marks.values() if len(each) > 1]
        share, alpha = (
            agreement([[m.wrong for m in each] for each in shared]) if shared else (None, None)
        )
        pairs = [pair for each in shared for pair in combinations(each, 2)]
        overlap = [_dice(a.errors, b.errors) for a, b in pairs if a.errors and b.errors]
        return {
            "labels": {name: counts[name] for name in (RIGHT, WRONG, UNVERIFIABLE, DISPUTED)},
            "raters": len({rater for each in self.marks.values() for rater in each}),
            "agreement": {
                "rows": len(shared),
                "share": share,
                "alpha": alpha,
                "spans": fmean(overlap) if overlap else None,
            },
            "unrated": self.blank,
            "bad_rows": self.bad,
        }


def read_labels(
    sheets: Sequence[Path], complain: Complain, resolve: Callable[[str], RowId | None] = RowId.parse
) -> Labels:
    """Read the sheets. Each is one labeller's, unless it has a `rater` column.

    A row for whose id `resolve` gives None is skipped.
    """
    marks, cells = defaultdict[RowId, dict[str, Marks]](dict), {}
    bad, blank = BadRows(), 0
    for sheet in sheets:
        for record in read_records(sheet, ("id", "label", "spans", "answer", "rater")):
            with bad.noting(sheet, record):
                row = {name: as_written(cell) for name, cell in record.valid_fields().items()}
                row_id = resolve(text_field(row, "id", required=True))
                if row_id is None:
                    continue
                rater = text_field(row, "rater") or str(sheet.resolve())
                if (found := _marks(row_id, row)) is None:
                    blank += 1
                elif rater in marks[row_id]:
                    raise InputError("The same labeller has labelled this already.")
                else:
                    marks[row_id][rater], cells[row_id] = found, row
    empty = "Nothing is labelled. Write right, wrong or unverifiable in the column `label`."
    bad.report(marks, complain, empty)
    return Labels(dict(marks), cells, blank, len(bad))


def _marks(row_id: RowId, row: Row) -> Marks | None:
    start, end = _span(row_id, answer := str(row.get("answer") or ""))
    found = read_marks(row if answer else row | {"spans": None}, answer[start:end])
    return found and found.shifted(start)


def _span(row_id: RowId, answer: str) -> Span:
    """Return the part of the answer that the row is about."""
    if row_id.kind != SENTENCES:
        return 0, len(answer)
    lead = len(answer) - len(answer.lstrip())
    return lead + row_id.place[0], lead + row_id.place[1]


def _dice(first: Sequence[Span], second: Sequence[Span]) -> float:
    one, other = ({i for span in spans for i in range(*span)} for spans in (first, second))
    return 2 * len(one & other) / (len(one) + len(other))


def labelled_answers(labels: Labels, complain: Complain) -> Iterator[Row]:
    """Yield each answer with its agreed label and spans, as `bench` reads them."""
    for ids in rows_by_answer(labels):
        try:
            case = sheet_case(labels, ids)
        except InputError as error:
            complain(f"{error} It is left out.")
        else:
            yield {
                "id": ids[0].number,
                **case,
                **answer_label(labels, ids, str(case.get("answer", ""))),
            }


def rows_by_answer(labels: Labels) -> Iterator[list[RowId]]:
    grouped = groupby(sorted(labels.marks), lambda row_id: (row_id.kind, row_id.number))
    return (list(ids) for _, ids in grouped)


def sheet_case(labels: Labels, ids: list[RowId]) -> Row:
    """Return an answer with its prompt and context, if the sheet holds them unchanged."""
    cells = labels.cells[ids[0]]
    case = {name: cells[name] for name in _CASE_COLUMNS if cells.get(name)}
    answer = str(case.get("answer", ""))
    if not ids[0].matches(fingerprint(answer)):  # some programs take accents apart
        answer = case["answer"] = unicodedata.normalize("NFC", answer)
    if "prompt" not in case or any(str(cell).endswith(CUT) for cell in case.values()):
        raise InputError(f"The sheet doesn't hold the whole prompt and answer of {ids[0]}.")
    if not all(row_id.matches(fingerprint(answer)) for row_id in ids):
        raise InputError(f"The answer of {ids[0]} has changed since the export.")
    return case


def answer_label(labels: Labels, ids: list[RowId], answer: str) -> Row:
    """Return an answer's label and spans. It is wrong if any part is, and right if all are."""
    errors, settled, unsure, wrong = set[Span](), [], list[Span](), False
    for row_id in ids:
        agreed = labels.agreed(row_id)
        unsure += (own := [span for each in labels.marks[row_id].values() for span in each.unknown])
        if agreed in (RIGHT, WRONG) or (agreed == UNVERIFIABLE and own):
            settled.append(span := _span(row_id, answer))
        if agreed == WRONG:
            marked = [error for each in labels.marks[row_id].values() for error in each.errors]
            errors.update(marked)
            if not marked and row_id.kind == SENTENCES:
                errors.add(span)
            wrong = True
    unknown = [s for s in sentence_spans(answer) if not any(overlaps(s, each) for each in settled)]
    unknown += sorted({each for each in unsure if not any(overlaps(each, e) for e in errors)})
    spans: list[Row] = [{"start": start, "end": end} for start, end in sorted(errors)]
    spans += [{"start": start, "end": end, "label": UNVERIFIABLE} for start, end in unknown]
    if wrong:
        return {"label": WRONG, "spans": spans}
    return {"label": UNVERIFIABLE if unknown else RIGHT, "spans": spans}
