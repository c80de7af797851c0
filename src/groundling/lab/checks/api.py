"""Score a file of logged answers, whatever its size."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain, islice, tee
from pathlib import Path
from typing import TYPE_CHECKING

from groundling import defaults
from groundling.answer import Answer, Sentence
from groundling.errors import InputError
from groundling.files.cases import COLUMNS, describe_fields, question_of, read_case
from groundling.files.columns import mapped_columns
from groundling.files.decoding import named_encoding
from groundling.files.outputs import files_behind, probe_files, require_writable
from groundling.files.records import Record, read_records, requests_beside
from groundling.files.runs import open_run_for
from groundling.files.sources import checksum, rereadable
from groundling.json_values import Row
from groundling.lab.arguments import (
    NO_MODEL,
    File,
    Loader,
    Model,
    Ray,
    listed,
    path_of,
    require_counts,
)
from groundling.lab.benches.detectors import parse_detectors
from groundling.lab.benches.detectors.outside import Given
from groundling.lab.checks.results import require_format, results_file
from groundling.lab.checks.review import review_page
from groundling.lab.results import logger
from groundling.views.progress import progress_display

if TYPE_CHECKING:
    from groundling.lab.checks.job import Failure

_WORST = 3  # flagged sentences that the summary quotes
_READ_AHEAD = 10_000  # bad rows that are held in memory before the models load
_SHAPES = 4  # kinds of row whose fields are announced
_OBSERVER = (
    "The scoring model isn't known to have written these answers, so the scores tell what it makes "
    "of them, not what their writer knew. If it did write them, say so with --writer."
)


@dataclass(frozen=True)
class CheckedRow:
    number: int  # from 1
    result: "Answer | Failure"
    level: float | None  # above which a sentence of the answer is flagged
    detectors: Row  # the other detectors' scores, by name
    _record: Record
    _about: Row  # what `compare` needs besides the result

    @property
    def name(self) -> str | int:
        return self.number if self.result.id is None else self.result.id

    @property
    def documents(self) -> Mapping[int, str]:
        """The documents of a scored row, by the numbers that its evidence uses."""
        if not isinstance(self.result, Answer):
            return {}
        return read_case(self._record).conversation().texts_behind(self.result)

    def to_dict(self) -> Row:
        """The row as `--json` prints it."""
        more = {"detectors": self.detectors, "extra": self._record.extra}
        return (
            self.result.to_dict()
            | self._about
            | {name: part for name, part in more.items() if part}
        )


@dataclass
class CheckSummary:
    scored: int = 0
    reused: int = 0  # of those, the results that a server's log had already
    flagged: int = 0
    observed: int = 0  # scored by a model that isn't known to have written them
    highest_risk: float = 0.0
    bad_input: int = 0  # rows that couldn't be scored, through a fault of their own
    failed: int = 0  # and for another reason
    detector_failures: int = 0
    doubtful: int = 0  # answers with a flagged sentence
    verdicts: Counter[str] = field(default_factory=Counter)  # of sentences
    worst: list[tuple[str | int, Sentence]] = field(default_factory=list)  # with their rows' ids
    unchecked: Counter[str] = field(default_factory=Counter)  # sentences, by reason
    verifier_failed: bool = False  # it was needed, and couldn't be loaded


def check(
    file: File,
    *,
    requests: File | None = None,
    model: "Model | None" = defaults.MODEL,
    probe: File | None = None,
    writer: str | None = None,
    limit: int | None = None,
    grounding: str = "auto",
    verifier: File | None = None,
    evidence: bool = False,
    threshold: float | None = None,
    rescore: bool = False,
    out: File | None = None,
    html: File | None = None,
    detectors: "Given | Sequence[Given]" = (),
    samples: int = defaults.SAMPLES,
    seed: int = 0,
    base_url: str | None = None,
    concurrency: int = defaults.CONCURRENCY,
    device: str = "auto",
    dtype: str = "auto",
    ray: Ray = None,
    on_row: Callable[[CheckedRow], object] | None = None,
    progress: bool = True,
) -> CheckSummary:
    """Score each row, write the results to `out` and `html`, and hand each to `on_row`.

    With `out`, a job that was interrupted resumes. `requests` is the input file of the OpenAI
    batch whose output is `file`. In a server's log, only what lacks a result is scored, unless
    `rescore` is set or the settings differ.
    """
    model = NO_MODEL if model is None else model
    file, out, html = Path(file), path_of(out), path_of(html)
    choices = parse_detectors(listed(detectors))
    asked = path_of(requests) or requests_beside(file)
    probes = probe_files(Loader(model, device, dtype).probe(probe))
    inputs = file, asked, *probes, *files_behind(model, verifier, *listed(detectors))
    require_writable(out, *inputs)
    require_format(out)
    require_writable(html, out, *inputs, flag="--html")
    require_counts(limit=limit, samples=samples, concurrency=concurrency)
    with ExitStack() as stack:
        path = stack.enter_context(rereadable(file)) if out or ray else file
        asked = asked and stack.enter_context(rereadable(asked))
        if asked and not requests:
            logger.info("The batch's requests are taken from %s.", asked)
        records = _announced(islice(read_records(path, COLUMNS, asked), limit))
        opening, has_case = _up_to_a_case(records)
        if not opening:
            raise InputError(f"{file} has no rows. Each needs a `prompt` and an `answer`.")
        from groundling.lab.checks.job import Checker, check_ahead, check_log

        if choices and model == NO_MODEL:
            raise InputError("The detectors need a model. Name one with --model.")
        loader, run = Loader(model, device, dtype).resuming(out).on(ray), None
        if has_case or choices or evidence or ray:
            setup = loader.monitor(probe, threshold, grounding, verifier)._setup
        else:  # there are only errors to report
            setup = Loader(NO_MODEL, device, dtype).monitor(None, threshold, "auto", "none")._setup
        is_ordinary = model in (defaults.MODEL, NO_MODEL) and not (probe or evidence)
        checker = Checker(setup, writer, evidence, rescore, is_ordinary)
        if out or ray:
            settings = checker.settings | {
                "input": checksum(path),
                "requests": asked and checksum(asked),
                "columns": mapped_columns(),
                "encoding": named_encoding.get(),
            }
            run = stack.enter_context(open_run_for(out, "check", settings))
        keep = stack.enter_context(results_file(out)) if out else None
        report = stack.enter_context(review_page(html)) if html else None
        update = stack.enter_context(progress_display(quiet=not progress))
        if run and loader.workers:
            rows = islice(read_records(path, COLUMNS, asked), limit)
            check_ahead(checker, rows, run, loader.workers, update)
        given, again = tee(chain(opening, records))
        checked = zip(check_log(checker, given, run), again, strict=True)
        results: Iterator[tuple[Answer | Failure, Record, Row]] = ((*c, {}) for c in checked)
        if choices:
            from groundling.lab.benches.cache import Cache
            from groundling.lab.benches.harness import DetectorOptions, Harness
            from groundling.lab.checks.detectors import DetectorPanel

            cache = Cache(run or stack.enter_context(open_run_for(None, "check", {})))
            options = DetectorOptions(loader.probe(probe), samples, seed, base_url, concurrency)
            harness = Harness(checker.setup.model, cache, options, update)
            results = DetectorPanel(harness, choices).judge(checked)
        summary = CheckSummary()
        for number, (result, record, others) in enumerate(results, 1):
            level, about = None, {}
            if isinstance(result, Answer):
                level = checker.level(record, result)
                about = _about(record, result, writer) | {"scoring": setup.scoring}
            _count(row := CheckedRow(number, result, level, others, record, about), summary)
            summary.reused += checker.logged(record) is not None
            if report:
                report.add(result, record, level)
            if on_row:
                on_row(row)
            if keep:
                keep(row.to_dict(), record)
            update("rows", number, None)
        summary.verifier_failed = bool(setup.verification and setup.verification.failures)
    return summary


def _about(record: Record, answer: Answer, writer: str | None) -> Row:
    case = read_case(record, writer)
    return {"writer": case.writer, "question": question_of(case, answer)}


def _up_to_a_case(records: Iterator[Record]) -> tuple[list[Record], bool]:
    """Read rows until one can be scored. Return them, and whether any row may need the models."""
    read = []
    for record in islice(records, _READ_AHEAD):
        read.append(record)
        with suppress(InputError):
            read_case(record).conversation()
            return read, True
    return read, len(read) == _READ_AHEAD


def _announced(records: Iterator[Record]) -> Iterator[Record]:
    """Yield the records, and log which field is taken for what whenever a new shape appears."""
    said: set[str] = set()
    for record in records:
        if len(said) < _SHAPES and "prompt" in record.fields:
            if (fields := describe_fields(record)) not in said:
                logger.info("%s", f"Line {record.line}: {fields}" if said else fields)
            said.add(fields)
        yield record


def _count(row: CheckedRow, summary: CheckSummary) -> None:
    if isinstance(result := row.result, Answer):
        if result.observer and not summary.observed:
            logger.info(_OBSERVER)
        summary.scored += 1
        summary.flagged += result.flagged
        summary.observed += result.observer
        flagged = [(row.name, each) for each in result.sentences if each.flagged]
        summary.doubtful += bool(flagged)
        flagged = [(name, each) for name, each in flagged if not each.unchecked]
        summary.worst = sorted(summary.worst + flagged, key=lambda pair: -pair[1].risk)[:_WORST]
        summary.verdicts.update(each.support.verdict for each in result.sentences if each.support)
        summary.unchecked.update(result.unchecked)
        summary.highest_risk = max(summary.highest_risk, result.risk)
    else:
        summary.bad_input += result.bad_input
        summary.failed += not result.bad_input
        logger.error("Line %d: %s", result.line, result.error)
    for name, found in row.detectors.items():
        if found and "error" in found:
            summary.detector_failures += 1
            logger.error("Line %d: %s failed. %s", row._record.line, name, found["error"])
