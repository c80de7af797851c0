"""`groundling tune`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling import defaults, lab
from groundling.cli import shared


def tune(
    documents: Annotated[
        list[Path], typer.Argument(help="Files or folders of documents, and logs of answers.")
    ],
    out: Annotated[Path, typer.Option(help="The tuned verifier, for --verifier.")],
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
    model: Annotated[
        str | None,
        typer.Option(
            help="What puts passages into other words; without labels, the default model."
        ),
    ] = None,
    base_url: shared.BaseUrl = None,
    concurrency: shared.Concurrency = defaults.CONCURRENCY,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    as_json: shared.Json = False,
) -> None:
    """Adapt the verifier to your own documents and labels. Run it again to resume."""
    report = lab.tune(
        documents,
        out=out,
        labels=labels or (),
        scored=scored,
        minutes=minutes,
        verifier=verifier,
        model=model,
        base_url=base_url,
        concurrency=concurrency,
        seed=seed,
        device=device,
    )
    shared.deliver(report, as_json)
    shared.exit_if_any(report.problems)
