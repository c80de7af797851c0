"""Tables of figures with their intervals."""

from rich import box
from rich.console import Console
from rich.table import Table

from groundling.json_values import Row


def new_table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for heading in others:
        table.add_column(f" {heading}", justify="right")
    return table


def print_table(console: Console, table: Table) -> None:
    """Print a table at its full width, even in a pipe or a narrow window."""
    options = console.options.update_width(1000)
    table.width = console.measure(table, options=options).maximum
    console.print(table, crop=False)


def ranged(estimate: Row | None, form: str = ".2f") -> str:
    if estimate is None:
        return "–"
    value, (low, high) = estimate["value"], estimate["interval"]
    return f" {value:{form}} [{low:{form}}, {high:{form}}]"
