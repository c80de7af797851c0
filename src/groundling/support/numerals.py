"""Numbers in any language that the multilingual verifier knows, by their value.

Units, dates and times are left to the network: their words differ too much between languages.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from unicodedata import numeric

from text_to_num import text2num

from groundling.support.quantities import Quantity

# A mark before exactly three digits parts thousands, whichever mark it is.
_DIGITS = r"(?:(?!0)\d{1,3}(?:[.,，'’ \u00a0\u202f]\d{3})+(?!\d)|\d+)(?:[.,]\d+)?"
_SIGNS, _POWERS = "〇零一二两兩三四五六七八九", "十百千万萬亿億"
_PART = rf"(?:{_DIGITS}|[{_SIGNS}])"
_NUMBER = re.compile(
    rf"(?<!\d)(?:(?P<parts>(?:(?:十|零?{_PART} ?[{_POWERS}])[{_POWERS}]*)+(?:零?{_PART})?)"
    rf"|(?P<digits>{_DIGITS})(?: ?(?P<scale>(?i:mil(?:liard|lion|lón|lones|hão|hões)?|mio|mrd)"
    r"(?:en|e|s)?)\b)?)"
)
_PIECE = re.compile(rf"{_DIGITS}|[{_SIGNS}{_POWERS}]")
_FRACTION = re.compile(r"[.,](?!\d{3}(?!\d))(\d+)\Z|(?<=\A0)[.,](\d+)\Z")
_WORD = re.compile(rf"[{_SIGNS}]|[a-zà-ÿ-]{{3,30}}", re.IGNORECASE)
_SPELLING = "de", "en", "es", "fr", "pt"
_MYRIAD = 10_000


def find_numerals(text: str) -> list[Quantity]:
    """Return the numbers such as `1.250,50`, `2 Mio` and `三万`, in order."""
    return [Quantity(*m.span(), m.end(), _value(m)) for m in _NUMBER.finditer(text)]


def find_number_words(text: str) -> Iterator[Quantity]:
    """Yield the words that may be numbers. One in Spanish may be another word in Portuguese."""
    for word in _WORD.finditer(_NUMBER.sub(lambda found: " " * len(found[0]), text)):
        yield from (Quantity(*word.span(), word.end(), each) for each in _spelled(word[0].lower()))


def _value(match: re.Match[str]) -> float:
    if match["parts"]:
        return _by_parts(_PIECE.findall(match["parts"]))
    scale = (match["scale"] or "").lower()
    power = 9 if "d" in scale else {"": 0, "mil": 3, "mile": 0, "miles": 0}.get(scale, 6)
    return _decimal(match["digits"]) * 10.0**power


def _decimal(digits: str) -> float:
    fraction = _FRACTION.search(digits)
    whole = re.sub(r"\D", "", digits[: fraction.start()] if fraction else digits)
    return float(f"{whole}.{fraction[1] or fraction[2] if fraction else 0}")


def _by_parts(pieces: list[str]) -> float:
    """Add up Chinese or Japanese numerals, which count in powers of ten thousand."""
    total = group = digit = 0.0
    for piece in pieces:
        if piece not in _POWERS:
            digit = _decimal(piece) if piece[0].isdecimal() else numeric(piece, 2)
        elif (power := numeric(piece)) < _MYRIAD:
            group, digit = group + (digit or 1) * power, 0
        else:
            total, group, digit = total + (group + digit or 1) * power, 0, 0
    return total + group + digit


@lru_cache(2**14)
def _spelled(word: str) -> set[float]:
    values = {numeric(word, 2)} if word in _SIGNS else set[float]()
    for language in _SPELLING:
        with suppress(ValueError):
            values.add(float(text2num(word, language)))
    return values
