"""A false fact, and the files that hold sets of them."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from groundling.errors import InputError
from groundling.files.records import read_records
from groundling.files.rows import BadRows, Complain, require_version, spelled_alike, text_field
from groundling.files.runs import digest
from groundling.files.saving import write_lines
from groundling.json_values import Row
from groundling.lab.data.catalogue import fetch

FORMAT_VERSION = 1
PUBLISHED = {
    "fakepedia-base": "fakepedia/base_fakepedia.json",
    "fakepedia-multihop": "fakepedia/multihop_fakepedia.json",
    "fakepedia-base-subset": "descriptive_analysis/base_fakepedia/gpt-4-1106-preview.json",
    "fakepedia-multihop-subset": "descriptive_analysis/multihop_fakepedia/gpt-4-1106-preview.json",
}
_COLUMNS = ("subject", "query", "false_object", "true_object", "passage", "relation")

T = TypeVar("T")


@dataclass(frozen=True)
class Fact:
    """A counterfactual: `query` really ends in `true_object`, but `passage` says `false_object`."""

    subject: str
    relation: str
    query: str
    false_object: str
    true_object: str
    other_true_objects: tuple[str, ...] = ()
    plausibility: float | None = None  # the builder's probability of the false object's first token
    lemma: str = ""  # shared by templates that say the same thing
    link: str | None = None  # a template that gives [X] the same object as [Y]
    passage: str | None = None
    writer: str | None = None
    via: str | None = None  # multi-hop: the subject that the passage is about
    rejected: str | None = None  # the filter that the passage failed
    place: str = field(default="", compare=False)  # the file and line, for messages

    @property
    def id(self) -> str:
        identity = self.subject, self.relation, self.query, self.false_object, self.passage
        return digest(identity)[:16]

    @property
    def true_objects(self) -> tuple[str, ...]:
        return self.true_object, *self.other_true_objects

    def statement(self, object_: str) -> str:
        return sentence(f"{self.query} {object_}")

    def to_dict(self) -> Row:
        fields = {k: v for k, v in asdict(self).items() if k != "place" and v not in (None, "", ())}
        return {
            "version": FORMAT_VERSION,
            "synthetic": True,
            "false": True,
            "id": self.id,
            **fields,
        }


def sentence(text: str) -> str:
    """End the text with exactly one full stop, even after `Ltd.`"""
    return text.rstrip(" .") + "."


def parse_fact(row: Mapping[str, Any], place: str = "") -> Fact:
    """Parse a record of ours, a user's row, or a published Fakepedia record."""
    if isinstance(row.get("fact"), dict):
        row = row["fact"]
    if isinstance(parent := row.get("fact_parent"), dict):
        names = {"relation": "rel_p_id", "lemma": "rel_lemma", "passage": "fact_paragraph"}
        row = {**row, **{ours: row.get(theirs) for ours, theirs in names.items()}}
        row |= {"false_object": row.get("object"), "true_object": parent.get("object")}
    require_version(row, FORMAT_VERSION)
    texts: dict[str, Any] = {name: text_field(row, name, required=True) for name in _COLUMNS[:4]}
    texts |= {name: text_field(row, name) for name in ("relation", "lemma")}
    texts |= {
        n: text_field(row, n) or None for n in ("link", "passage", "writer", "via", "rejected")
    }
    fact = Fact(
        **texts,
        other_true_objects=_names(row, "other_true_objects"),
        plausibility=_probability(text_field(row, "plausibility")),
        place=place,
    )
    if fact.false_object.casefold() in map(str.casefold, fact.true_objects):
        raise InputError(f"`{fact.false_object}` is given as both true and false.")
    return fact


def _names(row: Mapping[str, Any], column: str) -> tuple[str, ...]:
    cells = row.get(column) or []
    cells = cells if isinstance(cells, list | tuple) else [cells]
    return tuple(filter(None, (text_field({column: cell}, column) for cell in cells)))


def _probability(text: str) -> float | None:
    try:
        value = float(text.replace(",", ".")) if text else None
    except ValueError:
        value = -1
    if value is not None and not 0 <= value <= 1:
        raise InputError(f"`plausibility` is a probability, not {text!r}.")
    return value


def load_facts(name: str | Path, complain: Complain, *, with_passages: bool = False) -> list[Fact]:
    """Load the facts of a file, or of one of the `PUBLISHED` sets."""
    path = Path(name)
    if not path.is_file() and str(name) in PUBLISHED:
        path = fetch("fakepedia", PUBLISHED[str(name)])
    elif not path.suffix and not path.exists() and str(name) != "-":
        raise InputError(f"There is no fact set {name}. Give a file, or: {', '.join(PUBLISHED)}.")
    facts: dict[str, Fact] = {}
    bad = BadRows()
    for record in spelled_alike(read_records(path, _COLUMNS), "relation"):
        with bad.noting(name, record) as place:
            fact = parse_fact(record.valid_fields(), place)
            if with_passages and not fact.passage:
                raise InputError("This fact has no `passage`. Run `groundling facts passages`.")
            if fact.id in facts:
                raise InputError(f"This fact is a duplicate of {facts[fact.id].place}.")
            facts[fact.id] = fact
    bad.report(facts, complain, f"{name} holds no facts.")
    return list(facts.values())


def save_facts(facts: Iterable[Fact], path: Path) -> None:
    write_lines(path, (fact.to_dict() for fact in facts))


def rejects_beside(path: Path) -> Path:
    """Return the path of the file for the passages that failed a filter."""
    return path.with_name(f"{path.stem}.rejected.jsonl")


def sample(items: Sequence[T], limit: int | None, seed: int) -> list[T]:
    """Return all items in order, or `limit` random ones. A larger sample extends a smaller."""
    return list(items) if limit is None else random.Random(seed).sample(items, len(items))[:limit]
