"""`groundling check`"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain, islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from groundling import defaults
from groundling.answer import Answer
from groundling.bench.detectors import Choice, parse_detectors
from groundling.cli import cluster as spreading
from groundling.cli import models, shared
from groundling.data.cases import COLUMNS, read_case
from groundling.data.files import checksum, rereadable
from groundling.data.records import Record, read_records
from groundling.errors import InputError
from groundling.report.pages import AddRow, saved_page
from groundling.report.progress import progress_display
from groundling.report.results import Keep, require_format, results_file
from groundling.report.terminal import AnswerView, printable
from groundling.runs import Row, Run, open_run_for

if TYPE_CHECKING:
    from groundling.bench.checking import Panel
    from groundling.scoring import Monitor
    from groundling.scoring.logs import Failure

    Results = Iterable[tuple[Answer | Failure, Record, Row]]  # with other detectors' scores

_OBSERVER = (
    "The scoring model isn't known to have written these answers, so the scores tell what it makes "
    "of them, not what their writer knew. If it did write them, say so with --writer."
)


def check(
    file: Annotated[
        Path,
        typer.Argument(
            help="JSON Lines, JSON, CSV, TSV, Excel or Parquet, or - for standard input. "
            "Columns: prompt, answer; optionally context, system, id, model."
        ),
    ],
    model: shared.Model = defaults.MODEL,
    probe: shared.ProbeName = None,
    writer: shared.Writer = None,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    limit: Annotated[int | None, typer.Option(min=1, help="Score only the first rows.")] = None,
    grounding: shared.Grounding = "auto",
    evidence: shared.WithEvidence = False,
    threshold: shared.Threshold = None,
    fail_above: shared.FailAbove = None,
    as_json: shared.Json = False,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Write JSON Lines, .csv or .parquet here. The job can then resume after a kill."
        ),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(help="Write a page that shows the answers, as one file.")
    ] = None,
    detector: shared.Detectors = None,
    samples: shared.Samples = defaults.SAMPLES,
    seed: shared.Seed = 0,
    base_url: models.BaseUrl = None,
    concurrency: models.Concurrency = models.CONCURRENCY,
    column: shared.Column = None,
    ray: spreading.Ray = None,
) -> None:
    """Score answers that exist already."""
    choices = parse_detectors(detector or [])
    shared.require_writable(out, file)
    require_format(out)
    shared.require_writable(html, file, out, flag="--html")
    with ExitStack() as stack:
        path = stack.enter_context(rereadable(file)) if out or ray else file
        records = islice(read_records(path, COLUMNS), limit)
        if (first := next(records, None)) is None:
            raise InputError(f"{file} has no rows. Each needs a `prompt` and an `answer`.")

        from groundling.scoring.logs import Checker, check_ahead, check_log

        workers, device, dtype = spreading.connect(ray, model, device, dtype)
        monitor = shared.load_monitor(model, probe, threshold, grounding, device, dtype)
        checker = Checker(monitor._setup, writer, evidence)
        run = None
        if out or workers:
            wanted = {**checker.settings, "input": checksum(path)}
            run = stack.enter_context(open_run_for(out, "check", wanted))
        keep = stack.enter_context(results_file(out)) if out else None
        if run and workers:
            with progress_display() as progress:
                rows = islice(read_records(path, COLUMNS), limit)
                check_ahead(checker, rows, run, workers, progress)
        add_to_page = stack.enter_context(saved_page(html)) if html else None
        view = None if as_json or out or html else AnswerView(Console(), monitor.threshold)
        given, again = tee(chain([first], records))
        checked = zip(check_log(checker, given, run), again, strict=True)
        results: Results = ((*c, {}) for c in checked)
        if choices:
            kept = run or stack.enter_context(open_run_for(None, "check", {}))
            options = probe, samples, seed, base_url, concurrency
            results = _panel(monitor, choices, kept, options).judge(checked)
        if add_to_page:
            results = _paged(results, checker.level, add_to_page)
        tally = _report(results, checker.level, view, as_json, keep, fail_above)

    if view:
        shared.errors_console().print(view.legend, style="dim", soft_wrap=True)
    failed = tally["bad input"] + tally["failed"]
    shared.say(f"{tally['scored']} scored, {tally['flagged']} flagged, {failed} not scored.")
    if failed or tally["detector failed"]:
        raise typer.Exit(shared.BAD_INPUT if tally["bad input"] else shared.FAILURE)
    if tally["too risky"]:
        raise typer.Exit(shared.TOO_RISKY)


def _panel(
    monitor: "Monitor", choices: list[Choice], run: Run, options: tuple[Any, ...]
) -> "Panel":
    from groundling.bench.cache import Cache
    from groundling.bench.checking import Panel
    from groundling.bench.harness import Options, Workshop

    with progress_display() as progress:  # some detectors are trained first
        return Panel(Workshop(monitor._model, Cache(run), Options(*options), progress), choices)


def _paged(results: "Results", level: Callable[[Record], float], add: AddRow) -> "Results":
    for result, record, others in results:
        if isinstance(result, Answer):
            add(result.to_dict(), read_case(record).conversation(), level(record))
        else:
            add(result.to_dict(), None, None)
        yield result, record, others


def _report(
    results: "Results",
    level: Callable[[Record], float],
    view: AnswerView | None,
    as_json: bool,
    keep: Keep | None,
    fail_above: float | None,
) -> Counter[str]:
    """Print or write each result as it comes, and count the kinds."""
    tally: Counter[str] = Counter()
    # Rows that scroll by in the terminal are progress enough, and would tear a bar.
    with progress_display(quiet=(as_json or bool(view)) and Console().is_terminal) as progress:
        for number, (result, record, others) in enumerate(results, 1):
            if isinstance(result, Answer):
                if result.observer and not tally["observed"]:
                    shared.say(_OBSERVER)
                tally.update(scored=1, flagged=int(result.flagged), observed=int(result.observer))
                tally["too risky"] += fail_above is not None and result.risk > fail_above
                if view:
                    print(printable(f"Row {number}" if result.id is None else f"Row {result.id}"))
                    view.show(result, level(record))
                    view.summarise(result)
                    if any(sentence.evidence is not None for sentence in result.sentences):
                        view.cite(result, read_case(record).conversation().numbered)
                    view.compare(others)
                    print()
            else:
                tally["bad input" if result.bad_input else "failed"] += 1
                shared.say(f"Line {result.line}: {result.error}")
            for name, found in others.items():
                if found and "error" in found:
                    tally["detector failed"] += 1
                    shared.say(f"Line {record.line}: {name} failed. {found['error']}")
            row = result.to_dict() | ({"detectors": others} if others else {})
            row |= {"extra": record.extra} if record.extra else {}
            if as_json:
                shared.print_json(row)
            if keep:
                keep(row, record)
            progress("rows", number, None)
    return tally
