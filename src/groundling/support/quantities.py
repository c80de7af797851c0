"""Numbers, amounts, dates and times in English text, by their value."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from itertools import combinations, permutations
from typing import Any

from dateutil import parser
from text_to_num import text2num

from groundling.text.words import is_function_word

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b\.?"
)
_DAY, _YEAR = r"\d{1,2}(?:st|nd|rd|th)?\b", r"[12]\d{3}\b"
_HALF = r"\s?[AaPp]\.?[Mm]\b"
_COUNT = (
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six"
    r"|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand)\b"
)
_QUANTITY = re.compile(
    rf"(?P<date>\b(?:\d{{4}}-\d\d-\d\d(?!\d)|\d{{1,2}}/\d{{1,2}}/{_YEAR}"
    rf"|{_MONTH} {_DAY}(?:,? {_YEAR})?"
    rf"|{_DAY} (?:of )?{_MONTH}(?:,? {_YEAR})?|{_MONTH},? {_YEAR}))"
    rf"|(?P<time>(?<![\d:.])\d{{1,2}}(?::\d{{1,2}}(?::\d\d)?(?!\d)(?:{_HALF})?|{_HALF}))"
    r"|(?P<code>(?<![\d.])\d+(?:\.\d+){2,})"
    r"|(?P<minus>(?<![\w%)])[-−])?(?P<currency>[$€£¥₹]|\b(?:USD|EUR|GBP) ?)?"
    rf"(?:(?P<digits>(?<![\d.])(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?)(?:st|nd|rd|th)?"
    rf"|\b(?P<words>(?i:{_COUNT}(?:[ -]{_COUNT}){{0,5}})))"
    r"(?P<scale> ?(?:thousand|[mb]illion|trillion|bn)\b|(?(currency)[kKmMB]|k)\b)?"
)
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:[\u00a0\u2009\u202f]\d{3})+(?!\d)")
_UNIT = re.compile(r"[ -]?(%|[$€£]|° ?[CF]\b|per cent|degrees [CF]\w+|[A-Za-zµ]+(?:/[a-z]+)?\b)")
_SCALES = {"k": 1e3, "th": 1e3, "m": 1e6, "b": 1e9, "tr": 1e12}
_CURRENCIES = {
    **dict.fromkeys(["$", "usd", "dollar", "dollars"], "$"),
    **dict.fromkeys(["€", "eur", "euro", "euros"], "€"),
    **dict.fromkeys(["£", "gbp"], "£"),
    **dict.fromkeys(["¥", "yen"], "¥"),
    **dict.fromkeys(["₹", "rupees"], "₹"),
}
_ROUGHLY = re.compile(
    r"(?:(?P<about>about|around|roughly|approximately|some|~)|(?P<over>over|more than|above)"
    r"|(?P<under>nearly|almost|under|less than)) ?\Z",
    re.IGNORECASE,
)
_RANGES = {"about": (0.9, 1.1), "over": (1, 1.25), "under": (0.8, 1)}  # of the true value
_MOST_TERMS = 12  # among more numbers than this, some sum would always fit


@dataclass(frozen=True)
class Quantity:
    start: int
    end: int  # a unit that follows is outside
    value: float | tuple[int | str | None, ...]  # a tuple is "date", "time" or "version", and parts
    unit: str = ""  # a currency's sign, or the next word
    roughly: str = ""  # about, over or under

    def equals(self, stated: "Quantity") -> bool:
        """Tell whether the stated quantity bears this one out."""
        ours, theirs = self.value, stated.value
        if isinstance(theirs, tuple):
            if isinstance(ours, tuple):
                return ours[0] == theirs[0] and all(
                    part in (None, other) for part, other in zip(ours, theirs, strict=True)
                )
            return theirs[0] in ("date", "time") and ours == theirs[1]  # its year, or its hour
        if isinstance(ours, tuple) or (found := _converted(theirs, stated.unit, self.unit)) is None:
            return False
        low, high = _RANGES.get(self.roughly, (1, 1))
        converted = not math.isclose(found, theirs)
        close = math.isclose(ours, found, rel_tol=0.015 if converted else 1e-9, abs_tol=1e-9)
        return close or low * ours <= found <= high * ours

    def converts(self, stated: "Quantity") -> bool:
        """Tell whether the stated quantity is the same amount in another unit."""
        units = self.unit.isalpha() and stated.unit.isalpha() and self.unit != stated.unit
        return units and not self.roughly and self.value != stated.value and self.equals(stated)

    def clashes(self, stated: "Quantity") -> bool:
        """Tell whether the stated quantity has the same number, but is another amount."""
        return self.value == stated.value and not self.equals(stated)

    def resembles(self, stated: "Quantity") -> bool:
        """Tell whether the two are of one kind and unit, so that one could replace the other."""
        if isinstance(self.value, tuple) and isinstance(stated.value, tuple):
            return self.value[0] == stated.value[0]
        return type(self.value) is type(stated.value) and self.unit == stated.unit


def single_spaced(text: str) -> str:
    """Collapse white space. A fixed space between thousands becomes a comma, to keep one number."""
    return " ".join(_THOUSANDS.sub(lambda number: ",".join(number[0].split()), text).split())


def find_quantities(text: str) -> list[Quantity]:
    """Return the numbers, amounts, dates, times and versions in a text, in order."""
    found = []
    for match in _QUANTITY.finditer(text):
        with suppress(ValueError, OverflowError):  # such as the 31st of February
            found.append(_quantity(match))
    return found


def derivation(wanted: Quantity, stated: Sequence[Quantity]) -> str | None:
    """Return `sum`, `difference` or `product`, if that of some stated numbers is the wanted one."""
    terms = [each for each in stated if isinstance(each.value, float) and each.value][:_MOST_TERMS]
    for name, value in _results(terms, wanted) if isinstance(wanted.value, float) else ():
        if wanted.equals(Quantity(0, 0, value, wanted.unit)):
            return name
    return None


def _results(terms: list[Any], wanted: Quantity) -> Iterator[tuple[str, float]]:
    """Yield the sums, differences and products of the terms that have the wanted unit."""
    alike = [each.value for each in terms if _kind(each) == _kind(wanted)]
    for first, second in combinations(alike, 2):
        yield "sum", first + second
        yield "difference", abs(first - second)
    for start, stop in combinations(range(len(alike) + 1), 2):
        if stop - start > 2:
            yield "sum", sum(alike[start:stop])
    for first, second in permutations(terms, 2):
        is_factor = second.unit not in _CURRENCIES and 1 not in (first.value, second.value)
        if is_factor and _kind(first) == _kind(wanted):
            yield "product", first.value * second.value / (100 if second.unit == "%" else 1)


def _kind(quantity: Quantity) -> str:
    """Return a quantity's currency or unit; empty for a count of things."""
    unit = quantity.unit
    return unit if unit in (*_CURRENCIES, "%", "") else str(_unit(unit) or "")


def _quantity(match: re.Match[str]) -> Quantity:
    start, end = match.span()
    if match["code"]:
        return Quantity(start, end, ("version", match[0]))
    if match["date"] or match["time"]:
        # What differs under two defaults isn't in the text.
        defaults = datetime(4, 1, 1), datetime(8, 3, 3)
        first, second = (parser.parse(match[0], default=d, ignoretz=True) for d in defaults)
        if match["time"]:
            return Quantity(start, end, ("time", first.hour, first.minute))
        parts = zip(first.timetuple()[:3], second.timetuple()[:3], strict=True)
        return Quantity(start, end, ("date", *(one if one == two else None for one, two in parts)))
    if (words := (match["words"] or "").lower()) == "one" and not match["scale"]:
        raise ValueError("it is seldom a number")
    value = float(text2num(words, "en") if words else match["digits"].replace(",", ""))
    scale = (match["scale"] or "").strip().lower()
    value *= (_SCALES.get(scale[:2]) or _SCALES.get(scale[:1], 1)) * (-1 if match["minus"] else 1)
    after = _UNIT.match(match.string, end)
    unit = (match["currency"] or (after[1] if after else "")).strip()
    unit = "%" if unit in ("percent", "per cent") else _CURRENCIES.get(unit.lower(), unit)
    hedge = _ROUGHLY.search(match.string, max(0, start - 16), start)
    roughly = str(hedge.lastgroup) if hedge else ""
    return Quantity(start, end, value, "" if unit and is_function_word(unit) else unit, roughly)


def _converted(value: float, unit: str, wanted: str) -> float | None:
    """Convert a value to the wanted unit, or return None. A missing or unknown unit fits any."""
    if unit == wanted or not (unit and wanted):
        return value
    signs = [each in _CURRENCIES or each == "%" for each in (unit, wanted)]
    if all(signs):
        return None
    units = [_unit(each) for each, sign in zip((unit, wanted), signs, strict=True) if not sign]
    if None in units:
        return value
    if any(signs) or units[0].dimensionality != units[1].dimensionality:
        return None
    try:
        return float(_registry().Quantity(value, units[0]).m_as(units[1]))
    except (TypeError, ArithmeticError):  # a temperature against a difference of two
        return None


@lru_cache(4096)
def _unit(word: str) -> Any:
    word = re.sub(r"(?:° ?|degrees )([CF])\w*", r"deg\1", word)
    with suppress(Exception):  # pint has many ways of not knowing a word
        return _registry().Unit(word.lower() if len(word) > 4 else word)
    return None


@cache
def _registry() -> Any:
    import pint  # it takes a second, and only two different units need it

    return pint.UnitRegistry()
