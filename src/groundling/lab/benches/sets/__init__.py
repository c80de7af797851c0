"""The sets, by name. A new one is a function that gives its items or questions, and a line here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from groundling.errors import InputError
from groundling.files.sources import STDIN
from groundling.lab.benches.items import Item, Question, first
from groundling.lab.benches.sets import questions
from groundling.lab.benches.sets.bump import bump
from groundling.lab.benches.sets.descriptions import descriptions
from groundling.lab.benches.sets.faithbench import faithbench
from groundling.lab.benches.sets.files import labelled_file
from groundling.lab.benches.sets.halueval import halueval
from groundling.lab.benches.sets.helm import helm
from groundling.lab.benches.sets.ragtruth import ragtruth
from groundling.lab.benches.sets.selection import SPLITS, Selection
from groundling.lab.benches.sets.summedits import summedits
from groundling.lab.data.questions import load_everyday, load_nq_open, load_triviaqa

SETS: dict[str, Callable[[Selection], Sequence[Item | Question]]] = {
    "triviaqa": partial(questions.closed_book, load_triviaqa),
    "nq-open": partial(questions.closed_book, load_nq_open),
    "pararel": questions.pararel,
    "everyday": partial(questions.closed_book, load_everyday),
    "xquad": questions.xquad,
    "xquad-wrong": partial(questions.xquad, misled=True),
    "descriptions": descriptions,
    "helm": helm,
    "ragtruth": ragtruth,
    "faithbench": faithbench,
    "halueval": halueval,
    "summedits": summedits,
    "bump": bump,
}


@dataclass(frozen=True)
class Set:
    name: str
    split: str
    entries: Sequence[Item | Question]
    problems: list[str] = field(default_factory=list)  # with a user's rows

    def first(self, sources: int | None) -> "Set":
        return replace(self, entries=first(self.entries, sources))


def load_set(
    name: str, split: str | None, seed: int, published: bool = False, writer: str | None = None
) -> Set:
    """Load a set, `SET:PART` or a file. The default split is `dev` for a set, `all` for a file."""
    if split not in (*SPLITS, None):
        raise InputError(f"Unknown split {split!r}. Use one of: {', '.join(SPLITS)}.")
    known, _, part = name.partition(":")
    if published and known != "helm":
        raise InputError(f"The published protocol is HELM's. Leave it out for {name}.")
    if known in SETS:
        entries = SETS[known](selection := Selection(split or "dev", seed, published))
        return Set(name, selection.split, _part(entries, known, part) if part else entries)
    if not (Path(name).exists() or Path(name) == STDIN):
        raise InputError(f"{name} is no file and no set. The sets are: {', '.join(SETS)}.")
    items, problems = labelled_file(
        Path(name), selection := Selection(split or "all", seed), writer
    )
    if not items:
        empty = f"{name} has no rows to use. Each needs a `prompt`, an `answer` and a `label`."
        raise InputError(problems[0] if problems else empty)
    return Set(name, selection.split, items, problems)


def _part(entries: Sequence[Item | Question], name: str, part: str) -> list[Item]:
    items = [entry for entry in entries if isinstance(entry, Item)]
    if part not in (parts := sorted({item.part for item in items} - {""})):
        raise InputError(f"{name} has no part {part!r}. It has: {', '.join(parts) or 'none'}.")
    return [item for item in items if item.part == part]
