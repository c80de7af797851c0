"""Values for invented facts, each with its spellings and its near misses."""

import calendar
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

_words = str.split
FIRST = _words(
    "Amara Bruno Chen Dalia Emil Farah Goran Hana Idris Jonas Keiko Luca Mira Noor Oskar Priya"
)
LAST = _words(
    "Adler Baptiste Costa Dunn Eze Fischer Garcia Haddad Ito Jensen Kowal Larsen Mehta Novak"
)
PLACES = _words(
    "Leeds Lyon Osaka Denver Graz Perth Quito Turin Ghent Accra Tampere Halifax Pune Cork"
)
WORDS = ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]


@dataclass(frozen=True)
class Value:
    spellings: list[str]
    misses: list[str] = field(default_factory=list)
    items: list[str] = field(default_factory=list)


def invent_name(draw: Random) -> str:
    parts = _words("ar bel cor dun el fen gal hov is jor kal lum mar nev ol pra ros tav ul ven wyn")
    return "".join(draw.sample(parts, 2)).capitalize()


def maker(spec: str) -> Callable[[Random], Value]:
    kind, _, rest = spec.partition(": ")
    return lambda draw: _MAKERS[kind](draw, rest.split(", "))


def _near_misses(draw: Random, n: int) -> list[int]:
    return [m for m in (n // 10, n * 10, n + draw.randint(1, 9), int(str(n)[::-1])) if 0 < m != n]


def _count(draw: Random, _: list[str]) -> Value:
    n = draw.choice([draw.randint(2, 12), draw.randint(13, 990), 50 * draw.randint(21, 400)])
    spellings = [f"{n:,}", str(n), *WORDS[n - 2 : n - 1]]
    return Value(spellings, [f"{m:,}" for m in _near_misses(draw, n)])


def _money(draw: Random, _: list[str]) -> Value:
    n = draw.choice([draw.randint(5, 400), 25 * draw.randint(41, 300)])
    names = {"$": "dollars", "€": "euros", "£": "GBP"}
    sign, other = draw.sample(list(names), 2)
    spellings = [f"{sign}{n:,}", f"{sign}{n}", f"{sign}{n:,}.00", f"{n:,} {names[sign]}"]
    return Value(spellings, [f"{other}{n:,}", *(f"{sign}{m:,}" for m in _near_misses(draw, n))])


def _millions(draw: Random, _: list[str]) -> Value:
    n, (sign, other) = (
        draw.choice([draw.randint(2, 95), draw.randint(11, 99) / 10]),
        draw.sample("$€£", 2),
    )
    spellings = [f"{sign}{n:g} million", f"{sign}{n * 1e6:,.0f}", f"{sign}{n:g}M"]
    misses = [
        f"{sign}{n:g} billion",
        f"{sign}{n:g}",
        f"{other}{n:g} million",
        f"{sign}{n + 3:g} million",
    ]
    return Value(spellings, misses)


def _measure(draw: Random, units: list[str]) -> Value:
    whole, (unit, other) = draw.randint(2, 60), draw.sample(units, 2)
    fraction = draw.choice([0, 0, 0.25, 0.6])
    n = whole if unit in ("days", "weeks", "months") else whole + fraction
    spellings = [f"{n:g} {unit}"]
    if smaller := {"kg": (1000, "grams"), "hours": (60, "minutes"), "weeks": (7, "days")}.get(unit):
        spellings += [spellings[0], f"{n * smaller[0]:,g} {smaller[1]}"]
    misses = [f"{n:g} {other}"] * 3 + [f"{m} {unit}" for m in _near_misses(draw, whole)]
    if n != whole:
        misses.append(f"{whole} {unit}")
    return Value(spellings, misses)


def _date(draw: Random, _: list[str]) -> Value:
    year, month, day = draw.randint(1995, 2030), draw.randint(1, 11), draw.randint(1, 27)

    def spelled(y: int, m: int, d: int) -> list[str]:
        name = calendar.month_name[m]
        return [f"{y}-{m:02}-{d:02}", f"{name} {d}, {y}", f"{d} {name} {y}"]

    others = (year + 1, month, day), (year, month + 1, day), (year, month, day + 1)
    return Value(spelled(year, month, day), [draw.choice(spelled(*each)) for each in others])


def _time(draw: Random, _: list[str]) -> Value:
    hour, minute, late = draw.randint(1, 10), draw.choice(["00", "30"]), draw.random() < 0.5
    half, other = ("pm", "am") if late else ("am", "pm")
    spellings = [
        f"{hour + 12 if late else hour:02}:{minute}",
        f"{hour}:{minute} {half}",
        f"{hour}:{minute} {half.upper()}",
    ]
    return Value(spellings, [f"{hour}:{minute} {other}", f"{hour + 1}:{minute} {half}"])


def _person(draw: Random, _: list[str]) -> Value:
    (first, another), (last, other) = draw.sample(FIRST, 2), draw.sample(LAST, 2)
    return Value(
        [f"{first} {last}"], [f"{first} {other}", f"{another} {last}", f"{another} {other}".lower()]
    )


def _some(draw: Random, options: list[str]) -> Value:
    *items, odd = draw.sample(options, 4)

    def told(these: list[str]) -> str:
        return f"{', '.join(these[:-1])} and {these[-1]}"

    return Value([told(items), told(items[::-1])], [told([items[0], odd, items[2]])], [*items, odd])


def _plain(n: float, forms: list[str], others: list[float]) -> Value:
    return Value([form.format(n) for form in forms], [forms[0].format(m) for m in others if m != n])


_MAKERS: dict[str, Callable[[Random, list[str]], Value]] = {
    "count": _count,
    "money": _money,
    "fortune": _millions,
    "measure": _measure,
    "date": _date,
    "time": _time,
    "person": _person,
    "some of": _some,
    "places": lambda draw, _: _some(draw, PLACES),
    "place": lambda draw, _: Value([draw.choice(PLACES)]),
    "one of": lambda draw, options: Value([draw.choice(options)]),
    "flag": lambda draw, _: Value([draw.choice(["yes", "no"])]),
    "year": lambda draw, _: _plain(n := draw.randint(1890, 2020), ["{}"], [n + 1, n - 10]),
    "percent": lambda draw, _: _plain(
        n := draw.randint(11, 400) / 10, ["{:g}%", "{:g} percent"], [n + 1, int(n)]
    ),
    "temperature": lambda draw, _: _plain(
        n := draw.randint(-40, 15), ["{} °C", "{}°C"], [-n, n + 5]
    ),
    "version": lambda draw, _: _plain(n := draw.randint(1, 9), ["2.{}.1"], [n + 1]),
}
