"""The tables that `fit` ends with."""

import math
from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_ROWS: dict[str, Callable[[dict[str, Any]], str]] = {
    "examples": lambda set_: str(set_["examples"]),
    "wrong": lambda set_: f"{set_['wrong']:.0%}",
    "AUROC: probe": lambda set_: f"{set_['auroc']:.3f}",
    "  95% interval": lambda set_: "{:.3f}-{:.3f}".format(*set_["auroc_interval"]),
    "AUROC: portable head": lambda set_: f"{set_.get('portable_auroc', math.nan):.3f}",
    "AUROC: token probability": lambda set_: f"{set_['probability_auroc']:.3f}",
    "AUROC: entropy": lambda set_: f"{set_['entropy_auroc']:.3f}",
    "AUROC: length alone": lambda set_: f"{set_['length_auroc']:.3f}",
    "calibration error": lambda set_: f"{set_['calibration_error']:.3f}",
    "right ones flagged": lambda set_: f"{set_['false_alarms']:.0%}",
    "wrong ones flagged": lambda set_: f"{set_['recall']:.0%}",
}
_METRICS = {"macro_f1": "macro-F1", "auroc": "AUROC"}


_OPEN_BOOK = "open-book "
_TITLES = {_OPEN_BOOK: "open book", "observing ": "others' text"}  # by a part of a set's name
_COLUMNS = 4  # fit a terminal


def figures_table(sets: dict[str, dict[str, Any]], title: str = "") -> Table:
    table = Table(title, box=box.SIMPLE_HEAD)
    for name in sets:
        table.add_column(name.replace(_OPEN_BOOK, "").replace(" ", "\n"), justify="right")
    for label, cell in _ROWS.items():
        if {*(cells := list(map(cell, sets.values())))} != {"nan"}:
            table.add_row(label, *cells)
    return table


def _title(name: str) -> str:
    return next((title for part, title in _TITLES.items() if part in name), "closed book")


def print_fit(console: Console, summary: dict[str, Any]) -> None:
    sets, features = summary["validation"]["sets"], summary["features"]
    for title in "closed book", *_TITLES.values():
        if part := {name: found for name, found in sets.items() if _title(name) == title}:
            for start in range(0, len(part), _COLUMNS):
                console.print(figures_table(dict([*part.items()][start : start + _COLUMNS]), title))
    with_context = summary["context_threshold"]
    second = "" if with_context is None else f" ({with_context:.2f} with a context)"
    console.out(
        f"A {summary['training']['head']} head on the pooling `{features['pooling']}`, "
        f"block {features['layer']}. It flags sentences above {summary['threshold']:.2f}{second}, "
        f"for {summary['false_alarm_rate']:.0%} false alarms.",
        highlight=False,
    )
    for name, found in sets.items():
        if found["auroc_interval"][0] <= max(found["probability_auroc"], found["entropy_auroc"]):
            console.out(f"On {name}, it isn't clearly better than the model's own probabilities.")
    if languages := summary["validation"].get("languages"):
        console.out(f"It is shown to work in {', '.join(languages)}, and raises no other alarms.")
    if with_context is None:
        console.out("It has no head for contexts, and wasn't validated with one in the prompt.")
    if summary["grounding"]:
        _print_grounding(console, summary["grounding"], summary["validation"]["grounding"])
    if "support" in summary["validation"]:
        _print_support(console, summary["validation"]["support"])


def _print_support(console: Console, sets: dict[str, Any]) -> None:
    methods = "joined", "verifier", "states", "new_words"
    titles = (method.replace("_", " ") for method in methods)
    table = Table("support, AUROC", "examples", *titles, box=box.SIMPLE_HEAD)
    for name, found in sets.items():
        table.add_row(name, str(found["examples"]), *(f"{found[each]:.3f}" for each in methods))
    console.print(table)


def _print_grounding(console: Console, head: dict[str, Any], sets: dict[str, Any]) -> None:
    methods = "head", "contrast", "overlap"
    table = Table("grounding", "examples", *methods, box=box.SIMPLE_HEAD)
    for name, found in sets.items():
        figures = (f"{found[method]:.3f}" for method in methods)
        table.add_row(f"{name}, {_METRICS[found['metric']]}", str(found["examples"]), *figures)
    console.print(table)
    console.out(f"The grounding head reads block {head['layer']}.", highlight=False)
    if head["default"] == "contrast":
        console.out(
            "It is well behind the contrast in ordinary use, so with a context the default is the "
            "contrast, which runs a second row. `--grounding head` costs nothing."
        )
