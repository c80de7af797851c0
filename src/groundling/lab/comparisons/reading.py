"""Read the answers of `check`'s results or of a server's log, and tell if they are comparable."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from groundling.answer import VERIFIER, Answer
from groundling.errors import InputError
from groundling.files.cases import Case, question_of
from groundling.files.exchanges import NOT_SAMPLED
from groundling.files.records import Record
from groundling.json_values import Row, row
from groundling.lab.labels.scored import scored_rows

PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_TIMES = "time", "timestamp", "date"
_QUOTED = 200  # characters


@dataclass(frozen=True, slots=True)
class Compared:
    """What is kept of an answer. One that wasn't checked has no risk."""

    id: object
    question: str
    risk: float | None
    flagged: bool
    quote: str  # its riskiest sentence
    group: str | None  # its value in the column that parts the file
    scoring: str | None  # in JSON; earlier releases didn't record it
    calibration: str | None
    is_verified: bool


def read_compared(path: Path, by: str | None) -> Iterator[Compared]:
    """A conversation that a server left out of its sample tells nothing, and is left out here."""
    for record, answer in scored_rows(path):
        fields = record.fields
        if fields.get("reason") == NOT_SAMPLED:
            continue
        question, scoring = _question(record, answer), fields.get("scoring")
        about = by and _value(fields, by), scoring and json.dumps(scoring, sort_keys=True)
        if not answer or answer.unchecked:
            yield Compared(fields.get("id"), question, None, False, "", *about, None, False)
            continue
        riskiest = max(answer.sentences, key=lambda each: each.risk, default=answer)
        is_flagged = answer.flagged or any(each.outcome == "withheld" for each in answer.actions)
        result = answer.risk, is_flagged, riskiest.text[:_QUOTED]
        yield Compared(
            answer.id, question, *result, *about, answer.calibration, VERIFIER in answer.signals
        )


def _question(record: Record, answer: Answer | None) -> str:
    if not (record.exchange and answer):
        return str(record.fields.get("question") or "")
    return question_of(Case(record.exchange["prompt"], "", record.exchange["context"]), answer)


def _value(fields: Row, column: str) -> str | None:
    """Look in the user's own columns first, and then in the request's metadata."""
    own = row(fields.get("extra"))
    known = fields | {"model": fields.get("writer") or fields.get("model")} | own
    known = row(known.get("metadata")) | known
    value: object = known.get(column)
    if value is None and "." in column:
        value = known
        for key in column.split("."):
            value = row(value).get(key)
    if value is None and column in PERIODS:
        with suppress(ValueError):
            when = next((known[name] for name in _TIMES if known.get(name)), "")
            return datetime.fromisoformat(str(when)).strftime(PERIODS[column])
    return None if value in (None, "") else value if isinstance(value, str) else json.dumps(value)


def require_comparable(first: Sequence[Compared], second: Sequence[Compared]) -> None:
    from groundling.support.calibration import verifier_of  # it imports torch

    checked = [each for each in (*first, *second) if each.risk is not None]
    scorings = [
        json.loads(each) for each in sorted({each.scoring or "" for each in checked}) if each
    ]
    names = {each.calibration for each in checked if each.is_verified}
    if len(found := {each.get("verifier") or "none" for each in scorings}) > 1:
        raise _unlike("different verifiers", found)
    if len(found := {verifier_of(str(name)) or name for name in names}) > 1:
        raise _unlike("different verifiers", found)
    if len(found := {each.get("threshold") for each in scorings}) > 1:
        raise _unlike("different thresholds", {"the default" if t is None else t for t in found})
    if len(names) > 1 or len({each.get("calibration") for each in scorings}) > 1:
        raise _unlike("different calibrations of the verifier", names)
    ours, theirs = (
        {each.calibration for each in side if each.calibration and not each.is_verified}
        for side in (first, second)
    )
    if ours and theirs and ours.isdisjoint(theirs):
        raise _unlike("different probes", ours | theirs)


def _unlike(what: str, names: set[Any]) -> InputError:
    return InputError(
        f"These answers were scored with {what} ({'; '.join(sorted(map(str, names)))}), so their "
        "flags can't be compared. Score both with the same `groundling check --rescore`."
    )
