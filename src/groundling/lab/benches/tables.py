"""The tables that `bench` prints."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Console
from rich.table import Table

from groundling.display import printable
from groundling.json_values import Row
from groundling.lab.tables import new_table, print_table, ranged

_SCORER = {
    "writer": "scored by the model that wrote them",
    "observer": "scored by an observer, not by their writer",
    "both": "scored partly by their writer, partly by an observer",
}
_FEW = 10
_MARKS = {"supervised": " *", "control": " †"}
_HEADINGS = "AUROC", "vs best", "PR-AUC", "r", "ECE", "recall", "half", "cost"
_LEGEND = """\
Brackets hold 95 % intervals. vs best: the paired difference in AUROC from the best baseline.
r: Pearson's. ECE: calibration error. recall: at 10 % false alarms. half: the accuracy of the
less risky half. cost: added time, as a share of writing the answer.
* learns from labels. † a control: `text` and `own-labels` learn from this set's labels."""


def title(result: Row) -> str:
    subset = ", the subset" if result["scope"] == "subset" else ""
    return printable(f"{result['set']}, by {result['level']}{subset}")


def print_bench(console: Console, report: Row) -> None:
    for name, about in report["sets"].items():
        left = "".join(f"; {n} left out ({why})" for why, n in about["unlabelled"].items())
        console.out(printable(f"{name}, split {about['split']}: {about['answers']} texts{left}."))
    for _, results in groupby(report["results"], title):
        whole, *parts = results
        console.out(f"\n{title(whole)}", style="bold")
        console.out(
            f"{whole['examples']} examples, {whole['base_rate']:.0%} wrong (PR-AUC by chance), "
            f"{_SCORER[whole['scored_by']]}."
        )
        if whole["problem"]:
            console.out(f"{whole['problem']} With one class there is nothing to measure.")
            continue
        if min(whole["wrong"], whole["examples"] - whole["wrong"]) < _FEW:
            console.out(f"One class has under {_FEW}, too few to trust even the intervals.")
        print_table(console, _result_table(whole, report["detectors"]))
        if parts:
            published = report["protocol"] == "published"
            print_table(console, _parts_table(parts, "pr_auc" if published else "auroc"))
        for name, found in whole["detectors"].items():
            for reason, count in found["unscored"].items():
                console.out(printable(f"{name} left {count} unscored: {reason}"))
    console.out(f"\n{_LEGEND}", style="dim")


def print_ablations(console: Console, report: Row) -> None:
    console.out(
        printable(f"{report['model']}, recipe {report['recipe']}: {report['examples']} examples, ")
        + f"{report['wrong']} wrong, cross-validated by article."
    )
    table = new_table("varied", "value", "AUROC", "difference")
    for varied, rows in groupby(report["results"], lambda row: row["varied"]):
        for place, row in enumerate(rows):
            difference = "reference" if row["reference"] else ranged(row["difference"], "+.2f")
            cells = printable(row["value"]), ranged(row["auroc"]), difference
            table.add_row("" if place else varied, *cells)
    print_table(console, table)


def _result_table(result: Row, detectors: Row) -> Table:
    table = new_table("detector", *_HEADINGS)
    for name, found in result["detectors"].items():
        cells = ["–"]
        if found.get("auroc"):
            best = name == result["best_baseline"]
            half = next(at["accuracy"] for at in found["coverage"] if at["coverage"] == 0.5)
            cells = [
                ranged(found["auroc"]),
                "best baseline" if best else ranged(found["difference"], "+.2f"),
                *(_value(found[figure]) for figure in ("pr_auc", "pearson", "calibration_error")),
                _value(found["recall_at_10"]),
                f"{half:.2f}",
                _cost(found["cost"]),
            ]
        table.add_row(printable(name) + _MARKS.get(detectors[name]["role"], ""), *cells)
    return table


def _parts_table(parts: Sequence[Row], figure: str) -> Table:
    table = new_table(figure.upper().replace("_", "-"), *(part["part"] for part in parts))
    table.add_row("examples", *(str(part["examples"]) for part in parts))
    table.add_row("base rate", *(f"{part['base_rate']:.2f}" for part in parts))
    table.add_row("scored by", *(part["scored_by"] for part in parts))
    for name in dict.fromkeys(name for part in parts for name in part["detectors"]):
        found = (part["detectors"].get(name, {}).get(figure) for part in parts)
        table.add_row(printable(name), *map(_value, found))
    return table


def _value(estimate: Row | None) -> str:
    return "–" if estimate is None else f" {estimate['value']:.2f}"


def _cost(share: float) -> str:
    return " <0.1%" if share < 0.001 else f" {share:.1%}" if share < 0.1 else f" {share:,.0%}"
