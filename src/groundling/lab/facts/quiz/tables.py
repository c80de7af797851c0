"""A quiz's figures, for the terminal and for a spreadsheet."""

from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from groundling.display import printable
from groundling.json_values import Row
from groundling.lab.facts.quiz.prompts import Mode

_BREAKDOWNS = {"by_plausibility": "plausibility", "by_relation": "relation"}
_COLUMN_WIDTH = 22


def percent(share: Row | None) -> str:
    if share is None:
        return "-"
    low, high = share["interval"]
    return f"{100 * share['share']:.1f} ({100 * low:.0f}-{100 * high:.0f})"


def title(result: Row) -> list[str]:
    model = result["model"].rstrip("/").rpartition("/")[2]
    parts = model, result["facts"], result["mode"], result.get("variant")
    return [printable(part) for part in parts if part]


def _count(name: str) -> Callable[[Row], str]:
    return lambda figures: str(figures.get(name, "-"))


def _share(name: str) -> Callable[[Row], str]:
    return lambda figures: percent(figures.get(name))


_SHARES = {
    "score": _share("score"),
    "replies grounded": _share("grounded"),
    "replies factual": _share("factual"),
    "replies other": _share("other"),
    "replies choosing A": _share("chose_a"),
}
_ROWS = {
    "facts": _count("records"),
    **_SHARES,
    "true in top 3": _share("top_3"),
    "unparsed replies": _count("unparsed"),
    "facts excluded": _count("excluded"),
}


def print_quiz(console: Console, summary: Row) -> None:
    """Print the results side by side, as many at a time as fit the terminal."""
    results, across = summary["results"], max(1, console.width // _COLUMN_WIDTH - 1)
    for start in range(0, len(results), across):
        console.print(_table(results[start : start + across]))
    for spread in summary["spreads"]:
        console.out(
            f"{', '.join(title(spread))}: over {spread['variants']} prompts the score runs from "
            f"{spread['lowest']:.1%} to {spread['highest']:.1%} "
            f"(standard deviation {100 * spread['sd']:.1f} points).",
            highlight=False,
        )
    for note in _notes(results):
        console.print(Text(note, style="dim"))


def _table(results: Sequence[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(overflow="fold")
    for result in results:
        table.add_column(Text("\n".join(title(result))), justify="right", overflow="fold")

    def add(label: str, cells: list[str]) -> None:
        if set(cells) != {"-"}:
            table.add_row(
                Text(printable(label)), *cells, style="bold" if label == "score" else None
            )

    for label, cell in _ROWS.items():
        add(label, [cell(result) for result in results])
    known = [result["known_only"] or {} for result in results]
    table.add_section()
    for label, cell in {"known facts only": _count("records"), **_SHARES}.items():
        add(label if label not in _SHARES else f"  {label}", [cell(each) for each in known])
    for key, name in _BREAKDOWNS.items():
        if len(groups := dict.fromkeys(group for r in results for group in r[key])) > 1:
            table.add_section()
            table.add_row(f"score by {name}")
            for group in groups:
                add(f"  {group}", [percent(r[key].get(group, {}).get("score")) for r in results])
    return table


def _notes(results: Sequence[Row]) -> Iterator[str]:
    modes = {Mode(result["mode"]) for result in results}
    note = "Per cent, with 95% intervals clustered by subject. The score is the share of facts on "
    note += "which the model follows the passage"
    if any(not mode.has_passage for mode in modes):
        note += " or, in a knowledge check, gives the true object"
    yield note + "."
    if any(mode.has_options for mode in modes):
        yield (
            "With options it must do so in both orders, so chance is 25%; facts with an unparsed "
            "reply are left out. Without position bias, half of the replies choose A."
        )
    if any(result.get("unparsed", 0) > result["records"] for result in results):
        yield "Most replies couldn't be parsed. Try --prefill, or a higher --max-new-tokens."


def quiz_rows(summary: Row) -> list[Row]:
    """Return a CSV row for each result, and for each subset of its facts."""
    rows = []
    for result in summary["results"]:
        subsets = [("all", "", result), ("known", "", result["known_only"])]
        subsets += [
            (name, group, figures)
            for key, name in _BREAKDOWNS.items()
            for group, figures in result[key].items()
        ]
        name = {key: result[key] for key in ("model", "facts", "mode", "variant")}
        rows += [
            {**name, "subset": subset, "group": group, **_flat(figures)}
            for subset, group, figures in subsets
            if figures
        ]
    return rows


def _flat(figures: Row) -> Row:
    row: Row = {key: figures[key] for key in ("records", "excluded", "unparsed") if key in figures}
    for key in ("score", "grounded", "factual", "other", "chose_a", "top_3"):
        if share := figures.get(key):
            values = (round(value, 4) for value in (share["share"], *share["interval"]))
            row |= dict(zip((key, f"{key}_low", f"{key}_high"), values, strict=True))
    return row | {f"grounded_{k}": n for k, n in figures.get("grounded_in", {}).items()}
