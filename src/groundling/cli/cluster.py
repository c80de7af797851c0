"""The flag `--ray [ADDRESS]`, which long jobs have in common."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

_ADDRESS = re.compile(r"auto|local|(\w+://)?[\w.\[\]:-]+:\d+")
_ANY = "any"

Ray = Annotated[
    str | None,
    typer.Option(
        metavar="[ADDRESS]",
        help="Run the model on Ray: at this address, or else the running cluster or a new one.",
    ),
]


class Command(TyperCommand):
    """Typer has no option whose value may be left out, so a bare `--ray` is given one here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        pairs = zip(args, [*args[1:], ""], strict=False)
        filled = [
            f"--ray={_ANY}" if word == "--ray" and not _ADDRESS.fullmatch(following) else word
            for word, following in pairs
        ]
        return super().parse_args(ctx, filled)


def address(flag: str | None) -> str | bool | None:
    return True if flag == _ANY else flag
