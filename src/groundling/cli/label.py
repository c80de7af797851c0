"""`groundling label`"""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from groundling import defaults
from groundling.annotate.labels import labelled_answers, read_labels
from groundling.annotate.scored import draw_answers, is_scored_file
from groundling.annotate.sheet import is_ticket
from groundling.cli import shared
from groundling.data.files import rereadable, suffix_of
from groundling.data.records import read_records
from groundling.data.sheets import write_csv
from groundling.errors import InputError
from groundling.facts.fact import load_facts, rejects_beside
from groundling.facts.ratings import draw_sheet, read_ratings
from groundling.report.labels import print_labels, print_ratings
from groundling.report.progress import progress_display
from groundling.runs import Row
from groundling.saving import write_lines

app = typer.Typer(no_args_is_help=True, help="Have people label a sample, and read their labels.")

_HELM, _FRESH = "helm", "Fresh continuations (helm)"
_LABEL = "Have each labeller write right, wrong or unverifiable under `label` in a copy, then run:"


@app.command()
def export(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            help="A file that `check --out` wrote; helm, for fresh continuations of HELM's "
            f"prompts; or passages of facts. {shared.FACTS_HELP}"
        ),
    ],
    out: Annotated[Path, typer.Option(help="The sheet to write, as CSV.")],
    log: Annotated[
        Path | None, typer.Option(help="The file that `check` read, for its prompts and contexts.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="200 answers by default, 100 continuations, or 100 passages from before "
            "filtering and as many from after.",
        ),
    ] = None,
    seed: shared.Seed = 0,
    model: Annotated[
        str, typer.Option(help="A hub name, or a folder.", rich_help_panel=_FRESH)
    ] = defaults.MODEL,
    attentions: Annotated[
        bool, typer.Option("--attentions", help="Store the attention too.", rich_help_panel=_FRESH)
    ] = False,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    column: shared.Column = None,
) -> None:
    """Draw answers across the range of risk, fresh continuations or passages into a sheet."""
    shared.require_writable(out, Path(source), log)
    if suffix_of(out) != ".csv":
        raise InputError(f"The sheet is CSV. Use --out {out.with_suffix('.csv')}.")
    if out.exists():
        raise InputError(f"{out} exists, and may hold ratings. Choose another --out, or delete it.")
    named, source = source, context.with_resource(shared.rereadable_name(source))
    if is_scored_file(Path(source)):
        if not log:
            shared.say("Without --log, the sheet has no prompts or contexts.")
        write_csv(out, rows := draw_answers(Path(source), log, limit or 200, seed))
        following = f"groundling calibrate {named} SHEET... --out probe.safetensors"
        shared.say(f"{out} has {len(rows)} answers. {_LABEL} {following}")
    elif log:
        raise InputError(f"--log goes with a file that `check --out` wrote, and {named} isn't one.")
    elif source == _HELM and not Path(source).is_file():
        from groundling.annotate.continuations import draw_continuations
        from groundling.engines.loading import load_model, quieten

        quieten()
        loaded = load_model(model, device, dtype)
        with progress_display() as progress:
            rows = draw_continuations(loaded, out, limit or 100, seed, attentions, progress)
        write_csv(out, rows)
        following = "groundling label import SHEET... --out labelled.jsonl"
        shared.say(f"{out} has {len(rows)} sentences. {_LABEL} {following}")
    else:
        _export_passages(source, out, limit or 100, seed)


def _export_passages(facts: str, out: Path, limit: int, seed: int) -> None:
    complain, rejects = shared.Complaints(), rejects_beside(Path(facts))
    kept, rejected = load_facts(facts, complain, with_passages=True), None
    if not rejects.exists():
        shared.say(f"There is no {rejects}, so the sample is only from after filtering.")
    else:
        rejected = load_facts(rejects, complain) if rejects.stat().st_size else []
    write_csv(out, rows := draw_sheet(kept, rejected, limit, seed))
    shared.say(
        f"{out} has {len(rows)} passages. Have each rater write yes or no under `correct` in a "
        "copy, then run: groundling label import SHEET..."
    )
    complain.exit_if_any()


@app.command("import")
def import_(
    sheets: Annotated[list[Path], typer.Argument(help="A filled-in sheet from each labeller.")],
    out: Annotated[
        Path | None,
        typer.Option(help="Write the answers with their agreed labels here, for `bench`."),
    ] = None,
    column: shared.Column = None,
    as_json: shared.Json = False,
) -> None:
    """Count the labels, and report how far the labellers agree."""
    shared.require_json_lines(out, *sheets)
    complain = shared.Complaints()
    summary: Row
    with rereadable(sheets[0]) as path:
        sheets = [path, *sheets[1:]]
        if _holds_answers(path):
            labels = read_labels(sheets, complain)
            summary, show = labels.summary(), print_labels
            if out:
                write_lines(out, labelled_answers(labels, complain))
        elif out:
            raise InputError(f"{path} has no row with the id of an answer or sentence, for --out.")
        else:
            summary, show = read_ratings(sheets, complain), print_ratings
    if as_json:
        shared.print_json(summary)
    else:
        show(summary)
    complain.exit_if_any()


def _holds_answers(sheet: Path) -> bool:
    records = islice(read_records(sheet, ("id", "correct", "passage", "label", "answer")), 20)
    return any(is_ticket(str(record.fields.get("id")).strip()) for record in records)
