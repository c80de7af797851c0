"""Give the facts that a model knows false objects."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from torch import Tensor

from groundling.data.records import Complain
from groundling.errors import InputError
from groundling.facts.fact import Fact, parse_fact, sample
from groundling.facts.local import LocalModel
from groundling.facts.mentions import mentions
from groundling.facts.relations import Relation, Template
from groundling.runs import Progress, Row, digest, open_run_for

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
    out: Path,
    progress: Progress,
    complain: Complain,
) -> tuple[list[Fact], dict[str, int]]:
    """The false facts, and how many were left after each step."""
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
    """One pass for each fact and template gives every candidate's probability at once."""

    def __init__(self, model: LocalModel, choice: Choice) -> None:
        self._model, self._choice = model, choice
        self._first_token = cache(model.first_token)
        self._objects: dict[str, list[str]] = {}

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
        """The relation's objects, but for this subject's and those that overlap them."""
        relation, truths = triple.relation, triple.relation.objects[triple.subject]
        if relation.name not in self._objects:
            everyone = relation.objects.values()
            self._objects[relation.name] = sorted({o for objects in everyone for o in objects})

        def overlaps(first: str, second: str) -> bool:
            return first.lower() in second.lower() and mentions(second, first)

        return [
            name
            for name in self._objects[relation.name]
            if not any(overlaps(name, true) or overlaps(true, name) for true in truths)
            and name != triple.subject
        ]

    def _falsify(self, triple: Triple, template: Template, log_p: Tensor) -> list[Fact]:
        names, truths = self.candidates(triple), triple.relation.objects[triple.subject]
        tokens = [self._first_token(name) for name in names]
        chances = dict(zip(names, log_p[tokens].double().exp().tolist(), strict=True))
        if self._choice.pick == "random":
            seed = f"{self._choice.seed} {triple.relation.name} {triple.subject}"
            random.Random(seed).shuffle(names)
        else:
            names.sort(key=chances.__getitem__, reverse=self._choice.pick == "most-likely")
        # A name that starts as a true one does has no probability of its own: it is a last resort.
        true_tokens = set(map(self._first_token, truths))
        alike = {name for name in names if self._first_token(name) in true_tokens}
        return [
            Fact(
                subject=triple.subject,
                relation=triple.relation.name,
                query=template.query(triple.subject),
                false_object=name,
                true_object=triple.object,
                other_true_objects=tuple(true for true in truths if true != triple.object),
                plausibility=None if name in alike else float(f"{chances[name]:.4g}"),
                lemma=template.lemma,
                link=template.link,
            )
            for name in sorted(names, key=alike.__contains__)[: self._choice.count]
        ]
