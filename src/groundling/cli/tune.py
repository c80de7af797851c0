"""`groundling tune`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling import defaults, lab
from groundling.cli import shared


def tune(
    out: Annotated[Path, typer.Option(help="The tuned verifier, for --verifier.")],
    logs: Annotated[
        list[Path] | None,
        typer.Argument(help="The answers that were labelled, unless the sheets hold the evidence."),
    ] = None,
    labels: Annotated[
        list[Path] | None,
        typer.Option(metavar="SHEET", help="A filled-in sheet; repeat it for several."),
    ] = None,
    scored: Annotated[
        Path | None,
        typer.Option(help="The file that `check --out` wrote, which the labels are for."),
    ] = None,
    minutes: Annotated[
        float, typer.Option(help="The time for tuning and testing.")
    ] = defaults.TUNING_MINUTES,
    verifier: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The one to start from: fast, or a file from `tune`."),
    ] = None,
    device: shared.Device = "auto",
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    as_json: shared.Json = False,
) -> None:
    """Adapt the verifier to your own labels. Run it again to resume."""
    report = lab.tune(
        logs or (),
        labels=labels or (),
        out=out,
        scored=scored,
        minutes=minutes,
        verifier=verifier,
        device=device,
    )
    shared.deliver(report, as_json)
    shared.exit_if_any(report.problems)
