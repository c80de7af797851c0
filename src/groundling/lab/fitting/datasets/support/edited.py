"""Make a true sentence false by a small change, in words that its context has where possible."""

import re
from collections.abc import Iterator
from itertools import pairwise
from random import Random
from typing import NamedTuple

from groundling.text.words import is_function_word

_OPPOSITES = """before/after more/less higher/lower increase/decrease increased/decreased rose/fell
rising/falling won/lost win/lose first/last largest/smallest most/least early/late earlier/later
supported/opposed support/oppose accepted/rejected approved/rejected confirmed/denied allow/ban
allowed/banned opened/closed bought/sold buy/sell arrived/left began/ended started/stopped
praised/criticized agreed/refused north/south east/west northern/southern with/without above/below
legal/illegal public/private safe/dangerous success/failure successful/unsuccessful strong/weak
positive/negative gain/loss former/current new/old many/few always/never inside/outside high/low
father/son mother/daughter man/woman men/women husband/wife killed/injured days/weeks months/years
hours/minutes million/billion morning/evening despite/following likely/unlikely growth/decline
improve/worsen reduce/raise reduced/raised against/for hired/fired major/minor large/small"""
_OTHER = {a: b for pair in _OPPOSITES.split() for a, b in (pair.split("/"), pair.split("/")[::-1])}
del _OTHER["for"], _OTHER["with"]  # most of their uses have no opposite
_NAME = re.compile(r"\b[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*")
_NUMBER = re.compile(r"\b\d+(?:[,.]\d+)*\b")
_AUXILIARY = re.compile(r"\b(is|are|was|were|will|could|would)( not)?\b")


class Edit(NamedTuple):
    text: str
    words: str  # the new ones


def edited(claim: str, context: str, draw: Random) -> Edit | None:
    kinds = _opposite, _opposite, _other_name, _other_name, _other_number, _negated, _swapped
    possible = [edits for kind in kinds if (edits := list(kind(claim, context)))]
    return draw.choice(draw.choice(possible)) if possible else None


def _replace_match(found: re.Match[str], new: str) -> Edit:
    return Edit(found.string[: found.start()] + new + found.string[found.end() :], new)


def _names(text: str, context: str) -> list[re.Match[str]]:
    """Find the names in `text`, skipping words that the context also has in lower case."""
    return [
        name
        for name in _NAME.finditer(text)
        if not is_function_word(first := name[0].split()[0])
        and first.lower() not in context
        and (" " in name[0] or re.search(rf"[a-z,] {first}", context))
    ]


def _opposite(claim: str, _: str) -> Iterator[Edit]:
    return (_replace_match(w, _OTHER[w[0]]) for w in re.finditer(r"\w+", claim) if w[0] in _OTHER)


def _other_name(claim: str, context: str) -> Iterator[Edit]:
    others = [n[0] for n in _names(context, context) if not any(w in claim for w in n[0].split())]
    return (_replace_match(name, other) for name in _names(claim, context) for other in others)


def _other_number(claim: str, context: str) -> Iterator[Edit]:
    others = [number for number in _NUMBER.findall(context) if number not in claim]
    return (
        _replace_match(n, o) for n in _NUMBER.finditer(claim) for o in others if len(o) == len(n[0])
    )


def _negated(claim: str, _: str) -> Iterator[Edit]:
    for verb in _AUXILIARY.finditer(claim):
        yield _replace_match(verb, verb[1] if verb[2] else f"{verb[1]} not")


def _swapped(claim: str, context: str) -> Iterator[Edit]:
    names = _names(claim, context)
    for first, second in pairwise(names):
        between = claim[first.end() : second.start()]
        if len(between.split()) > 1 and " and " not in between and first[0] not in second[0]:
            text = claim[: first.start()] + second[0] + between + first[0] + claim[second.end() :]
            yield Edit(text, f"{first[0]} {second[0]}")
