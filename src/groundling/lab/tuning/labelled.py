"""Turn the user's labels, by answer or by sentence, into trials."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from groundling.answer import VERDICTS
from groundling.errors import InputError
from groundling.files.cases import COLUMNS, read_case
from groundling.files.records import records_of
from groundling.files.rows import Complain
from groundling.lab.benches.items import overlaps
from groundling.lab.benches.marks import Marks, read_marks
from groundling.lab.labels.reading import answer_label, read_labels, rows_by_answer, sheet_case
from groundling.lab.labels.scored import id_resolver, read_scored
from groundling.lab.labels.sheet import RowId, fingerprint
from groundling.lab.stats import FEWEST_OF_A_CLASS
from groundling.lab.tuning.example import RIGHT, WRONG, ClaimExample, claims_of, is_foreign
from groundling.lab.tuning.logs import Log, Logged
from groundling.lab.tuning.trials import LABELLED, Trial
from groundling.support.evidence import sources_of
from groundling.support.inlined import Instructs

UNTOLD = frozenset(VERDICTS)  # for a sentence of a wrong answer whose error isn't marked


def labelled_trials(
    sheets: Sequence[Path],
    scored: Path | None,
    logs: Sequence[Log],
    instructs: Instructs,
    complain: Complain,
) -> list[Trial]:
    """Return a trial for each sentence if every error is marked, and else one for each answer."""
    resolve = id_resolver(read_scored(scored), scored) if scored else RowId.parse
    labels, answers = read_labels(sheets, complain, resolve), []
    for ids in rows_by_answer(labels):
        if not (logged := _in_logs(ids[0], logs)):
            try:
                (record,) = records_of([sheet_case(labels, ids)], COLUMNS)
            except InputError as error:
                raise InputError(
                    f"{error} Give `tune` the log that these labels are for."
                ) from None
            logged = Logged.of(read_case(record), instructs)
        marks = read_marks(answer_label(labels, ids, logged.text), logged.text)
        if marks and logged.conversation.is_grounded and (found := [*_examples(logged, marks)]):
            answers.append(Trial(found, bool(marks.wrong)))
    sentences = [each for answer in answers for each in answer.examples]
    is_marked = all(each.allowed != UNTOLD for each in sentences)
    trials = list(map(Trial.of, sentences)) if is_marked else answers
    wrong = sum(each.is_wrong for each in trials)
    if min(wrong, len(trials) - wrong) < FEWEST_OF_A_CLASS:
        raise InputError(
            f"Too few labels on answers with evidence: {len(trials) - wrong} right and {wrong} "
            f"wrong, where at least {FEWEST_OF_A_CLASS} of each are needed. Label more."
        )
    return trials


def _in_logs(row_id: RowId, logs: Sequence[Log]) -> Logged | None:
    found = (log.get(row_id.number) for log in logs)
    return next((each for each in found if each and row_id.matches(fingerprint(each.text))), None)


def _examples(logged: Logged, marks: Marks) -> Iterator[ClaimExample]:
    conversation, text = logged.conversation, logged.text
    sources, foreign = tuple(sources_of(conversation)), is_foreign(conversation, text)
    claims = [each for each in claims_of(conversation, text) if any(map(str.isalnum, each[1].text))]
    for (start, end), claim, is_value in claims:
        errors = [each for each in marks.errors if overlaps(each, (start, end))]
        example = ClaimExample(
            sources, claim._replace(is_foreign=foreign), RIGHT, (), (), logged.group, LABELLED
        )
        if errors:
            is_whole = is_value or errors[0][0] <= start < end <= errors[0][1]
            blamed = [] if is_whole else [(a - start, b - start) for a, b in errors]
            yield replace(example, allowed=WRONG, blamed=blamed)
        elif marks.wrong and not marks.errors:
            yield replace(example, allowed=UNTOLD if len(claims) > 1 else WRONG)
        elif marks.wrong is False or not any(overlaps(s, (start, end)) for s in marks.unknown):
            yield example
