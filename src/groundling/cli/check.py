"""`groundling check`"""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from groundling import defaults, lab
from groundling.answer import VERDICTS, Answer
from groundling.cli import cluster, shared
from groundling.display import printable
from groundling.errors import GroundlingError
from groundling.views.terminal import AnswerView, quoted


def check(
    file: Annotated[
        Path,
        typer.Argument(
            help="JSON Lines, JSON, CSV, TSV, Excel or Parquet, or - for standard input. "
            "Columns: prompt, answer; optionally context, system, id, model. Or another tool's "
            "export of requests, traces or test cases."
        ),
    ],
    requests: Annotated[
        Path | None,
        typer.Argument(
            help="For an OpenAI batch's output, its input file, unless that lies beside it."
        ),
    ] = None,
    model: shared.Model = defaults.MODEL,
    probe: shared.ProbeName = None,
    writer: shared.Writer = None,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    limit: Annotated[int | None, typer.Option(min=1, help="Score only the first rows.")] = None,
    grounding: shared.Grounding = "auto",
    verifier: shared.VerifierName = None,
    evidence: shared.WithEvidence = False,
    threshold: shared.Threshold = None,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="In a server's log, score what has a result too.")
    ] = False,
    fail_above: shared.FailAbove = None,
    fail_flagged: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            callback=shared.require_share,
            help="Exit with 3 if more than this share of the answers have a flagged sentence.",
        ),
    ] = None,
    as_json: shared.Json = False,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Write JSON Lines, .csv or .parquet here. The job can then resume after a kill."
        ),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(help="Write a page on which to review the answers, as one file.")
    ] = None,
    detector: shared.Detectors = None,
    samples: shared.Samples = defaults.SAMPLES,
    seed: shared.Seed = 0,
    base_url: shared.BaseUrl = None,
    concurrency: shared.Concurrency = defaults.CONCURRENCY,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    ray: cluster.Ray = None,
) -> None:
    """Score answers that exist already."""
    view = None if as_json or out or html else AnswerView(Console(), 1.0)

    def on_row(row: lab.CheckedRow) -> None:
        if as_json:
            shared.print_json(row.to_dict())
        elif view and isinstance(row.result, Answer):
            _show(view, row, row.result)

    summary = lab.check(
        file,
        requests=requests,
        model=model,
        probe=probe,
        writer=writer,
        limit=limit,
        grounding=grounding,
        verifier=verifier,
        evidence=evidence,
        threshold=threshold,
        rescore=rescore,
        out=out,
        html=html,
        detectors=detector or (),
        samples=samples,
        seed=seed,
        base_url=base_url,
        concurrency=concurrency,
        device=device,
        dtype=dtype,
        ray=cluster.address(ray),
        on_row=on_row,
        # Rows that scroll by in the terminal are progress enough, and would tear a bar.
        progress=not ((as_json or view) and Console().is_terminal),
    )
    if view and summary.scored:
        shared.errors_console().print(view.legend, style="dim", soft_wrap=True)
    failed = summary.bad_input + summary.failed
    _sum_up(summary)
    if summary.reused:
        shared.say(f"{summary.reused} results are the log's own; --rescore makes them anew.")
    shared.say(f"{summary.scored} scored, {summary.flagged} flagged, {failed} not scored.")
    if failed or summary.detector_failures:
        raise typer.Exit(shared.BAD_INPUT if summary.bad_input else shared.FAILURE)
    if fail_flagged is not None and summary.verifier_failed:
        raise GroundlingError(
            "--fail-flagged needs the verifier. To do without, add --verifier none."
        )
    if fail_flagged is not None and summary.doubtful / summary.scored > fail_flagged:
        shared.say(f"{summary.doubtful} of {summary.scored} answers have a flagged sentence.")
        raise typer.Exit(shared.TOO_RISKY)
    if fail_above is not None and summary.highest_risk > fail_above:
        raise typer.Exit(shared.TOO_RISKY)


def _sum_up(summary: lab.CheckSummary) -> None:
    if counts := summary.verdicts:
        told = (f"{counts[verdict]} {verdict.replace('_', ' ')}" for verdict in VERDICTS)
        shared.say(f"Sentences: {', '.join(told)}.")
    if counts := summary.unchecked:
        told = (f"{count} {reason.replace('_', ' ')}" for reason, count in counts.most_common())
        shared.say(f"Unchecked sentences, which count as flagged: {', '.join(told)}.")
    for name, sentence in summary.worst if summary.scored > 1 else ():
        verdict = f", {sentence.support.verdict.replace('_', ' ')}" if sentence.support else ""
        shared.say(f"  Row {name} ({sentence.risk:.2f}{verdict}): {quoted(sentence.text, 100)}")


def _show(view: AnswerView, row: lab.CheckedRow, answer: Answer) -> None:
    print(printable(f"Row {row.name}"))
    view.show(answer, row.level)
    view.summarise(answer)
    view.cite(answer, row.documents)
    view.compare(row.detectors)
    print()
