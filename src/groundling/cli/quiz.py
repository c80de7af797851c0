"""`groundling quiz`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling import defaults, lab
from groundling.cli import cluster, shared
from groundling.files.outputs import files_behind, require_plot, require_writable

_REPORT = "The report"


def quiz(
    facts: Annotated[str | None, typer.Argument(help=shared.FACTS_HELP)] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help=f"A hub name, a folder, a GGUF file or the endpoint's name. Else {defaults.MODEL}."
        ),
    ] = None,
    mode: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"Repeatable: {', '.join(lab.quiz_modes())}. Without it, "
            "options (for a base model, next-token) and a knowledge check.",
        ),
    ] = None,
    prompts: Annotated[
        Path | None, typer.Option(help="Your variants. Columns: name, mode, system, user.")
    ] = None,
    prefill: Annotated[
        bool, typer.Option("--prefill", help="Begin a local model's reply, to hold it to the form.")
    ] = False,
    thinking: Annotated[bool, typer.Option("--thinking", help="Let the model think.")] = False,
    max_new_tokens: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"{defaults.QUIZ_TOKENS}, or {defaults.THINKING_TOKENS} with --thinking."
        ),
    ] = None,
    limit: shared.Sample = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    out: Annotated[
        Path | None, typer.Option(help="Keep the replies here. The quiz can then resume.")
    ] = None,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    ray: cluster.Ray = None,
    base_url: shared.BaseUrl = None,
    concurrency: shared.Concurrency = defaults.CONCURRENCY,
    replies: Annotated[
        list[Path] | None,
        typer.Option(
            help="Stored replies to score or compare; repeatable.", rich_help_panel=_REPORT
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print it as JSON.", rich_help_panel=_REPORT)
    ] = False,
    csv: Annotated[
        Path | None, typer.Option(help="Write it as CSV too.", rich_help_panel=_REPORT)
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw it: .png, .svg or .pdf.", rich_help_panel=_REPORT)
    ] = None,
) -> None:
    """When a passage contradicts a model's memory, which wins?"""
    inputs = [Path(facts) if facts else None, prompts, *(replies or ()), *files_behind(model)]
    require_writable(csv, out, *inputs, flag="--csv")
    require_plot(plot, out, csv, *inputs)
    report = lab.quiz(
        facts or None,
        model=model,
        modes=mode or (),
        prompts=prompts,
        prefill=prefill,
        thinking=thinking,
        max_new_tokens=max_new_tokens,
        limit=limit,
        seed=seed,
        out=out,
        replies=replies or (),
        base_url=base_url,
        concurrency=concurrency,
        device=device,
        dtype=dtype,
        ray=cluster.address(ray),
    )
    shared.deliver(report, as_json)
    if csv:
        report.to_csv(csv)
    if plot:
        report.plot(plot)
    shared.exit_if_any(report.problems)
