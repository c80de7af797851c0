"""Print the reports of `label import` and `calibrate`."""

from rich.console import Console

from groundling.json_values import Row
from groundling.lab.facts.quiz.tables import percent
from groundling.lab.tables import new_table, print_table, ranged

_FIGURES = {
    "flagged": "answers flagged",
    "precision": "precision",
    "recall": "recall",
    "false_alarms": "right ones flagged",
    "auroc": "AUROC",
    "calibration_error": "calibration error",
    "brier": "Brier score",
}


def print_ratings(console: Console, summary: Row) -> None:
    for name, stage in summary["stages"].items():
        console.out(f"Correct {name}, %: {percent(stage)} of {stage['of']} passages")
    _print_agreement(console, summary, "passage", summary["agreement"]["passages"])


def print_labels(console: Console, summary: Row) -> None:
    console.out(", ".join(f"{count} {name}" for name, count in summary["labels"].items()) + ".")
    _print_agreement(console, summary, "row", summary["agreement"]["rows"])
    if (overlap := summary["agreement"]["spans"]) is not None:
        console.out(f"Where two marked spans, they share {overlap:.0%} of their characters.")
    if summary["bad_rows"]:
        console.out(f"{summary['bad_rows']} rows can't be read, and are left out.")


def print_calibration(console: Console, report: Row) -> None:
    print_labels(console, report)
    wrong = ranged(report["before"]["wrong"], ".0%").strip()
    kind = "checked answers" if report["unchecked"] else "answers"
    console.out(f"\nOf the log's {report['answers']:,} {kind}, about {wrong} are wrong.")
    table = new_table("whole log", "as scored", "recalibrated")
    for figure, name in _FIGURES.items():
        table.add_row(name, *(ranged(report[when][figure]) for when in ("before", "after")))
    print_table(console, table)
    console.out("Brackets hold 95 % intervals. The recalibrated figures are cross-validated.")
    if report["after"]["auroc"]["interval"][0] <= 0.5:
        console.out("On these labels, the scores aren't clearly better than chance.")
    console.out(
        f"\nThe level for a sentence goes from {report['old_threshold']:.2f} to "
        f"{report['threshold']:.2f}. Of the log's answers, {report['newly_flagged']:,} would be "
        f"newly flagged, and {report['no_longer_flagged']:,} no longer."
    )
    for change in "better", "worse":
        if report[change]:
            console.out(f"Clearly {change}: {', '.join(_FIGURES[n] for n in report[change])}.")
    if not report["recommended"]:
        console.out("The recalibrated probe is no clear gain. Keep the one that you have.")


def _print_agreement(console: Console, summary: Row, noun: str, count: int) -> None:
    if count:
        agreed = summary["agreement"]
        alpha = "undefined" if agreed["alpha"] is None else f"{agreed['alpha']:.2f}"
        console.out(
            f"{summary['raters']} raters agree {agreed['share']:.0%} of the time on "
            f"{count} {noun}s; Krippendorff's alpha is {alpha}."
        )
    else:
        console.out(f"No {noun} has two ratings, so agreement is unknown.")
    if summary["unrated"]:
        console.out(f"{summary['unrated']} rows have no rating.")
