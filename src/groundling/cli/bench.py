"""`groundling bench`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling import defaults, lab
from groundling.cli import cluster, shared
from groundling.errors import InputError
from groundling.files.outputs import files_behind, probe_files, require_plot, require_writable
from groundling.files.saving import write_lines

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
    base_url: shared.BaseUrl = None,
    concurrency: shared.Concurrency = defaults.CONCURRENCY,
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
    encoding: shared.Encoding = None,
    ray: cluster.Ray = None,
) -> None:
    """Compare the probe with other detectors on labelled answers."""
    inputs = [Path(name) for name in names]
    if names[0] == "ablations":
        if scores or plot or detector or limit or ray:
            raise InputError("Of the flags, `bench ablations` takes --out, --json and --seed.")
        shared.deliver(lab.ablations(inputs[1:], seed=seed, out=out), as_json)
        return
    inputs += *files_behind(model, *detector or ()), *probe_files(probe)
    require_writable(scores, out, *inputs, flag="--scores")
    require_plot(plot, out, scores, *inputs)
    report = lab.bench(
        names,
        detectors=detector or "cheap",
        model=model,
        probe=probe,
        split=split,
        limit=limit,
        subset=subset,
        samples=samples,
        protocol=protocol,
        writer=writer,
        base_url=base_url,
        concurrency=concurrency,
        seed=seed,
        out=out,
        device=device,
        dtype=dtype,
        ray=cluster.address(ray),
    )
    shared.deliver(report, as_json)
    if scores:
        write_lines(scores, report.scores)
    report.require_both_classes()
    if plot:
        report.plot(plot)
    if report.problems:
        raise InputError(f"{len(report.problems)} rows were left out. The rest are reported.")
    if report.failures:
        raise typer.Exit(shared.FAILURE)
