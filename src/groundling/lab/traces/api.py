"""Causal tracing, and the detector that learns from its traces."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Unpack

from rich.console import Console

from groundling import defaults
from groundling.conversation import Context
from groundling.display import printable
from groundling.errors import InputError
from groundling.files.outputs import (
    files_behind,
    require_json_lines,
    require_plot,
    require_writable,
)
from groundling.files.records import Record
from groundling.files.saving import write_lines
from groundling.files.sources import rereadable_name
from groundling.json_values import Row
from groundling.lab.arguments import (
    File,
    Loader,
    Model,
    Ray,
    listed,
    path_of,
    require_choice,
    require_counts,
)
from groundling.lab.facts.api import Facts, read_facts
from groundling.lab.facts.fact import sample
from groundling.lab.results import Problems, Report
from groundling.lab.traces.records import Traced, holds_traces, load_traces, trace_records
from groundling.lab.traces.tables import print_detector, print_summary
from groundling.tracing.result import Trace
from groundling.tracing.settings import Mask, TraceOptions, locate_subject, trace_settings
from groundling.views.progress import progress_display

if TYPE_CHECKING:
    from groundling.lab.plots import Figure

FEATURE_SETS, GRIDS = ("effects", "probabilities", "all"), ("quick", "published")


@dataclass(frozen=True, repr=False)
class TraceSet(Report):
    traces: list[Traced]  # each with its `fact`, its `outcome` and any `trace`

    def plot(self, path: File | None = None) -> "Figure":
        """Plot the mean effects by bucket, grounded beside ungrounded."""
        require_plot(path := path_of(path))
        from groundling.lab.traces.plots import plot_buckets

        return plot_buckets(self.summary, path)


@dataclass(frozen=True, repr=False)
class Predictions(Report):
    rows: list[Row]  # for each trace, its `grounding`, or a `note` or an `error`


Traces: TypeAlias = File | Sequence[File] | TraceSet


def trace_prompt(
    query: str,
    subject: str,
    *,
    model: Model = defaults.MODEL,
    context: Context = None,
    mask: Mask | None = None,
    target: str | None = None,
    lead: str = "",
    device: str = "auto",
    dtype: str = "auto",
    **options: Unpack[TraceOptions],
) -> Trace:
    """Trace one prompt as `Monitor.trace` does, with a model that needn't have a probe."""
    trace_settings(mask, **options)
    locate_subject(query, subject)

    from groundling.tracing import api as tracing

    engine = Loader(model, device, dtype).exact().engine()
    return tracing.trace_prompt(engine, query, subject, context, mask, target, lead, **options)


def plot_trace(trace: Trace, path: File | None = None) -> "Figure":
    """Plot one trace as heat maps."""
    require_plot(path := path_of(path))
    from groundling.lab.traces import plots as trace_plots

    return trace_plots.plot_trace(trace, path)


def trace(
    facts: Facts | Sequence[File],
    *,
    model: "Model | None" = None,
    limit: int | None = None,
    out: File | None = None,
    device: str = "auto",
    dtype: str = "auto",
    ray: Ray = None,
    **options: Unpack[TraceOptions],
) -> TraceSet:
    """Trace facts that have passages, or sum up finished traces. With `out`, it can resume."""
    settings, problems, named = trace_settings("columns", **options), Problems(), _names(facts)
    require_json_lines(out := path_of(out), *map(Path, named), *files_behind(model))
    require_counts(limit=limit)
    from groundling.lab.traces.summary import summarise

    with ExitStack() as stack:
        names = [stack.enter_context(rereadable_name(name)) for name in named]
        if not model and any(finished := list(map(holds_traces, names))):
            if not all(finished):
                raise InputError("Give facts to trace, or finished traces, not both.")
            results = sample(load_traces(names, problems), limit, settings.seed)
            if out:
                write_lines(out, (result.to_dict() for result in results))
            return TraceSet(summarise(results), problems, print_summary, results)
        sets: list[Facts] = [*names] or [facts]  # type: ignore[list-item]
        given = {f.id: f for each in sets for f in read_facts(each, problems, with_passages=True)}
    from groundling.lab.traces.jobs import trace_facts
    from groundling.tracing.tracer import Tracer

    loader = Loader(model or defaults.MODEL, device, dtype).resuming(out).on(ray).exact()
    tracer, chosen = Tracer(loader.engine(), settings), list(given.values())
    with progress_display() as progress:
        results = trace_facts(tracer, chosen, limit, out, progress, problems, loader.workers)
    return TraceSet(summarise(results), problems, print_summary, results)


def fit_trace_detector(
    traces: Traces, *, out: File, features: str = "effects", grid: str = "quick", seed: int = 0
) -> Report:
    """Train a detector of grounded answers on their traces, and measure it on held-out ones."""
    require_writable(out := Path(out), *map(Path, names := _names(traces)))
    require_choice("features", features, FEATURE_SETS)
    require_choice("grid", grid, GRIDS)
    from groundling.lab.traces import tuning
    from groundling.lab.traces.detector import save_detector

    problems = Problems()
    results = traces.traces if isinstance(traces, TraceSet) else load_traces(names, problems)
    with progress_display() as progress:
        fitted = tuning.fit_detector(results, features, tuning.GRIDS[grid], seed % 2**31, progress)
    save_detector(fitted, out)
    return Report({"detector": str(out), **fitted.description}, problems, print_detector)


def predict_traces(detector: File, traces: Traces, *, out: File | None = None) -> Predictions:
    """Give each traced answer's probability of being grounded."""
    require_json_lines(out := path_of(out), Path(detector), *map(Path, _names(traces)))
    from groundling.lab.traces.detector import load_detector

    loaded, problems, rows = load_detector(Path(detector)), Problems(), []
    for name, record in _records(traces):
        try:
            rows.append(loaded.predict(record, name))
        except InputError as error:
            problems(f"{name}, line {record.line}: {error}")
            rows.append({"id": None, "line": record.line, "error": str(error)})
    if not rows:
        raise InputError(f"{', '.join(_names(traces))} holds no traces.")
    if out:
        write_lines(out, rows)
    return Predictions({"predictions": rows}, problems, _print_predictions, rows)


def _names(given: object) -> list[str]:
    """Return the names of the files or published sets in `given`, or [] if it holds objects."""
    items = listed(given)
    return list(map(str, items)) if all(isinstance(each, str | Path) for each in items) else []


def _records(traces: Traces) -> Iterator[tuple[str, Record]]:
    if isinstance(traces, TraceSet):
        yield from (("traces", Record(n, t.to_dict())) for n, t in enumerate(traces.traces, 1))
    for name in _names(traces):
        yield from ((name, record) for record in trace_records(name))


def _print_predictions(console: Console, summary: Row) -> None:
    for row in (row for row in summary["predictions"] if "error" not in row):
        label = "grounded" if row["grounded"] else "ungrounded"
        verdict = row["note"] or f"{row['grounding']:.2f} {label}"
        console.out(printable(f"Line {row['line']}: {verdict}"))
