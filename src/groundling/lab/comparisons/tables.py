"""Print a comparison."""

from rich.console import Console

from groundling.display import printable
from groundling.json_values import Row
from groundling.lab.tables import new_table, print_table, ranged

_SHOWN = 5  # of the answers that changed most
_VERDICTS = {
    "better": "B is better than A.",
    "worse": "B is worse than A.",
    "unclear": "No clear difference between A and B.",
}


def print_comparison(console: Console, summary: Row) -> None:
    console.out(_VERDICTS[summary["verdict"]], style="bold")
    table = new_table("", "answers", "flagged", "unchecked")
    for key in "ab":
        side = summary[key]
        shares = (
            side[name] and side[name] | {"value": side[name]["share"]}
            for name in summary["difference"]
        )
        name = printable(f"{key.upper()}: {side['name']}")
        table.add_row(name, str(side["answers"]), *(ranged(each, ".1%") for each in shares))
    table.add_row(
        "B less A", "", *(ranged(each, "+.1%") for each in summary["difference"].values())
    )
    print_table(console, table)
    if summary["paired"]:
        console.out(f"\n{summary['paired']} questions were answered on both sides.")
    for each in summary["changed"][:_SHOWN]:
        console.out(printable(f"\n{each['question'][-100:]}"), style="bold")
        for key in "ab":
            sentence = " ".join(each[key]["sentence"].split())
            console.out(printable(f"  {key.upper()} {each[key]['risk']:.2f}  {sentence}"))
