"""Short cases made by rule, in which the words match and only their place decides.

A value belongs to another document's subject, or to a superseded document; or an answer says that
the documents are silent. All are about invented things.
"""

import re
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import forms

from groundling.answer import CONTRADICTED, NO_CLAIM, SUPPORTED
from groundling.lab.fitting.datasets.support.made import KINDS, Attribute, fill
from groundling.lab.fitting.datasets.support.values import invent_name

# The openings of an old document and of the one that replaces it. A and B are their years.
_VERSIONS = [
    ("# Fact sheet, A edition", "# Fact sheet, B edition\nThis replaces all earlier editions."),
    ("Archived page. Kept for reference only.", "Last updated: March B."),
    ("# Details (obsolete)", "# Details"),
    ("Notice of 4 May A.", "Correction of 9 June B: the notice of 4 May is withdrawn."),
    ("Version 1.2, valid until the end of A.", "Version 2.0, valid from January B."),
    ("Draft, not approved.", "Final text, as approved."),
    ("Original agreement.", "Addendum: the following takes the place of the original terms."),
    ("## Former information\nThis page is out of date.", "## Current information"),
]


class Composed(NamedTuple):
    documents: list[str]
    question: str
    answer: str
    allowed: frozenset[str]
    blamed: str


class _Things(NamedTuple):
    """Two invented things of one kind, which differ in every attribute."""

    subjects: list[str]
    told: list[Attribute]
    untold: Attribute
    values: list[list[str]]  # for each thing and each attribute that is told


def _things(draw: Random) -> _Things:
    nouns, attributes = draw.choice(list(KINDS.items()))
    *told, untold = draw.sample([each for each in attributes if not each.denials], 4)
    subjects = [f"{invent_name(draw)} {draw.choice(nouns)}" for _ in range(2)]
    values = [[each.value(draw).spellings[0] for each in told] for _ in subjects]
    is_distinct = all(a != b for a, b in zip(*values, strict=True))
    return _Things(subjects, told, untold, values) if is_distinct else _things(draw)


def _described(draw: Random, subject: str, told: list[Attribute], values: list[str]) -> str:
    """Only the first sentence names the subject."""
    later = f"the {subject.split()[-1].lower()}"
    said = zip(told, [subject, later, later], values, strict=True)
    return " ".join(f"{each.say(draw, name, value)}." for each, name, value in said)


def _pair(draw: Random, things: _Things, documents: list[str], also: bool) -> Iterator[Composed]:
    """Yield an answer with the first thing's value, and its twin with the second's."""
    at, subject = draw.choice([1, 2]), things.subjects[0]
    asked, seed = things.told[at], draw.random()
    first = things.told[0].say(draw, subject, things.values[0][0])
    for wrong, values in enumerate(things.values):
        answer = f"{asked.say(Random(seed), subject, values[at])}."
        if also:
            rest = answer.replace(subject, "it")
            answer = f"{first}, and {rest[0].lower()}{rest[1:]}"
        verdict = frozenset([CONTRADICTED if wrong else SUPPORTED])
        yield Composed(
            documents, fill(asked.question, subject), answer, verdict, values[at] * wrong
        )


def with_other_documents(draw: Random) -> Iterator[Composed]:
    things = _things(draw)
    each = zip(things.subjects, things.values, strict=True)
    documents = [_described(draw, subject, things.told, values) for subject, values in each]
    return _pair(draw, things, draw.sample(documents, 2), draw.random() < 0.5)


def with_older_documents(draw: Random) -> Iterator[Composed]:
    things, year = _things(draw), draw.randint(2018, 2025)
    years = {"A": str(year), "B": str(year + draw.randint(1, 3))}
    documents = [
        re.sub(r"\b[AB]\b", lambda found: years[found[0]], opening)
        + f"\n{_described(draw, things.subjects[0], things.told, values)}"
        for opening, values in zip(draw.choice(_VERSIONS)[::-1], things.values, strict=True)
    ]
    return _pair(draw, things, draw.sample(documents, 2), False)


def with_nothing_on_it(draw: Random) -> Iterator[Composed]:
    """A refusal is right where the document is silent. One that names a stated fact is wrong."""
    things, lines = _things(draw), forms.lines("refusals")
    subject = things.subjects[0]
    documents = [_described(draw, subject, things.told, things.values[0])]
    right = frozenset([SUPPORTED, NO_CLAIM])
    denial = "SOURCE (does not mention|doesn't give|doesn't state|says nothing about) TOPIC"
    for line, asked, allowed in (
        (draw.choice([line for line in lines if "NAME" not in line]), things.untold, right),
        (denial, things.untold, right),
        (denial, draw.choice(things.told), frozenset([CONTRADICTED])),
    ):
        answer = forms.filled(line.replace("TOPIC", f"the {asked.key}"), draw) + "."
        yield Composed(documents, fill(asked.question, subject), answer, allowed, "")


MAKERS = {with_other_documents: 80, with_older_documents: 70, with_nothing_on_it: 70}
