"""Find where a text names a fact's subject and objects."""

import re

from groundling.lab.facts.fact import Fact
from groundling.text.mentions import name_pattern

# Stand-ins from Unicode's private area, so that names with commas or `not` in them do no harm.
SUBJECT, FALSE, TRUE = "\ue000", "\ue001", "\ue002"


def mark(text: str, fact: Fact) -> str:
    """Replace each name with its placeholder, longest first: `Newport County` before `Newport`."""
    names = [(fact.subject, SUBJECT), (fact.false_object, FALSE)]
    names += [(name, TRUE) for name in fact.true_objects]
    # Where the subject is its own object, as Singapore's capital is, the object counts.
    names.sort(key=lambda pair: (-len(pair[0]), pair[1] == SUBJECT))
    pattern = "|".join(f"({name_pattern(name)})" for name, _ in names)
    return re.sub(pattern, lambda found: names[(found.lastindex or 1) - 1][1], text, flags=re.I)
