"""The difference of two shares, where answers to one question may be on either side or on both."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import NormalDist

from groundling.json_values import Row

Hits = Sequence[tuple[bool, Hashable]]  # each with its question

LEVEL = 0.975  # two shares are tested, and together they are to be wrong under 5 % of the time
_Z = NormalDist().inv_cdf((1 + LEVEL) / 2)


def difference(first: Hits, second: Hits) -> Row | None:
    """Return the second share less the first, with its interval; None if either is empty.

    The variance is clustered by question, which pairs the answers to a question that both sides
    have. It is never less than that of the repeated answers alone, which matters where there are
    few questions. One more hit on each side keeps the interval's width at 0 % and 100 %.
    """
    if not (first and second):
        return None
    by_question, within, means = defaultdict[Hashable, float](float), 0.0, []
    for sign, side in (-1, first), (1, second):
        means.append(mean := sum(hit for hit, _ in side) / len(side))
        cells = defaultdict[Hashable, list[bool]](list)
        for hit, question in side:
            cells[question].append(hit)
        for question, hits in cells.items():
            count, total = len(hits), sum(hits)
            by_question[question] += sign * (total - count * mean) / len(side)
            within += total * (count - total) / max(count - 1, 1) / len(side) ** 2
    questions = len(by_question)
    between = sum(each**2 for each in by_question.values()) * questions / max(questions - 1, 1)
    half = _Z * math.sqrt(max(between, within) + len(first) ** -2 + len(second) ** -2)
    value = means[1] - means[0]
    return {"value": value, "interval": [max(value - half, -1), min(value + half, 1)]}
