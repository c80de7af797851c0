"""`groundling bench`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling import defaults
from groundling.bench.detectors import parse_detectors
from groundling.cli import cluster as spreading
from groundling.cli import models, shared
from groundling.errors import InputError
from groundling.report.bench import print_ablations, print_bench
from groundling.report.progress import progress_display
from groundling.runs import Row
from groundling.saving import write_lines

_SETS = (
    "triviaqa, nq-open, pararel, xquad, xquad-wrong, descriptions, helm, ragtruth, faithbench, "
    "halueval, SET:PART, or a file with `check`'s columns, `label` and optionally `spans`. "
    "Or `ablations`, followed by the run folder of a `fit`, and any of `fit --text-from`."
)


def bench(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help=_SETS)],
    detector: shared.Detectors = None,
    model: shared.Model = defaults.MODEL,
    probe: shared.ProbeName = None,
    split: Annotated[
        str | None, typer.Option(help="dev, test or all. By default dev, and all of a file.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Prompts of each set, with all their answers.")
    ] = None,
    subset: Annotated[
        int | None, typer.Option(min=1, help="Prompts of each set for the slow detectors.")
    ] = None,
    samples: shared.Samples = defaults.SAMPLES,
    protocol: Annotated[str, typer.Option(help="default, or published for HELM's.")] = "default",
    writer: shared.Writer = None,
    base_url: models.BaseUrl = None,
    concurrency: models.Concurrency = models.CONCURRENCY,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    out: Annotated[
        Path | None,
        typer.Option(help="Write the report here as JSON, and keep the work for later runs."),
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(help="Write each example with its scores, as JSON Lines.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the results: .png, .svg or .pdf.")] = None,
    as_json: shared.Json = False,
    column: shared.Column = None,
    ray: spreading.Ray = None,
) -> None:
    """Compare the probe with other detectors on labelled answers."""
    inputs = [Path(name) for name in names]
    shared.require_json_lines(out, *inputs)
    if names[0] == "ablations":
        if scores or plot or detector or limit or ray:
            raise InputError("Of the flags, `bench ablations` takes --out, --json and --seed.")
        _ablations(inputs[1:], seed, out, as_json)
        return
    if protocol not in ("default", "published"):
        raise InputError(f"Unknown protocol {protocol!r}. Use default or published.")
    parse_detectors(detector or [])
    shared.require_writable(scores, out, *inputs, flag="--scores")
    shared.require_plot(plot, out, scores, *inputs)

    from groundling.bench.harness import Options
    from groundling.bench.job import Settings, run_bench
    from groundling.engines.loading import quieten

    quieten()
    workers, device, dtype = spreading.connect(ray, model, device, dtype)
    settings = Settings(
        sets=names,
        detectors=detector or ["cheap"],
        model=model,
        options=Options(probe, samples, seed, base_url, concurrency),
        split=split,
        limit=limit,
        subset=subset,
        published=protocol == "published",
        writer=writer,
        device=device,
        dtype=dtype,
        out=out,
    )
    with progress_display() as progress:
        finished = run_bench(settings, progress, workers)
    if not _deliver(report := finished.report, out, as_json):
        print_bench(shared.plain_console(), report)
    if scores:
        write_lines(scores, finished.scores)
    for problem in finished.bad_rows:
        shared.say(problem)
    for (name, reason), count in sorted(finished.failures.items()):
        shared.say(f"{name} failed on {count} of the answers: {reason}")
    if all(result["problem"] for result in report["results"]):
        raise InputError("No set has both right and wrong examples. Raise --limit.")
    if plot:
        from groundling.report.bench_plots import plot_bench

        plot_bench(report, plot)
    if finished.bad_rows:
        raise InputError(f"{len(finished.bad_rows)} rows were left out. The rest are reported.")
    if finished.failures:
        raise typer.Exit(shared.FAILURE)


def _ablations(folders: list[Path], seed: int, out: Path | None, as_json: bool) -> None:
    if not folders:
        raise InputError(
            "Name a run folder of `fit`: groundling bench ablations probe.safetensors.run"
        )

    from groundling.bench.ablations import run_ablations

    with progress_display() as progress:
        report = run_ablations(folders, seed, out, progress)
    if not _deliver(report, out, as_json):
        print_ablations(shared.plain_console(), report)


def _deliver(report: Row, out: Path | None, as_json: bool) -> bool:
    """Write the report as JSON where that is asked for. Has it been printed?"""
    if out:
        write_lines(out, [report])
    if as_json:
        shared.print_json(report)
    return as_json
