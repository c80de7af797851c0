"""Print the report of `tune`."""

from rich.console import Console

from groundling.json_values import Row
from groundling.lab.tables import new_table, print_table, ranged

_PARTS = {"labelled": "your labels", "general": "general data"}
_FIGURES = {
    "errors": "wrong flags",
    "recall": "wrong ones flagged",
    "false_alarms": "right ones flagged",
    "auroc": "AUROC",
    "brier": "Brier score",
}


def print_tuning(console: Console, report: Row) -> None:
    console.out(f"Trained on {report['examples']:,} examples, and tested on others.\n")
    for name, part in report["parts"].items():
        title = f"{_PARTS[name]}: {part['count']}, of them {part['wrong']} wrong"
        table = new_table(title, "before", "after")
        for figure, heading in _FIGURES.items():
            table.add_row(heading, *(ranged(part[when][figure]) for when in ("before", "after")))
        print_table(console, table)
        console.out()
    console.out("Brackets hold 95 % intervals.")
    if report["verifier"]:
        console.out(
            f"The tuned verifier is better. To use it, pass --verifier {report['verifier']}."
        )
    elif report["gained"]:
        console.out("The tuned verifier lost too much on general data, so nothing was written.")
    else:
        console.out("The tuned verifier is no better on your data, so nothing was written.")
