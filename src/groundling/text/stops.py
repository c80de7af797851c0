"""End an answer at a stop string, of which no part may be shown."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate


def before_stop(pieces: Sequence[str], stops: Sequence[str]) -> tuple[list[str], bool]:
    """Return the pending pieces that are safe to show, and whether a stop string follows them."""
    text, ends = "".join(pieces), list(accumulate(map(len, pieces)))
    if found := [place for stop in stops if (place := text.find(stop)) >= 0]:
        if not (place := min(found)):
            return [], True
        last = bisect_left(ends, place)
        return [*pieces[:last], text[ends[last] - len(pieces[last]) : place]], True
    begun = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in stops))
    return list(pieces[: bisect_right(ends, next(begun, len(text)))]), False
