"""Read a file that `check` wrote, and sample it across the range of risk."""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from groundling.answer import DIGITS, NO_CLAIM, STATES, VERIFIER, Answer, Sentence
from groundling.errors import InputError
from groundling.files.cases import COLUMNS, Case, read_case
from groundling.files.records import Record, read_records, requests_beside
from groundling.files.runs import digest
from groundling.files.sources import suffix_of
from groundling.json_values import Row
from groundling.lab.labels.sheet import (
    ANSWERS,
    NO_BAND,
    RowId,
    fingerprint,
    is_row_id,
    sheet_row,
    without_empty_columns,
)

logger = logging.getLogger(__name__)

SAMPLE = 200
MIN_RISK = 10**-DIGITS / 2  # stands for a risk that was rounded to 0
_FIFTHS = (0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True)
class ScoredAnswer:
    """What is kept in memory of a scored answer."""

    id: str | int | None
    risk: float
    flagged: bool
    sentences: list[float]  # their risks; 0 only where nothing is claimed
    fingerprint: str  # of the text
    calibration: str
    model: str | None  # whose states were read
    verified: bool  # whether the verifier scored it
    untested: frozenset[str]  # languages of it that the probe wasn't shown to work in

    @classmethod
    def of(cls, answer: Answer) -> "ScoredAnswer":
        return cls(
            answer.id,
            answer.risk,
            answer.flagged,
            list(map(_sentence_risk, answer.sentences)),
            fingerprint(answer.text),
            answer.calibration,
            answer.model if STATES in answer.signals else None,
            VERIFIER in answer.signals,
            frozenset(each.untested.language for each in answer.sentences if each.untested),
        )


@dataclass
class ScoredLog:
    """The answers that can be labelled. An unchecked one can't: its risk of 1 is no score."""

    answers: dict[int, ScoredAnswer] = field(default_factory=dict)  # by row number, from 1
    unchecked: list[str | int | None] = field(default_factory=list)  # the ids of those left out

    def add(self, number: int, answer: Answer) -> None:
        if answer.unchecked:
            self.unchecked.append(answer.id)
        elif answer.sentences:
            self.answers[number] = ScoredAnswer.of(answer)


def _sentence_risk(sentence: Sentence) -> float:
    if sentence.support and sentence.support.verdict == NO_CLAIM:
        return 0.0
    return max((sentence.untested or sentence).risk, MIN_RISK)


def is_scored_file(path: Path) -> bool:
    """Return whether the file's first row is a result of `check`."""
    if not path.is_file() or suffix_of(path) in (".csv", ".tsv"):
        return False
    try:
        names = next((set(record.fields) for record in read_records(path, ["risk"])), set())
    except InputError:
        return False
    return {"risk", "sentences"} <= names or (
        "error" in names and bool(names & {"line", "scoring"})
    )


def scored_answers(path: Path) -> Iterator[Answer | None]:
    """Yield each row's answer, or None where `check` couldn't score it."""
    return (answer for _, answer in scored_rows(path))


def scored_rows(path: Path) -> Iterator[tuple[Record, Answer | None]]:
    if suffix_of(path) in (".csv", ".parquet"):
        raise InputError("This needs JSON Lines. Run `check` with --out scored.jsonl.")
    for record in read_records(path, ["risk"]):
        try:
            row = record.valid_fields()
            answer = None if "error" in row else Answer.from_dict(row)
            if answer and not _is_valid(answer):
                raise ValueError
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{path}, line {record.line}, isn't a result of `check`. "
                "Give the file that `groundling check --out` wrote."
            ) from None
        yield record, answer


def _is_valid(answer: Answer) -> bool:
    risks = [answer.risk, *(each.risk for each in answer.sentences + answer.tokens)]
    risks += [each.untested.risk for each in answer.sentences if each.untested]
    texts = answer.text, answer.calibration
    are_risks = all(type(risk) in (int, float) and 0 <= risk <= 1 for risk in risks)
    return are_risks and all(isinstance(text, str) for text in texts)


def read_scored(path: Path) -> ScoredLog:
    """Read a file that `check` wrote, and refuse one with no answer that can be labelled."""
    log = ScoredLog()
    for number, answer in enumerate(scored_answers(path), 1):
        if answer:
            log.add(number, answer)
    if log.unchecked and not log.answers:
        raise InputError(
            f"Every answer in {path} is unchecked, so it has no scores to label. "
            "Each sentence's `unchecked` gives the reason. Mend that, and run `check` again."
        )
    if not log.answers:
        raise InputError(f"{path} holds no scored answer. Run `groundling check --out` first.")
    if log.unchecked:
        logger.info("Unchecked answers are left out: %d.", len(log.unchecked))
    return log


def row_ids(log: dict[int, ScoredAnswer]) -> dict[int, RowId]:
    """Return each answer's row id, which names its band of risk.

    Bands are cut at fifths of the scale, and at fifths of the log, which may crowd at one end.
    """
    risks = [each.risk for each in log.values()]
    edges = sorted({*_FIFTHS, *np.quantile(risks, _FIFTHS).tolist()})
    bands = np.searchsorted(edges, risks).tolist()
    names = [int(digest([edges, band])[:5], 16) for band in range(len(edges) + 1)]
    sizes = np.bincount(bands).tolist()
    return {
        number: RowId.create(ANSWERS, number, (names[band], sizes[band]), each.fingerprint)
        for (number, each), band in zip(log.items(), bands, strict=True)
    }


def draw_sample(log: dict[int, ScoredAnswer], size: int = SAMPLE, seed: int = 0) -> list[RowId]:
    """Draw equally from each band, as far as it has answers, and shuffle the result."""
    rng, bands = random.Random(seed), defaultdict(list)
    for row_id in row_ids(log).values():
        bands[row_id.place].append(row_id)
    samples = (rng.sample(band, min(size, len(band))) for band in bands.values())
    chosen = list(islice(filter(None, chain(*zip_longest(*samples))), size))
    rng.shuffle(chosen)
    return chosen


def draw_answers(scored: Path, source: Path | None, size: int, seed: int) -> list[Row]:
    """Return a sheet's rows for a sample of the scored file. `source` is what `check` read."""
    chosen = draw_sample(read_scored(scored).answers, size, seed)
    wanted = {row_id.number for row_id in chosen}
    rows = enumerate(scored_answers(scored), 1)
    cases = {n: Case("", answer.text, id=answer.id) for n, answer in rows if answer and n in wanted}
    if source:
        cases = _with_prompts(cases, source)
    return without_empty_columns([sheet_row(each, cases[each.number]) for each in chosen])


def _with_prompts(answers: dict[int, Case], source: Path) -> dict[int, Case]:
    """Return the answers with their prompts and contexts, from the file that `check` read."""
    cases = {
        number: read_case(record)
        for number, record in enumerate(read_records(source, COLUMNS, requests_beside(source)), 1)
        if number in answers
    }
    for number, answer in answers.items():
        if number not in cases or answer.text not in str(cases[number].text):
            raise InputError(
                f"Row {number} of {source} isn't the answer that was scored. "
                "Give --log the file that `check` read, unchanged."
            )
    return {number: replace(case, text=answers[number].text) for number, case in cases.items()}


def id_resolver(log: ScoredLog, scored: Path) -> Callable[[str], RowId | None]:
    """Return a function that finds the row for a label's id: a sheet's, or the log's own.

    Labels with the log's own ids count as a random sample within each band. The id of an
    unchecked answer gives None.
    """
    own = defaultdict[str, list[RowId | None]](list)
    for number, row_id in row_ids(log.answers).items():
        own[str(log.answers[number].id)].append(row_id)
    for unchecked in log.unchecked:
        own[str(unchecked)].append(None)

    def resolve(name: str) -> RowId | None:
        if not is_row_id(name):
            if len(found := own.get(name, [])) != 1:
                raise InputError(f"{len(found)} scored rows of {scored} have the id `{name}`.")
            return found[0]
        if (row_id := RowId.parse(name)).place == NO_BAND:
            return None
        answer = log.answers.get(row_id.number)
        if not (row_id.kind == ANSWERS and answer and row_id.matches(answer.fingerprint)):
            raise InputError(f"`{name}` wasn't drawn from {scored}. Give the file that it was.")
        return row_id

    return resolve
