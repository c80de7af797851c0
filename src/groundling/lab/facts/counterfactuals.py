"""Pair the facts that a model knows with false objects."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from groundling.errors import InputError
from groundling.files.rows import Complain
from groundling.files.runs import Progress, digest, open_run_for
from groundling.json_values import Row
from groundling.lab.facts.fact import Fact, parse_fact, sample
from groundling.lab.facts.local import LocalModel
from groundling.lab.facts.relations import Relation, Template
from groundling.text.mentions import mentions

_FACTS_A_SHARD = 128


@dataclass(frozen=True)
class Choice:
    count: int = 4
    pick: str = "least-likely"  # or most-likely, or random
    keep_unknown: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Triple:
    relation: Relation
    subject: str
    object: str

    @property
    def truths(self) -> list[str]:
        return self.relation.objects[self.subject]


def triples(relations: Sequence[Relation]) -> list[Triple]:
    return [
        Triple(relation, subject, object_)
        for relation in relations
        for subject, objects in relation.objects.items()
        for object_ in objects
    ]


def build_counterfactuals(
    model: LocalModel,
    relations: Sequence[Relation],
    choice: Choice,
    limit: int | None,
    out: Path | None,
    progress: Progress,
    complain: Complain,
) -> tuple[list[Fact], dict[str, int]]:
    """Return the false facts, and the count that remained after each step."""
    chosen, builder = sample(triples(relations), limit, choice.seed), Builder(model, choice)
    source = digest([[r.name, list(map(asdict, r.templates)), r.objects] for r in relations])
    settings = {**model.settings, **asdict(choice), "input": source, "sampled": limit is not None}
    facts: dict[tuple[str, str, str], Fact] = {}
    known, short = 0, Counter[str]()
    with open_run_for(out, "counterfactuals", settings) as run:
        rows = run.map(builder.build, chosen, _FACTS_A_SHARD)
        for done, (triple, row) in enumerate(zip(chosen, rows, strict=True), 1):
            known += row["known"]
            if row["known"] or choice.keep_unknown:
                short[triple.relation.name] += len(row["facts"]) < choice.count
            for fact in map(parse_fact, row["facts"]):  # two true objects may draw the same one
                facts.setdefault((fact.subject, fact.relation, fact.false_object), fact)
            progress("facts", done, len(chosen))
    for relation in relations:
        if short[relation.name]:
            complain(
                f"{relation.place}: `{relation.name}` has too few objects to give "
                f"{short[relation.name]} of its facts {choice.count} false ones. "
                "Add facts with other objects, or lower --count."
            )
    if not known and not choice.keep_unknown:
        raise InputError(
            f"{model.name} knows none of these facts, so no passage could conflict with its "
            "memory. Choose another model or template, or add --keep-unknown and a new --out."
        )
    counts = {"true facts": len(chosen), "known to the model": known, "false facts": len(facts)}
    return list(facts.values()), counts


class Builder:
    """Picks false objects by their next-token probability, with one pass per fact and template."""

    def __init__(self, model: LocalModel, choice: Choice) -> None:
        self._model, self._choice = model, choice
        self._first_token = cache(model.first_token)
        self._pools: dict[str, tuple[list[str], Tensor]] = {}

    def build(self, shard: list[Triple]) -> list[Row]:
        queries = [each.query(t.subject) for t in shard for each in t.relation.templates]
        following, rows = self._model.next_tokens(queries), []
        for triple in shard:
            token, tried = self._first_token(triple.object), []
            for template in triple.relation.templates:
                if isinstance(log_p := next(following), InputError):
                    raise InputError(f"{triple.relation.place}, {triple.subject[:40]}: {log_p}")
                tried.append((template, log_p))
            template, log_p = max(tried, key=lambda pair: float(pair[1][token]))
            known = int(log_p.argmax()) == token
            wanted = known or self._choice.keep_unknown
            facts = self._falsify(triple, template, log_p) if wanted else []
            rows.append({"known": known, "facts": [fact.to_dict() for fact in facts]})
        return rows

    def candidates(self, triple: Triple) -> list[str]:
        return [name for name in self._objects(triple.relation)[0] if _is_false(name, triple)]

    def _objects(self, relation: Relation) -> tuple[list[str], Tensor]:
        """Return all of a relation's objects, sorted, and their first tokens."""
        if relation.name not in self._pools:
            names = sorted({name for objects in relation.objects.values() for name in objects})
            self._pools[relation.name] = names, torch.tensor(list(map(self._first_token, names)))
        return self._pools[relation.name]

    def _ranked(self, triple: Triple, log_p: Tensor) -> Iterator[str]:
        """Iterate lazily over the candidate false objects, in the order of `Choice.pick`."""
        if self._choice.pick == "random":
            seed = f"{self._choice.seed} {triple.relation.name} {triple.subject}"
            random.Random(seed).shuffle(drawn := self.candidates(triple))
            return iter(drawn)
        names, tokens = self._objects(triple.relation)
        order = log_p[tokens].argsort(descending=self._choice.pick == "most-likely", stable=True)
        return (names[place] for place in order.tolist() if _is_false(names[place], triple))

    def _falsify(self, triple: Triple, template: Template, log_p: Tensor) -> list[Fact]:
        # A name that starts as a true one does has no probability of its own: it is a last resort.
        true_tokens = set(map(self._first_token, triple.truths))
        probabilities: dict[str, float | None] = {}
        alike = []
        for name in self._ranked(triple, log_p):
            if (token := self._first_token(name)) in true_tokens:
                alike.append(name)
            else:
                probabilities[name] = float(f"{float(log_p[token].double().exp()):.4g}")
            if len(probabilities) == self._choice.count:
                break
        return [
            Fact(
                subject=triple.subject,
                relation=triple.relation.name,
                query=template.query(triple.subject),
                false_object=name,
                true_object=triple.object,
                other_true_objects=tuple(true for true in triple.truths if true != triple.object),
                plausibility=probabilities.get(name),
                lemma=template.lemma,
                link=template.link,
            )
            for name in [*probabilities, *alike][: self._choice.count]
        ]


def _is_false(name: str, triple: Triple) -> bool:
    """Return whether `name` differs from the subject and overlaps none of the true objects."""

    def overlaps(first: str, second: str) -> bool:
        return first.lower() in second.lower() and mentions(second, first)

    return name != triple.subject and not any(
        overlaps(name, true) or overlaps(true, name) for true in triple.truths
    )
