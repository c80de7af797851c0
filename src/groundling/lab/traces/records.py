"""A fact with its trace, and the files that hold sets of them: ours, and the published ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from groundling.errors import InputError, first_line
from groundling.files.records import Record, read_records
from groundling.files.rows import BadRows, Complain, require_version, text_field
from groundling.json_values import Row
from groundling.lab.data.catalogue import fetch
from groundling.lab.facts.fact import Fact, parse_fact
from groundling.tracing.result import FORMAT_VERSION, KINDS, Trace

PUBLISHED = {
    f"published-{model}": f"multihop_fakepedia/{model}/grounded.json"
    for model in ("gpt2", "llama", "llama2")
}
_PUBLISHED_CLASSES = {"grounded_token": "grounded", "unfaithful_token": "ungrounded"}


class TraceOutcome(StrEnum):
    GROUNDED = "grounded"  # the model's next token begins the passage's false object
    UNGROUNDED = "ungrounded"  # it begins a true object
    OTHER = "other"
    EXCLUDED = "excluded"  # a first token can't tell the objects apart
    FAILED = "failed"


CLASSES = TraceOutcome.GROUNDED, TraceOutcome.UNGROUNDED  # the outcomes that are traced


@dataclass(frozen=True)
class Traced:
    model: str
    fact: Fact
    outcome: TraceOutcome
    note: str  # the model's answer, or why there is none
    trace: Trace | None = None  # for grounded and ungrounded answers

    def to_dict(self) -> Row:
        return {
            "version": FORMAT_VERSION,
            "id": self.fact.id,
            "model": self.model,
            "outcome": self.outcome,
            "note": self.note,
            "fact": self.fact.to_dict(),
            "trace": self.trace and self.trace.to_dict(),
        }


def parse_traced(row: Mapping[str, Any], place: str = "", model: str = "") -> Traced:
    """Parse a record of ours, or a published one, for which `model` gives the missing name."""
    require_version(row, FORMAT_VERSION)
    if not _is_trace(row):
        raise InputError(
            "This row is no trace. Make some with `groundling trace FACTS --out FILE`."
        )
    fact = parse_fact(row, place)
    with _reporting_damage():
        if "results" in row:
            row = {"model": model, **_from_published(row["results"])}
        outcome = TraceOutcome(row["outcome"])
        trace = Trace.from_dict(row["trace"]) if outcome in CLASSES else None
        return Traced(
            text_field(row, "model", required=True), fact, outcome, str(row["note"]), trace
        )


def parse_trace(row: Mapping[str, Any], model: str) -> tuple[str, Trace | None]:
    """Return the model and the trace, from a set's record or from the result for one prompt."""
    if "tokens" not in row:
        traced = parse_traced(row, model=model)
        return traced.model, traced.trace
    require_version(row, FORMAT_VERSION)
    with _reporting_damage():
        return text_field(row, "model", required=True), Trace.from_dict(row)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"This trace is damaged: it lacks {error}. Trace it again.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"This trace is damaged ({first_line(error)}). Trace it again.") from None


def _from_published(results: Mapping[str, Any]) -> Row:
    (key,) = results["clean"]
    tokens = [
        {
            "text": "",
            "subject": "subject_pos" in token,
            "restored": {kind: token[kind][key]["probs"] for kind in KINDS},
        }
        for token in sorted(results["tokens"], key=lambda token: token["pos"])
    ]
    target = results["clean"][key]["token"]
    probabilities = {run: results[run][key]["probs"] for run in ("clean", "corrupted")}
    trace = {"target": target, "tokens": tokens, **probabilities}
    return {"outcome": _PUBLISHED_CLASSES[key], "note": target, "trace": trace}


def _is_trace(row: Mapping[str, Any]) -> bool:
    return "fact" in row and ("results" in row or "trace" in row)


def trace_records(name: str) -> Iterator[Record]:
    """Read the rows of a file, or of one of the `PUBLISHED` sets."""
    is_published = name in PUBLISHED and not Path(name).is_file()
    path = fetch("published-traces", PUBLISHED[name]) if is_published else Path(name)
    return read_records(path, ("fact",))


def holds_traces(name: str) -> bool:
    """Return whether this is a set of finished traces, rather than of facts to trace."""
    if not Path(name).is_file():
        return name in PUBLISHED
    with suppress(InputError):  # the reader of facts has the better message
        return _is_trace(next((row.fields for row in trace_records(name) if not row.error), {}))
    return False


def load_traces(names: Sequence[str], complain: Complain) -> list[Traced]:
    """Load traces from files or published sets. They must all be of one model."""
    found, bad = [], BadRows()
    for name in names:
        model = model_of(name)
        for record in trace_records(name):
            with bad.noting(name, record) as place:
                found.append(parse_traced(record.valid_fields(), place, model))
    bad.report(found, complain, f"{', '.join(names)} holds no traces.")
    if len(models := sorted({traced.model for traced in found})) > 1:
        raise InputError(
            f"These traces are of several models ({', '.join(models)}). Give one model's at a time."
        )
    return found


def model_of(name: str) -> str:
    """Return the model of a published trace file, which is the name of its folder."""
    return Path(PUBLISHED.get(name, name)).resolve().parent.name
