"""Column names: ours, those of neighbouring tools, and those that the user maps to ours."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from groundling.errors import InputError
from groundling.files.cells import is_filled, parsed

logger = logging.getLogger(__name__)

ALIASES = {
    "prompt": ("question", "input", "user_input", "query", "instruction", "messages"),
    "answer": ("response", "output", "actual_output", "completion"),
    "context": ("contexts", "retrieved_contexts", "retrieval_context"),
}


@dataclass(frozen=True)
class _Mapped:
    names: dict[str, str] = field(default_factory=dict)  # the user's, by ours
    settled: set[str] = field(default_factory=set)  # found in a row, or warned of

    def warn_of_unfound(self, among: Iterable[str]) -> None:
        """Warn of mappings that found nothing, lest a typo pass for rows without a context."""
        for ours in sorted({*among} - self.settled):
            self.settled.add(ours)
            logger.warning(
                "--column %s=%s finds nothing. Check both names.", ours, self.names[ours]
            )


_mapped: ContextVar[_Mapped] = ContextVar("mapped")


def normal(name: str) -> str:
    """Normalise a column's name: `False Object` and `false-object` become `false_object`."""
    return "_".join(re.sub("[-\ufeff]", " ", name).lower().split())


@contextmanager
def mapping(pairs: Iterable[str]) -> Iterator[None]:
    """In this block, each `OURS=THEIRS` holds for every file that is read for a column `OURS`."""
    mapped = _Mapped()
    for pair in pairs:
        ours, _, theirs = map(str.strip, pair.partition("="))
        if not (normal(ours) and normal(theirs)):
            raise InputError(f"--column takes OURS=YOURS, such as answer=reply; not {pair!r}.")
        mapped.names[normal(ours)] = theirs
    token = _mapped.set(mapped)
    try:
        yield
        mapped.warn_of_unfound(mapped.names)
    finally:
        _mapped.reset(token)


def mapped_columns() -> dict[str, str]:
    return dict(_mapped.get(_Mapped()).names)


class Columns:
    """The columns that a reader looks for. A header may also be known by the `others`."""

    def __init__(self, wanted: Sequence[str], others: Sequence[str] = ()) -> None:
        self.wanted, self._all = wanted, _mapped.get(_Mapped())
        self.mapped = {ours: name for ours, name in self._all.names.items() if ours in wanted}
        self._flat = {ours: normal(name) for ours, name in self.mapped.items()}
        roots = (normal(re.split(r"[.\[]", name)[0]) for name in self.mapped.values())
        aliases = (alias for name in wanted for alias in ALIASES.get(name, ()))
        self._known = {*wanted, *aliases, *self._flat.values(), *roots, *others}

    def count(self, names: Iterable[str]) -> int:
        return len(self._known.intersection(map(normal, names)))

    def sources(self, row: Mapping[str, Any], settled: Collection[str] = ()) -> dict[str, str]:
        """Map our column names to the row's own, except for those that are `settled`."""
        found = {normal(name): name for name in row}
        chosen = {ours: found.get(theirs) for ours, theirs in self._flat.items()}
        taken = {*chosen, *self._flat.values(), *settled}
        found = {key: name for key, name in found.items() if key not in taken}
        for ours in (each for each in self.wanted if each not in (*chosen, *settled)):
            rivals = [alias for alias in ALIASES.get(ours, ()) if alias in found]
            if ours == "context" and (filled := [r for r in rivals if is_filled(row[found[r]])]):
                rivals = filled
                if ours in found and not is_filled(row[found[ours]]):
                    del found[ours]
            if rivals and ours not in found:
                if len(rivals) > 1:
                    raise InputError(
                        f"The {ours} could be `{rivals[0]}` or `{rivals[1]}`. "
                        f"Choose one, as in --column {ours}={rivals[0]}."
                    )
                found[ours] = found.pop(rivals[0])
        mapped = {ours: name for ours, name in chosen.items() if name is not None}
        self._all.settled.update(mapped)
        return found | mapped

    def nested(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return, by our names, the values of mappings that are JMESPath paths into the row."""
        columns = set(map(normal, row))
        paths = {ours: p for ours, p in self.mapped.items() if normal(p) not in columns}
        opened = {name: parsed(cell) for name, cell in row.items()} if paths else {}
        found = {ours: _search(path, opened) for ours, path in paths.items()}
        found = {ours: value for ours, value in found.items() if value is not None}
        self._all.settled.update(found)
        return found

    def warn_of_unfound(self) -> None:
        self._all.warn_of_unfound(self.mapped)


def _search(path: str, row: Mapping[str, Any]) -> Any:
    import jmespath

    try:
        return jmespath.search(path, row)
    except jmespath.exceptions.JMESPathError:
        return None  # as for a column's name with a space in it
