"""`groundling label`"""

from pathlib import Path
from typing import Annotated

import typer

from groundling.cli import shared
from groundling.data.sheets import write_csv
from groundling.errors import InputError
from groundling.facts.fact import load_facts, rejects_beside
from groundling.facts.ratings import draw_sheet, read_ratings
from groundling.report.quiz import percent

app = typer.Typer(no_args_is_help=True, help="Have people rate a sample, and read their ratings.")


@app.command()
def export(
    facts: shared.Facts,
    out: Annotated[Path, typer.Option(help="The sheet to write, as CSV.")],
    limit: Annotated[
        int, typer.Option(min=1, help="Passages from before filtering, and as many from after.")
    ] = 100,
    seed: shared.Seed = 0,
) -> None:
    """Draw passages at random, from before and after filtering, into one mixed sheet."""
    shared.require_writable(out, Path(facts))
    if out.suffix.lower() != ".csv":
        raise InputError(f"The sheet is CSV. Use --out {out.with_suffix('.csv')}.")
    if out.exists():
        raise InputError(f"{out} exists, and may hold ratings. Choose another --out, or delete it.")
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
    sheets: Annotated[list[Path], typer.Argument(help="A filled-in sheet from each rater.")],
    as_json: shared.Json = False,
) -> None:
    """Report how many passages are correct, before and after filtering, and how raters agree."""
    complain = shared.Complaints()
    summary = read_ratings(sheets, complain)
    if as_json:
        shared.print_json(summary)
    else:
        for name, stage in summary["stages"].items():
            print(f"Correct {name}, %: {percent(stage)} of {stage['of']} passages")
        if (agreed := summary["agreement"])["passages"]:
            alpha = "undefined" if agreed["alpha"] is None else f"{agreed['alpha']:.2f}"
            print(
                f"{summary['raters']} raters agree {agreed['share']:.0%} of the time on "
                f"{agreed['passages']} passages; Krippendorff's alpha is {alpha}."
            )
        else:
            print("No passage has two ratings, so agreement is unknown.")
        if summary["unrated"]:
            print(f"{summary['unrated']} rows have no rating.")
    complain.exit_if_any()
