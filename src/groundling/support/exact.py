"""Exact checks of a claim's values and identifiers, where a model is weak and a program is sure."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from groundling.support.arithmetic import is_derived
from groundling.support.claims import Claim
from groundling.support.index import EvidenceIndex, terms
from groundling.support.numerals import find_number_words, find_numerals
from groundling.support.quantities import Quantity, find_quantities

Span = tuple[int, int]

# What a check can find. The adapter's file has the weight of each, and which ones are sure.
COMPUTED = "computed"  # a number that the claim calls a total, or the like, and that is one
NEW_NUMBER = "new_number"
OTHER_NUMBER = "other_number"  # a new one, where the deciding passage counts the same thing
OTHER_UNIT = "other_unit"  # the evidence has that number, but for another amount
OTHER_ORDER = "other_order"  # a date whose day and month are swapped
NEW_ADDRESS = "new_address"  # of the web or of e-mail, a phone number, or a command's option
NEW_IDENTIFIER = "new_identifier"
NEW_WORD = "new_word"
KINDS = (
    COMPUTED,
    NEW_NUMBER,
    OTHER_NUMBER,
    OTHER_UNIT,
    OTHER_ORDER,
    NEW_ADDRESS,
    NEW_IDENTIFIER,
    NEW_WORD,
)

_PHONE = r"(?<![\w.,/-])(?!\d{4}-\d\d-)\+?(?:\(?\d{1,5}\)?[ -]){2,5}\d{3,6}(?![\w-]|[.,:]\d)"
_NAMED = re.compile(
    r"(?:https?://|\bwww\.)(?P<web>[^\s<>\"')\]]*[\w/])"
    r"|(?P<plain>(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|(?<![\w-])--[a-z][\w-]*)"
    rf"|(?P<phone>{_PHONE})"
    r"|(?P<identifier>\b[A-Za-z]{1,20}(?:[-_]?\d{3,}|_[A-Za-z])[\w-]*)"
)
_UNSPACED = re.compile("[\u3000-\ud7af\uff00-\uffef]")
_IN_THOUSANDS = re.compile(r"\d{1,3}(?: \d{3})+")
_COMPUTES = re.compile(
    r"\b(?:total\w*|altogether|in all|combined|together|sum|plus|minus|difference|left|remain\w*"
    r"|comes? to|makes|works out|adds? up|more than|less than|fewer|cheaper|each|both)\b|[=×+]",
    re.IGNORECASE,
)
_ONE_WORD = re.compile(r"[A-Za-z]+|\d{1,2}(?:st|nd|rd|th)?")
_SHORTEST_PHONE = 7  # digits
_MOST_PLACES = 8  # at which a value is looked up, outside the selected passages


class Finding(NamedTuple):
    kind: str
    span: Span  # in the claim


class Respelled(NamedTuple):
    """A claim whose values are written as the evidence has them, since a model can't convert."""

    claim: Claim
    edits: list[tuple[Span, Span]]  # each value's span in the new text, and in the old

    def original(self, span: Span) -> Span:
        """Return where the old text has what the new one has at `span`."""
        (start, end), shift = span, 0
        for new, old in self.edits:
            if start < new[1] and new[0] < end:
                return old
            shift = old[1] - new[1] if new[1] <= start else shift
        return start + shift, end + shift


def respell(claim: Claim, index: EvidenceIndex, places: Sequence[int]) -> Respelled:
    stated = [(q, index.passages[at].text) for at in places for q in _stated(claim, index, at)]
    text, edits, done = "", [], 0
    for own in _claimed(claim, index):
        found = (own.spelled_as(each, holder) for each, holder in stated)
        spellings = [*filter(None, found)]
        if spellings and not any(
            _is_plain(claim.text[own.start : end], new) for new, end in spellings
        ):
            (new, end), text = spellings[0], text + claim.text[done : own.start]
            edits.append(((len(text), len(text) + len(new)), (own.start, end)))
            text, done = text + new, end
    return Respelled(claim._replace(text=text + claim.text[done:]), edits)


def _is_plain(one: str, other: str) -> bool:
    """Tell whether a model sees unaided that two spellings are alike, as `six` and `6` are."""
    return one.lower() == other.lower() or all(map(_ONE_WORD.fullmatch, (one, other)))


def check(
    claim: Claim, index: EvidenceIndex, places: Sequence[int], deciding: Sequence[int]
) -> list[Finding]:
    """`places` are the passages that the claim was read with, the most telling first."""
    found = [*_check_quantities(claim, index, places, deciding), *_check_names(claim, index)]
    if claim.is_foreign:  # its words may all be translated
        return found
    words, whole = [term for term in terms(claim.text) if term.isalpha()], (0, len(claim.text))
    new = [word for word in words if not index.has(word)]
    if claim.is_code and new and new == words:  # unlike prose, code is no paraphrase
        found.append(Finding(NEW_IDENTIFIER, whole))
    return found + [Finding(NEW_WORD, whole) for _ in new]


def _check_quantities(
    claim: Claim, index: EvidenceIndex, places: Sequence[int], deciding: Sequence[int]
) -> Iterator[Finding]:
    decisive = [each for at in deciding for each in _stated(claim, index, at)]
    near = [each for at in places for each in _stated(claim, index, at)]
    claimed = _claimed(claim, index)
    for own in claimed:
        elsewhere = index.holding(str(own.value))[:_MOST_PLACES]
        stated = [*near, *(each for at in elsewhere for each in _stated(claim, index, at))]
        if any(map(own.equals, stated)):
            continue
        others = [each for each in claimed if each is not own]
        alike = (each for each in decisive if own.unit and each.unit == own.unit)
        has_rival = any(not any(other.equals(each) for other in others) for each in alike)
        follows = is_derived(own, [*others, *near])
        if any(
            own.is_swapped(each) for at in deciding for each in _numeric_dates(claim, index, at)
        ):
            kinds = [OTHER_ORDER]
        elif any(map(own.clashes, decisive)):
            kinds = [OTHER_UNIT]
        elif follows and _COMPUTES.search(f"{claim.topic} {claim.text}"):
            kinds = [COMPUTED]
        elif has_rival:  # a slip is likelier than a sum that nothing announces
            kinds = [NEW_NUMBER] if follows else [NEW_NUMBER, OTHER_NUMBER]
        else:
            kinds = [] if follows else [NEW_NUMBER]
        yield from (Finding(kind, (own.start, own.stop)) for kind in kinds)


def _check_names(claim: Claim, index: EvidenceIndex) -> Iterator[Finding]:
    for match in _names(claim):
        name = match[str(match.lastgroup)].casefold()
        if match["phone"]:
            is_known = _is_known_phone(_digits(name), index)
        elif match["web"]:  # documents often give the host and the path apart, or a path's pattern
            host, *path = re.split(r"[/?&=#]", name.removeprefix("www."))
            is_known = all(each in index.text for each in [host, *path] if not each[:1].isdigit())
        else:
            is_known = bool(re.search(rf"{re.escape(name)}(?![a-z\d])", index.text))
        if not is_known:
            yield Finding(NEW_IDENTIFIER if match["identifier"] else NEW_ADDRESS, match.span())


def _is_known_phone(digits: str, index: EvidenceIndex) -> bool:
    """Only its last digits count, since a country's code may be added or left out."""
    pattern = r"[\s().-]{0,2}".join(digits[-_SHORTEST_PHONE - 2 :])
    return len(digits) < _SHORTEST_PHONE or bool(re.search(pattern, index.text))


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _names(claim: Claim) -> Iterator[re.Match[str]]:
    """Chinese and Japanese put no space around a name. Many languages put one between thousands."""
    for match in _NAMED.finditer(_UNSPACED.sub(" ", claim.text)):
        if not (claim.is_foreign and _IN_THOUSANDS.fullmatch(match[0])):
            yield match


def _claimed(claim: Claim, index: EvidenceIndex) -> list[Quantity]:
    """Return a claim's quantities, without the digits of its addresses and identifiers."""
    text = claim.text
    for start, end in (each.span() for each in _names(claim)):
        text = text[:start] + " " * (end - start) + text[end:]
    return find_numerals(text) if claim.is_foreign else find_quantities(text, index.day_first)


def _numeric_dates(claim: Claim, index: EvidenceIndex, place: int) -> list[Quantity]:
    text, stated = index.passages[place].text, _stated(claim, index, place)
    return [each for each in stated if not any(map(str.isalpha, text[each.start : each.end]))]


def _stated(claim: Claim, index: EvidenceIndex, place: int) -> list[Quantity]:
    """Return a passage's quantities. Where nothing tells the order of a date, both count."""
    text = index.passages[place].text
    if claim.is_foreign:
        return [*find_numerals(text), *find_number_words(text)]
    orders = (True, False) if index.day_first is None else (index.day_first,)
    return [*dict.fromkeys(each for order in orders for each in find_quantities(text, order))]
