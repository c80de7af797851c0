"""What is to be done about a doubtful sentence before it is shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from groundling.errors import InputError

Search = Callable[[str], Sequence[str]]

GROUND, RETRIEVE, BEST_OF, ABSTAIN, STOP = "ground", "retrieve", "best-of", "abstain", "stop"
KINDS = (GROUND, RETRIEVE, BEST_OF, ABSTAIN, STOP)  # in the order in which they act


@dataclass(frozen=True)
class Guard:
    """`kind` is ground, retrieve, best-of, abstain or stop, or several with commas between.

    `candidates` is for best-of, `strength` for ground, and `notice` for abstain and stop. Retrieve
    looks in `search` at most `searches` times an answer. That is a file or folder of documents, or
    a function from a query to texts, the best first.
    """

    kind: str
    candidates: int = 4
    search: Search | str | Path | None = None
    searches: int = 2
    strength: float = 1.0
    notice: str = "[Withheld as doubtful.]"

    def __post_init__(self) -> None:
        kinds = self.kinds
        if unknown := sorted(kinds.difference(KINDS)):
            raise InputError(f"There is no guard {unknown[0]!r}. Use: {', '.join(KINDS)}.")
        rules = {
            "Give the guard abstain or the guard stop, not both": not {ABSTAIN, STOP} <= kinds,
            "The guard retrieve needs documents to search (--documents, or `search`)": (
                RETRIEVE not in kinds or self.search is not None
            ),
            "A guard's candidates must be from 1 to 64": 1 <= self.candidates <= 64,
            "A guard's searches must be 1 or more": self.searches >= 1,
            "A guard's strength must be above 0 and at most 10": 0 < self.strength <= 10,
            "A guard's notice must say something": bool(self.notice.strip()),
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"{rule}.")

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(name.strip() for name in self.kind.split(","))

    @property
    def withholds(self) -> bool:
        return bool(self.kinds & {ABSTAIN, STOP})


def as_guard(guard: object) -> Guard | None:
    if isinstance(guard, str):
        return Guard(guard)
    if guard is None or isinstance(guard, Guard):
        return guard
    raise InputError("A guard is a name, such as 'abstain', or a groundling.Guard.")


def steering(guard: Guard | None, has_documents: bool) -> float:
    """How hard a local model is to be steered toward its documents."""
    if not (guard and GROUND in guard.kinds):
        return 0
    if not (has_documents or RETRIEVE in guard.kinds):
        raise InputError("The guard ground leans on a context, and there is none. Give one.")
    return guard.strength
