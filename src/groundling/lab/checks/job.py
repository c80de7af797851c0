"""Score a file of logged answers, a few rows at a time, whatever its size."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from groundling.answer import OBSERVER, STATES, Answer
from groundling.engines.identity import describe
from groundling.errors import GroundlingError, InputError
from groundling.files.cases import read_case, record_id
from groundling.files.exchanges import stored_result
from groundling.files.records import Record
from groundling.files.runs import Progress, Run, Workers, shards_of
from groundling.json_values import Row
from groundling.probes.digests import heads_digest, probe_digest
from groundling.scoring.check import BATCH, check_records
from groundling.scoring.setup import Setup


@dataclass(frozen=True)
class Failure:
    """A row that couldn't be scored."""

    id: str | int | None
    line: int
    error: str
    bad_input: bool

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, "line": self.line, "error": self.error}


@dataclass(frozen=True)
class Checker:
    setup: Setup
    writer: str | None
    evidence: bool
    rescores: bool = False  # the rows of a server's log that have a result
    is_ordinary: bool = True  # no probe, model or evidence is asked for that a log would lack

    @property
    def settings(self) -> dict[str, Any]:
        """All that a row's result depends on, besides the row. What isn't used is None."""
        setup = self.setup
        return {
            "model": describe(setup.model) if setup.has_model else None,
            "probe": probe_digest(setup.probe),
            "heads": heads_digest(setup.probe),
            "threshold": setup.threshold,
            "writer": self.writer,
            "grounding": setup.method,
            "evidence": self.evidence or None,
            "rescore": self.rescores or None,
            "verifier": setup.verification and setup.verification.settings,
        }

    def logged(self, record: Record) -> Answer | None:
        """The result that a server's log has for this row, if it is to be kept."""
        scoring = self.setup.scoring if self.is_ordinary and not self.rescores else None
        return stored_result(record.exchange, scoring) if record.exchange else None

    def level(self, record: Record, answer: Answer) -> float:
        """The risk above which a sentence of this row is flagged."""
        setup, case = self.setup, read_case(record, self.writer)
        if record.exchange and not {STATES, OBSERVER} & {*answer.signals}:
            setup = setup.without_model()
        is_foreign = setup.has_model and case.is_by_another(setup.model.name)
        return setup.level(answer.has_context, is_foreign)


def check_log(
    checker: Checker, records: Iterable[Record], run: Run | None
) -> Iterator[Answer | Failure]:
    """Yield each record's result, in order. With a `run`, finished shards are kept and reused."""
    if run:
        for row in run.map(partial(_stored, checker), records, BATCH):
            yield Failure(**row) if "error" in row else Answer.from_dict(row)
        return
    for _, shard in shards_of(records, BATCH):
        yield from _check_shard(checker, shard)


def check_ahead(
    checker: Checker, records: Iterable[Record], run: Run, workers: Workers, progress: Progress
) -> None:
    """Have the workers fill the run's missing shards, for `check_log` to read back."""
    run.map_ahead(workers, partial(_stored, checker), records, BATCH, progress)


def _stored(checker: Checker, shard: list[Record]) -> list[Row]:
    results = _check_shard(checker, shard)
    return [asdict(r) if isinstance(r, Failure) else r.to_dict() for r in results]


def _check_shard(checker: Checker, shard: list[Record]) -> list[Answer | Failure]:
    logged = [checker.logged(record) for record in shard]
    missing = (record for record, found in zip(shard, logged, strict=True) if not found)
    scored = check_records(checker.setup, missing, checker.writer, checker.evidence)
    results = [found or next(scored) for found in logged]
    return [
        Failure(record_id(record), record.line, str(result), isinstance(result, InputError))
        if isinstance(result, GroundlingError)
        else result
        for record, result in zip(shard, results, strict=True)
    ]
