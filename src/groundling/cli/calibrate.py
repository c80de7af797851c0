"""`groundling calibrate`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling.cli import shared
from groundling.errors import InputError
from groundling.report.labels import print_verdict


def calibrate(
    scored: Annotated[
        Path, typer.Argument(help="The file that `check --out` wrote. Its scores are updated.")
    ],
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
        typer.Option(help="The share of right answers to be flagged. By default, the probe's."),
    ] = None,
    column: shared.Column = None,
    as_json: shared.Json = False,
) -> None:
    """Measure the scores against your own labels, and recalibrate. The model isn't run."""
    shared.require_writable(out, scored, *labels, Path(probe) if probe else None)
    shared.require_rate(false_alarm_rate)
    if not scored.is_file():
        raise InputError(f"{scored} isn't a file. Give the one that `check --out` wrote.")

    from groundling.annotate.calibrate import calibrate_log

    complain = shared.Complaints()
    report = calibrate_log(scored, labels, probe, false_alarm_rate, out, complain)
    if as_json:
        shared.print_json(report)
    else:
        print_verdict(shared.plain_console(), report)
    shared.say(f"{scored} has the new scores. For further answers, pass --probe {out}.")
    complain.exit_if_any()
