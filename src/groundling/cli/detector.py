"""`groundling detector`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from groundling import lab
from groundling.cli import shared

app = typer.Typer(
    no_args_is_help=True, help="Tell grounded answers from ungrounded, by their traces."
)

Traces = Annotated[list[str], typer.Argument(help="Files that `groundling trace --out` wrote.")]


@app.command()
def fit(
    traces: Traces,
    out: Annotated[Path, typer.Option(help="The detector, as XGBoost's JSON.")],
    features: Annotated[
        Literal["effects", "probabilities", "all"],
        typer.Option(help="What the saved detector reads. All three are measured."),
    ] = "effects",
    grid: Annotated[
        Literal["quick", "published"],
        typer.Option(help="The settings to search. The published grid takes far longer."),
    ] = "quick",
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Train a detector, and measure it on held-out traces."""
    report = lab.fit_trace_detector(traces, out=out, features=features, grid=grid, seed=seed)
    shared.deliver(report, as_json)
    shared.exit_if_any(report.problems)


@app.command()
def predict(
    detector: Annotated[Path, typer.Argument(help="A file that `detector fit` wrote.")],
    traces: Traces,
    out: Annotated[Path | None, typer.Option(help="Write JSON Lines here.")] = None,
    as_json: shared.Json = False,
) -> None:
    """Give each traced answer's probability of being grounded."""
    found = lab.predict_traces(detector, traces, out=out)
    if as_json:
        for row in found.rows:
            shared.print_json(row)
    elif not out:
        found.show()
    scored = [row["grounded"] for row in found.rows if row.get("grounding") is not None]
    shared.say(f"{len(scored)} of {len(found.rows)} scored, {sum(scored)} of them as grounded.")
    shared.exit_if_any(found.problems)
