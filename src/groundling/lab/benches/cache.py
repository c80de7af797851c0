"""A cache in the run folder. Each result is keyed by its inputs, and stored with its duration.

So a run may be repeated with other sets, limits or detectors, and does only what is new.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, TypeVar

from groundling.errors import GroundlingError
from groundling.files.runs import Run, digest
from groundling.json_values import Row

T = TypeVar("T")
V = TypeVar("V")


@dataclass(frozen=True)
class Timed(Generic[V]):
    value: V
    seconds: float


def timed(work: Callable[[list[T]], Sequence[V]], inputs: list[T]) -> list[Timed[V]]:
    """Run `work` on a batch, and divide its time evenly among the results."""
    began, values = perf_counter(), work(inputs)
    seconds = perf_counter() - began
    return [Timed(value, seconds / len(values)) for value in values]


def key_of(*parts: Any) -> str:
    return digest(parts)[:24]


class Cache:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._kinds: dict[str, dict[str, Row]] = {}

    def get(
        self,
        kind: str,
        inputs: Sequence[T],
        key: Callable[[T], str],
        work: Callable[[list[T]], Sequence[Any]],
        prepare: Callable[[], object] = lambda: None,
    ) -> list[Timed[Any]]:
        """Return a value for each input, running `work` on those that aren't cached.

        `prepare` runs before `work`, and isn't timed. An error value is returned, but not
        cached.
        """
        known, keys = self._rows(kind), list(map(key, inputs))
        missing = {k: each for k, each in zip(keys, inputs, strict=True) if k not in known}
        made: dict[str, Timed[Any]] = {}
        if missing:
            prepare()
            made = dict(zip(missing, timed(work, list(missing.values())), strict=True))
        if rows := [
            {"key": k, "value": each.value, "seconds": each.seconds}
            for k, each in made.items()
            if not isinstance(each.value, GroundlingError)
        ]:
            self.run.write(f"{kind}-{rows[0]['key']}", rows)
            known.update((row["key"], row) for row in rows)
        return [made.get(k) or Timed(known[k]["value"], known[k]["seconds"]) for k in keys]

    def has(self, kind: str, key: str) -> bool:
        return key in self._rows(kind)

    def one(self, kind: str, key: str, work: Callable[[], Any]) -> Any:
        return self.get(kind, [key], str, lambda _: [work()])[0].value

    def _rows(self, kind: str) -> dict[str, Row]:
        if kind not in self._kinds:
            shards = self.run.folder.glob(f"{kind}-*.jsonl")
            rows = (row for shard in sorted(shards) for row in self.run.read(shard.stem))
            self._kinds[kind] = {row["key"]: row for row in rows}
        return self._kinds[kind]
