"""`groundling compare`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling import lab
from groundling.cli import shared


def compare(
    a: Annotated[Path, typer.Argument(help="What `check --out` wrote, or a server's log.")],
    b: Annotated[Path | None, typer.Argument(help="The same, for the other version.")] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="Part one file by model, your own column, a key of metadata, day, week or month.",
        ),
    ] = None,
    values: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="A B", help="That column's two values, where it has more."),
    ] = None,
    fail_worse: Annotated[
        bool, typer.Option("--fail-worse", help="Exit with 3 if B is clearly worse.")
    ] = False,
    as_json: shared.Json = False,
) -> None:
    """Tell whether another prompt, model or week is better or worse."""
    report = lab.compare(a, b, by=by, values=values or ())
    shared.deliver(report, as_json)
    if fail_worse and report.summary["verdict"] == "worse":
        raise typer.Exit(shared.TOO_RISKY)
