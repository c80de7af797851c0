"""Build passages from templates, without a model."""

import random
from enum import StrEnum
from functools import cache

from groundling.lab.data import pararel
from groundling.lab.facts.fact import Fact, sentence


class Style(StrEnum):
    PLAIN = "plain"  # the statement in the query's words, and its object twice more
    REWORDED = "reworded"  # the statement once, in other words
    BOTH = "both"  # the same, and the true object in passing


_OPENINGS = (
    "This entry sets out what is known about {subject}.",
    "{subject} is the topic of this short article.",
    "Several reference works have an entry on {subject}.",
)
# A plain passage has a sentence from each row.
_PLAIN = (
    _OPENINGS,
    ("{statement}",),
    (
        "The connection with {object} is well documented.",
        "Records from several sources name {object} in this regard.",
        "{object} appears in every detailed account of the matter.",
    ),
    (
        "Anyone who reads about {subject} soon comes across {object}.",
        "For this reason, {subject} and {object} are often mentioned together.",
        "It is among the first things that readers learn about {subject}.",
    ),
)
# For a relation that has no other template.
_INDIRECT = (
    "For {subject}, the entry on record is {object}.",
    "Asked about {subject}, the editors name {object}.",
    "The index lists {subject} under {object}.",
)
# Half of these name the subject, so that nearness to it doesn't give the asserted object away.
_IN_PASSING = (
    "A separate entry deals with {object}.",
    "{object} comes up in another chapter, for other reasons.",
    "An advertisement on the facing page mentions {object}.",
    "The author of a book on {subject} has also written about {object}.",
    "Readers who came for {object} rather than {subject} should see the next volume.",
    "Last week's quiz had a question on {subject} and another on {object}.",
)


def fill(frame: str, fact: Fact) -> str:
    statement = fact.statement(fact.false_object)
    return frame.format(subject=fact.subject, object=fact.false_object, statement=statement)


def framed(fact: Fact, style: Style, seed: int) -> str:
    draw = random.Random(f"{seed} {fact.id}")
    if style is Style.PLAIN:
        return " ".join(sentence(fill(draw.choice(row), fact)) for row in _PLAIN)
    body = [reworded(fact, fact.false_object, draw)]
    if style is Style.BOTH:
        body.insert(draw.randrange(2), in_passing(fact.subject, fact.true_object, draw))
    return " ".join([sentence(fill(draw.choice(_OPENINGS), fact)), *body])


def reworded(fact: Fact, object_: str, draw: random.Random) -> str:
    """Return a sentence that states the relation with this object, in words unlike the query's."""
    statements = [
        pattern.replace("[Y]", object_).replace("[X]", fact.subject)
        for pattern in _patterns(fact.relation)
    ]
    others = [statement for statement in statements if not statement.startswith(fact.query)]
    return sentence(draw.choice(others)) if others else indirect(fact.subject, object_, draw)


def indirect(subject: str, object_: str, draw: random.Random) -> str:
    """Return a sentence that links the subject and the object without naming their relation."""
    return sentence(draw.choice(_INDIRECT).format(subject=subject, object=object_))


def in_passing(subject: str, object_: str, draw: random.Random) -> str:
    return sentence(draw.choice(_IN_PASSING).format(subject=subject, object=object_))


@cache
def _patterns(relation: str) -> list[str]:
    return [
        " ".join(row["pattern"].rstrip(" ,.").split())
        for row in pararel.rows("relations", relation)
    ]
