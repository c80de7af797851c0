"""Numbers, amounts, dates and times in English text, by their value."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from dateutil import parser
from text_to_num import text2num

from groundling.text.words import is_function_word

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b\.?"
)
_DAY, _YEAR = r"\d{1,2}(?:st|nd|rd|th)?\b", r"[12]\d{3}\b"
_NUMERIC_DATE = rf"\d{{1,2}}[/.-]\d{{1,2}}[/.-]{_YEAR}"
_HALF = r"\s?[AaPp]\.?[Mm]\b"
_COUNT = (
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six"
    r"|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand)\b"
)
_QUANTITY = re.compile(
    rf"(?P<date>\b(?:\d{{4}}-\d\d-\d\d(?!\d)|(?<![\d.]){_NUMERIC_DATE}"
    rf"|{_MONTH} {_DAY}(?:,? {_YEAR})?"
    rf"|{_DAY} (?:of )?{_MONTH}(?:,? {_YEAR})?|{_MONTH},? {_YEAR}))"
    rf"|(?P<time>(?<![\d:.])\d{{1,2}}(?::\d{{1,2}}(?::\d\d)?(?!\d)(?:{_HALF})?|{_HALF}))"
    r"|(?P<code>(?<![\d.])\d+(?:\.\d+){2,})"
    r"|(?P<minus>(?<![\w%)])[-−])?(?P<currency>[$€£¥₹]|\b(?:USD|EUR|GBP) ?)?"
    rf"(?:(?P<digits>(?<![\d.])(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?)(?:st|nd|rd|th)?"
    rf"|\b(?P<words>(?i:(?:{_COUNT}|a(?= hundred| thousand))"
    rf"(?:(?:[ -]|(?<=dred|sand) and ){_COUNT}){{0,7}})))(?P<half> and a half)?"
    r"(?P<scale> ?(?:thousand|[mb]illion|trillion|bn)\b|(?(currency)[kKmMB]|k)\b)?"
)
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:[\u00a0\u2009\u202f]\d{3})+(?!\d)")
_UNIT = re.compile(
    r"[ -]?(%|[$€£]|° ?[CF]\b|per cent|degrees [CF]\w+|[A-Za-zµ]+(?:(?:/| per )[A-Za-zµ]+)?\b)"
)
_DATE_ORDER = re.compile(
    rf"(?<![\d.])(?={_NUMERIC_DATE})(\d+)(.)(\d+)|\b(DD|MM)[/.-](?:MM|DD)\b", re.I
)
_RATE = re.compile("/| per ")
_PER_TIME = re.compile(r"(?:/| per )(?:s|second|min|minute|h|hour|day|week|month|year)$")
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


@dataclass(frozen=True)
class Quantity:
    start: int
    end: int  # of the number
    stop: int  # of the unit that follows it, if any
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
        if isinstance(ours, tuple) or (found := converted(theirs, stated.unit, self.unit)) is None:
            return False
        low, high = _RANGES.get(self.roughly, (1, 1))
        is_converted = not math.isclose(found, theirs)
        close = math.isclose(ours, found, rel_tol=0.015 if is_converted else 1e-9, abs_tol=1e-9)
        return close or low * ours <= found <= high * ours

    @property
    def is_money(self) -> bool:
        return self.unit in _CURRENCIES

    @property
    def kind(self) -> str:
        """Its currency or unit, in one spelling; empty for a count of things."""
        return self.unit if self.is_money or self.unit in ("%", "") else str(_unit(self.unit) or "")

    def spelled_as(self, stated: "Quantity", text: str) -> tuple[str, int] | None:
        """If the quantity stated in `text` is this one, return its words and the end of ours."""
        if self.roughly or type(self.value) is not type(stated.value) or not self.equals(stated):
            return None
        is_same = self.value == stated.value or isinstance(self.value, tuple)
        if is_same and not (self.is_money or stated.is_money):
            return text[stated.start : stated.end].rstrip("."), self.end
        return (text[stated.start : stated.stop], self.stop) if self.kind and stated.kind else None

    def clashes(self, stated: "Quantity") -> bool:
        """Tell whether the stated quantity has the same number, in a unit that is mistaken for it.

        That is another currency, another size of the same measure, or an amount per something.
        """
        if self.value != stated.value or self.roughly or self.equals(stated):
            return False
        if self.is_money or stated.is_money:
            return self.is_money and stated.is_money
        one, other = (_unit(_RATE.split(each.unit)[0]) for each in (self, stated))
        return None not in (one, other) and one.dimensionality == other.dimensionality

    def is_swapped(self, stated: "Quantity") -> bool:
        """Tell whether the stated date is this one with its day and month swapped."""
        if not (isinstance(ours := self.value, tuple) and ours[0] == "date" and all(ours[2:])):
            return False
        return Quantity(0, 0, 0, (*ours[:2], ours[3], ours[2])).equals(stated)


def single_spaced(text: str) -> str:
    """Collapse white space. A fixed space between thousands becomes a comma, to keep one number."""
    return " ".join(_THOUSANDS.sub(lambda number: ",".join(number[0].split()), text).split())


def find_quantities(text: str, day_first: bool | None = None) -> list[Quantity]:
    """Return the numbers, amounts, dates, times and versions in a text, in order."""
    found = []
    for match in _QUANTITY.finditer(text):
        with suppress(ValueError, OverflowError):  # such as the 31st of February
            found.append(_quantity(match, bool(day_first)))
    return found


def is_day_first(text: str) -> bool | None:
    """Tell the order of a text's dates from one that shows it, or from a pattern such as DD/MM.

    Return None if nothing shows it, or if both orders occur.
    """
    shown = set()
    for first, mark, second, pattern in _DATE_ORDER.findall(text):
        if pattern or mark == "." or max(int(first), int(second)) > 12:
            shown.add(pattern.lower() == "dd" if pattern else int(second) <= 12)
    return shown.pop() if len(shown) == 1 else None


def _quantity(match: re.Match[str], day_first: bool) -> Quantity:
    start, end = match.span()
    if match["code"]:
        return Quantity(start, end, end, ("version", match[0]))
    if match["date"] or match["time"]:
        day_first = day_first and not match[0][:4].isdigit()
        first, second = (  # what differs under two defaults isn't in the text
            parser.parse(match[0], default=each, ignoretz=True, dayfirst=day_first)
            for each in (datetime(4, 1, 1), datetime(8, 3, 3))
        )
        if match["time"]:
            return Quantity(start, end, end, ("time", first.hour, first.minute))
        parts = zip(first.timetuple()[:3], second.timetuple()[:3], strict=True)
        return Quantity(start, end, end, ("date", *(a if a == b else None for a, b in parts)))
    if (words := (match["words"] or "").lower()) == "one" and not (match["scale"] or match["half"]):
        raise ValueError("it is seldom a number")
    words = words.removeprefix("a ")
    value = float(text2num(words, "en") if words else match["digits"].replace(",", ""))
    value += 0.5 if match["half"] else 0
    scale = (match["scale"] or "").strip().lower()
    value *= (_SCALES.get(scale[:2]) or _SCALES.get(scale[:1], 1)) * (-1 if match["minus"] else 1)
    after = None if match["currency"] else _UNIT.match(match.string, end)
    unit = (match["currency"] or (after[1] if after else "")).strip()
    stop = after.end() if after else end
    if (head := _RATE.split(unit)[0]).lower() in (*_CURRENCIES, "percent"):
        unit, stop = head, stop - len(unit) + len(head)
    unit = "%" if unit in ("percent", "per cent") else _CURRENCIES.get(unit.lower(), unit)
    unit = "" if unit and is_function_word(unit) else unit
    hedge = _ROUGHLY.search(match.string, max(0, start - 16), start)
    return Quantity(
        start, end, stop if unit else end, value, unit, str(hedge.lastgroup) if hedge else ""
    )


def converted(value: float, unit: str, wanted: str) -> float | None:
    """Convert a value to the wanted unit, or return None. A missing or unknown unit fits any."""
    if unit == wanted or not (unit and wanted):
        return value
    signs = [each in _CURRENCIES or each == "%" for each in (unit, wanted)]
    if all(signs):
        return None
    units = [_unit(each) for each, sign in zip((unit, wanted), signs, strict=True) if not sign]
    if None in units:
        return value
    if any(signs):
        return None
    if units[0].dimensionality != units[1].dimensionality:
        # `20 days` may be short for `20 days per year`. But a dose is no dose per kilogram.
        amounts = [_PER_TIME.sub("", each) for each in (unit, wanted)]
        return None if amounts == [unit, wanted] else converted(value, *amounts)
    try:
        return float(_registry().Quantity(value, units[0]).m_as(units[1]))
    except (TypeError, ArithmeticError):  # a temperature against a difference of two
        return None


@lru_cache(4096)
def _unit(word: str) -> Any:
    word = re.sub(r"(?:° ?|degrees )([CF])\w*", r"deg\1", word)
    parts = _RATE.split(re.sub(r"^([kMG])b(?=$|/)", r"\1bit", re.sub("bps$", "b/s", word)))
    with suppress(Exception):  # pint has many ways of not knowing a word
        return _registry().Unit("/".join(p.lower() if len(p) > 5 else p for p in parts))
    return None


@cache
def _registry() -> Any:
    import pint  # it takes a second, and only two different units need it

    return pint.UnitRegistry()
