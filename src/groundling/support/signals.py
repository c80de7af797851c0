"""What the heads read of a claim and its premise, beside the verifier's own states."""

import math
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from groundling.support.index import ContextIndex, Premise, terms
from groundling.support.quantities import Quantity, derivation, find_quantities
from groundling.text.places import stem
from groundling.text.words import is_function_word, split_words, word_spans

_NEGATIONS = frozenset(["no", "not", "never", "t", "cannot", "without", "none", "neither", "nor"])


class NumberMatch(IntEnum):
    """How a claim's number relates to those of the context."""

    STATED = 0
    DERIVED = 1
    ELSEWHERE = 2  # in the context, and outside the premise
    OTHER_UNIT = 3
    REPLACED = 4  # the premise has another of its kind
    ABSENT = 5


@dataclass(frozen=True)
class Comparison:
    premise: str  # with its numbers spelled as the claim has them
    claim: str
    words: Tensor  # [the claim's words, signals]
    whole: Tensor  # [signals]


def compare(
    claim: str, topic: str, is_fragment: bool, premise: Premise, index: ContextIndex
) -> Comparison:
    """Return the texts that the verifier is to read, and the signals for the heads.

    An entailment model can't count, so numbers are compared here, and the premise is respelled.
    """
    stated, claimed = find_quantities(premise.text), find_quantities(claim)
    matches = [_match_number(each, stated, claimed, index) for each in claimed]
    text = _respelled(premise.text, stated, claim, claimed)
    for quantity, match in zip(claimed, matches, strict=True):
        if match is NumberMatch.DERIVED:
            name = "difference" if derivation(quantity, stated) == "difference" else "total"
            number = claim[quantity.start : quantity.end]
            amount = f"{number} {quantity.unit}" if quantity.unit.isalpha() else number
            text += f" The {name} is {amount}."
    near, asked, rows = terms(premise.text), terms(topic), []
    for place, (start, end) in enumerate(word_spans(claim, 0, len(claim))):
        own = [m for q, m in zip(claimed, matches, strict=True) if q.start < end and start < q.end]
        content, term = not is_function_word(word := claim[start:end]), stem(word)
        lacks = content and not own and term not in near
        absent, is_name = lacks and not index.has(term), bool(place) and not word.islower()
        lexical = (
            content,
            lacks,
            absent,
            lacks and is_name,
            absent and is_name,
            absent and term in asked,
        )
        similarities = premise.word_similarity[place], premise.word_similarity_anywhere[place]
        distances = [1 - each if content else 0.0 for each in similarities]
        rows.append([*lexical, *distances, *(each in own for each in NumberMatch)])
    words = torch.tensor(rows, dtype=torch.float32)
    count = max(float(words[:, 0].sum()), 1.0)
    negated = [
        not _NEGATIONS.isdisjoint(split_words(each.lower())) for each in (claim, premise.text)
    ]
    whole = [
        *(words[:, 1:3].sum(dim=0) / count).tolist(),
        *words[:, 1:6].sum(dim=0).log1p().tolist(),
        *(words[:, 6:8].sum(dim=0) / count).tolist(),
        *words[:, 6:8].amax(dim=0).tolist(),
        *(each in matches for each in NumberMatch),
        *(math.log(count), math.log1p(len(premise.excerpts)), premise.similarity, is_fragment),
        sum(each.is_value for each in premise.excerpts) / max(len(premise.excerpts), 1),
        *(negated[0], negated[0] != negated[1]),
    ]
    return Comparison(text, claim, words, torch.tensor(whole, dtype=torch.float32))


def _respelled(premise: str, stated: list[Quantity], claim: str, claimed: list[Quantity]) -> str:
    """Return the premise with each number that the claim shares written as the claim has it."""
    spellings = {(q.value, q.unit): claim[q.start : q.end] for q in claimed}
    for quantity in stated[::-1]:
        own, other = (
            premise[quantity.start : quantity.end],
            spellings.get((quantity.value, quantity.unit)),
        )
        if other and _is_plain(own) == _is_plain(other):
            premise = premise[: quantity.start] + other + premise[quantity.end :]
        elif same := next((each for each in claimed if each.converts(quantity)), None):
            rest = premise[quantity.end :].replace(quantity.unit, same.unit, 1)
            premise = premise[: quantity.start] + claim[same.start : same.end] + rest
    return premise


def _is_plain(number: str) -> bool:
    """Tell whether a number has no currency in front: `$5` can't replace the 5 of `5 dollars`."""
    return number[0].isalnum() and not number.startswith(("USD", "EUR", "GBP"))


def _match_number(
    quantity: Quantity, stated: list[Quantity], claimed: list[Quantity], index: ContextIndex
) -> NumberMatch:
    if any(map(quantity.equals, stated)):
        return NumberMatch.STATED
    if any(map(quantity.clashes, stated)):
        return NumberMatch.OTHER_UNIT
    if derivation(quantity, stated):
        return NumberMatch.DERIVED
    if any(map(quantity.equals, index.quantities(str(quantity.value)))):
        return NumberMatch.ELSEWHERE
    unused = [each for each in stated if not any(other.equals(each) for other in claimed)]
    return NumberMatch.REPLACED if any(map(quantity.resembles, unused)) else NumberMatch.ABSENT
