"""The markers by which a sentence names its sources."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_KIND = r"(?:doc(?:ument)?|source|passage|ref(?:erence)?|excerpt|chunk)s?"
_NUMBERS = r"\d{1,3}(?:(?: ?[,;&] ?|,? and | ?[-–] ?)(?:" + _KIND + r" ?)?\d{1,3}){0,9}"
_FROM_ZERO = r"\[ID: ?\d{1,3}\]|##\d{1,3}\$\$|【\d{1,3}:\d{1,3}†[^】]{0,80}】"
_NUMBERED = (
    rf"(?P<zero>{_FROM_ZERO})|<sup>\[?{_NUMBERS}\]?</sup>|"
    rf"\[\^?(?:{_KIND}[ _:#-]{{0,2}})?{_NUMBERS}\](?:\([^\s)]*\))?|【\d[^】]{{0,40}}】"
    rf"|\((?:see |sources?: ?|from )?{_KIND}[ _:#-]{{0,2}}{_NUMBERS}\)"
    rf"|\b(?:according to|as (?:\w+ )?in|based on|per) {_KIND} {_NUMBERS}\b,?"
    rf"|^{_KIND} {_NUMBERS} (?:also )?\w+ that\b"
)
_POWER = re.compile(r"(?:\b10|\b[ck]?m|\bft|\b[a-z])\Z")  # what a superscript raises
_UNKNOWN = r"[\[(]sources?: [^\])]{1,200}[\])]"


@dataclass(frozen=True)
class Marker:
    start: int
    end: int
    documents: tuple[int | None, ...]  # None for one that doesn't exist


def find_markers(text: str, documents: Mapping[int, str]) -> list[Marker]:
    """Find the citations in a text. Each gives a document's name or its place.

    Places count from 1, but from 0 in the marks of RAGFlow and of OpenAI's file search.
    """
    names = {str(name): n for n, each in documents.items() if (name := getattr(each, "name", None))}
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    named = rf"\[(?:sources?: ?)?(?P<a>{either})\]|\((?:sources?: ?|see |(?=\D))(?P<b>{either})\)"
    folded, found = {name.casefold(): number for name, number in names.items()}, []
    for match in re.finditer(f"{named}|(?P<numbered>{_NUMBERED})|{_UNKNOWN}", text, re.IGNORECASE):
        cited: tuple[int | None, ...] = (folded.get((match["a"] or match["b"] or "").casefold()),)
        if match["numbered"]:
            if (
                re.match(r"\w\[\d", text[max(0, match.start() - 1) :])
                and text.count("`", 0, match.start()) % 2
            ):
                continue  # an index, in code
            if match[0].startswith("<sup>") and _POWER.search(text[: match.start()][-3:]):
                continue
            cited = tuple(
                names.get(str(n), _cited_document(n, documents)) for n in _numbers(match[0])
            )
        if match["zero"]:
            number = int(re.findall(r"\d+", match[0].partition("†")[0])[-1])
            cited = (names.get(str(number), number if number in documents else None),)
        found.append(Marker(*match.span(), cited))
    return found


def _numbers(marker: str) -> list[int]:
    """Return the numbers in a marker, with ranges such as `2-4` spelled out."""
    spans = re.findall(r"(\d{1,3})(?: ?[-–] ?(\d{1,3}))?", re.split(r"\]\(|†|(?<=\d):", marker)[0])
    return [
        n for first, last in spans for n in range(int(first), max(int(first), int(last or 0)) + 1)
    ]


def _cited_document(number: int, documents: Mapping[int, str]) -> int | None:
    """Return the document that a number cites. A lone one may hold several numbered passages."""
    if len(documents) == 1:
        ((only, text),) = documents.items()
        if re.search(rf"(?im)^\W*(?:\[{number}\]|{_KIND} ?{number}\b)", text):
            return only
    return number - 1 if number - 1 in documents else None
