"""`groundling calibrate`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling import lab
from groundling.cli import shared


def calibrate(
    scored: Annotated[Path, typer.Argument(help="The file that `check --out` wrote.")],
    labels: Annotated[
        list[Path],
        typer.Argument(help="Filled-in sheets from `label export`, or any with `id` and `label`."),
    ],
    out: Annotated[Path, typer.Option(help="The recalibrated probe.")],
    probe: Annotated[
        str | None, typer.Option(help="The probe that gave the scores, unless it is a shipped one.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None,
        typer.Option(help="The most right answers to flag, as a share. By default, the probe's."),
    ] = None,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    as_json: shared.Json = False,
) -> None:
    """Measure the scores against your own labels, and recalibrate. The model isn't run."""
    report = lab.calibrate(scored, labels, out=out, probe=probe, false_alarm_rate=false_alarm_rate)
    shared.deliver(report, as_json)
    if report.summary["recommended"]:
        shared.say(f"To score with the new calibration, pass --probe {out}.")
    shared.exit_if_any(report.problems)
