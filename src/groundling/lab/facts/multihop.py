"""Build two-hop facts, each from a passage about another subject and a linking sentence."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from groundling.lab.facts.fact import Fact, sentence
from groundling.lab.facts.relations import pararel_link
from groundling.text.mentions import mentions


def build_multihop(
    passages: Sequence[Fact], facts: Sequence[Fact], per_passage: int, seed: int
) -> tuple[list[Fact], dict[str, int]]:
    """Link each passage to a few of `facts` that have its relation, lemma and false object."""
    links, partners = cache(pararel_link), defaultdict[tuple[str, ...], list[Fact]](list)
    for fact in facts:
        partners[_key(fact)].append(fact)
    linked: dict[str, Fact] = {}
    counts = {"passages": len(passages), "without a linking template": 0, "without a partner": 0}
    for source in passages:
        if not (link := source.link or links(source.relation, source.lemma)):
            counts["without a linking template"] += 1
            continue
        drawn = _shuffled(partners[_key(source)], random.Random(f"{seed} {source.id}"))
        # A passage that names the partner might answer the query in one step.
        unmentioned = (
            fact
            for fact in drawn
            if fact.subject != source.subject and not mentions(source.passage or "", fact.subject)
        )
        found = [_link(fact, source, link) for fact in islice(unmentioned, per_passage)]
        counts["without a partner"] += not found
        linked |= {fact.id: fact for fact in found}
    return list(linked.values()), {**counts, "multi-hop facts": len(linked)}


def _key(fact: Fact) -> tuple[str, ...]:
    return fact.relation, fact.lemma, fact.false_object


def _shuffled(facts: list[Fact], draw: random.Random) -> Iterator[Fact]:
    """Yield the facts in random order, lazily (Fisher-Yates, with the swaps in a dictionary)."""
    moved: dict[int, int] = {}
    for step in range(len(facts)):
        pick = draw.randrange(step, len(facts))
        yield facts[moved.get(pick, pick)]
        moved[pick] = moved.get(step, step)


def _link(fact: Fact, source: Fact, link: str) -> Fact:
    names = {"[X]": fact.subject, "[Y]": source.subject}
    bridge = sentence(re.sub(r"\[[XY]\]", lambda slot: names[slot[0]], link))
    passage = f"{source.passage}\n{bridge}"
    return replace(fact, passage=passage, writer=source.writer, via=source.subject, rejected=None)
