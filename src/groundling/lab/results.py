"""The base of the lab's results, which print, display in a notebook, and convert to JSON."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from io import StringIO

from rich.console import Console

from groundling.display import notebook_block
from groundling.json_values import Row

logger = logging.getLogger(__name__)

_NOTEBOOK_WIDTH = 120  # characters
_AS_IN_A_TERMINAL = "white-space: pre; font-family: monospace; line-height: 1.3; overflow-x: auto"


class Problems(list[str]):
    """Messages about skipped rows. Calling it adds one and logs it."""

    def __call__(self, problem: str) -> None:
        self.append(problem)
        logger.error("%s", problem)


@dataclass(frozen=True, repr=False)
class Report:
    """A job's result. `summary` is what `--json` prints, and `problems` lists the skipped rows."""

    summary: Row
    problems: list[str]
    _print: Callable[[Console, Row], None] = field(compare=False)

    def to_dict(self) -> Row:
        return self.summary

    def show(self) -> None:
        """Print it as the command does."""
        self._print(Console(highlight=False, markup=False, emoji=False), self.summary)

    def __repr__(self) -> str:
        return self._recorded().export_text()

    def _repr_html_(self) -> str:
        markup = self._recorded().export_html(inline_styles=True, code_format="{code}")
        return notebook_block([markup], _AS_IN_A_TERMINAL)

    def _recorded(self) -> Console:
        console = Console(
            file=StringIO(),
            record=True,
            width=_NOTEBOOK_WIDTH,
            force_jupyter=False,
            highlight=False,
            markup=False,
            emoji=False,
        )
        self._print(console, self.summary)
        if self.problems:
            console.out(f"{len(self.problems)} rows were left out; see `problems`.", style="bold")
        return console
