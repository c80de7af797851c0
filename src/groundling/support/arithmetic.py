"""Whether a number, a date or a time follows from others by one step of arithmetic."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import combinations, permutations, product
from typing import Any

from groundling.support.quantities import Quantity, converted

_MOST_TERMS = 8  # among more numbers than this, some result would always fit
_LEAP_YEAR = 2024  # for a date that has none


def is_derived(wanted: Quantity, stated: Sequence[Quantity]) -> bool:
    """`stated` has the likeliest operands first."""
    distinct = [*{(each.value, each.unit): each for each in stated}.values()]
    numbers = [each for each in distinct if isinstance(each.value, float) and each.value]
    moments = [each.value for each in distinct if isinstance(each.value, tuple)][:_MOST_TERMS]
    results = _later(moments, numbers[:_MOST_TERMS])
    if isinstance(wanted.value, float):
        results = _results(numbers[:_MOST_TERMS], moments, wanted)
    return any(wanted.equals(Quantity(0, 0, 0, value, wanted.unit)) for value in results)


def _results(terms: list[Any], moments: list[Any], wanted: Quantity) -> Iterator[Any]:
    """Yield the sums, differences, products and shares that have the wanted unit."""
    for kind in {wanted.kind, ""}:  # the fields of a result have no unit
        alike = [each.value for each in terms if each.kind == kind]
        for first, second in combinations(alike, 2):
            yield from (first + second, abs(first - second))
        for start, stop in combinations(range(len(alike) + 1), 2):
            yield sum(alike[start:stop])
    for first, second in permutations(terms, 2):
        if first.kind in (wanted.kind, "") and second.unit == "%":
            share = first.value * second.value / 100
            yield from (
                round(each, 2) for each in (share, first.value + share, first.value - share)
            )
        elif first.kind in (wanted.kind, "") and not second.is_money:
            yield from (round(first.value * second.value, 2), round(first.value / second.value, 2))
    for first, second in combinations(filter(None, map(_day, moments)), 2):
        if wanted.kind == "day":
            yield float(abs(first - second).days)


def _later(moments: list[Any], spans: list[Any]) -> Iterator[Any]:
    """Yield each date and time, moved either way by each duration."""
    for moment, span, sign in product(moments, spans, (1, -1)):
        if span.kind and (minutes := converted(span.value, span.unit, "minute")):
            with suppress(OverflowError):
                if moment[0] == "time":
                    yield (
                        "time",
                        *divmod(round(60 * moment[1] + moment[2] + sign * minutes) % 1440, 60),
                    )
                elif day := _day(moment):
                    yield "date", *(day + timedelta(round(sign * minutes / 1440))).timetuple()[:3]


def _day(moment: Any) -> date | None:
    with suppress(TypeError, ValueError):
        return date(moment[1] or _LEAP_YEAR, *moment[2:]) if moment[0] == "date" else None
    return None
