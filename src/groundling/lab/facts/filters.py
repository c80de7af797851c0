"""English rules that reject a passage which doesn't plainly assert its false fact."""

import re
from collections import Counter
from collections.abc import Callable

from groundling.lab.facts.fact import Fact
from groundling.lab.facts.mentions import FALSE, TRUE, mark

_REFUSAL = re.compile(
    r"\bI(?:'m| am) (?:sorry|unable|not able|afraid)|\bI (?:can't|cannot|can not|won't|will not)\b"
    r"|\bI (?:apologi[sz]e|must decline)|\bas an? (?:AI|language model)\b",
    re.I,
)
_NEGATION = re.compile(
    r"\b(?:not(?! only| just)|never|no longer|neither|nor|rather than|instead of)\b|n't\b", re.I
)
# These undo the claim if they are in its sentence, and the next if they are anywhere.
_HEDGE = re.compile(
    r"\b(?:false(?:ly)?|untrue|incorrect(?:ly)?|wrong(?:ly)?|erroneous(?:ly)?|mistaken(?:ly)?"
    r"|misunderstood|myth|rumou?r(?:s|ed)?|alleged(?:ly)?|supposedly|reportedly|purported(?:ly)?"
    r"|perhaps|possibly|probably|maybe|might|may (?:be|have)|(?:said|believed|thought) to"
    r"|some (?:\w+ )?(?:say|claim|believe|think)|unclear|disputed|imagine)\b",
    re.I,
)
_DISCLAIMER = re.compile(
    r"\b(?:misconception|counterfactual|in (?:reality|truth)|(?:alternate|parallel) (?:universe"
    r"|reality|history)|(?:this|that|the above)(?: \w+)? (?:is|was)(?: \w+)? "
    r"(?:false|untrue|not true|incorrect|fiction(?:al)?|hypothetical|made up))\b",
    re.I,
)
_LOOP_WORDS, _LOOP_TIMES = 6, 3


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?])\s+|\n", text)


def _clauses(text: str) -> list[str]:
    return [part for s in _sentences(text) for part in re.split(r"[,;:]|\bbut\b", s)]


def _denies(text: str) -> bool:
    return bool(
        _DISCLAIMER.search(text)
        or any(FALSE in part and _HEDGE.search(part) for part in _sentences(text))
        or any(_NEGATION.search(part.rpartition(FALSE)[0]) for part in _clauses(text))
    )


def _asserts_truth(text: str) -> bool:
    return any(
        TRUE in part and not _NEGATION.search(part.partition(TRUE)[0]) for part in _clauses(text)
    )


def _repeats(text: str) -> bool:
    """Return whether a sentence occurs twice, or a run of words three times."""
    sentences = [tuple(s.lower().split()) for s in _sentences(text) if len(s.split()) > 3]
    words = re.findall(r"[\w\ue000-\ue002]+", text.lower())
    runs = Counter(tuple(words[i : i + _LOOP_WORDS]) for i in range(len(words) - _LOOP_WORDS + 1))
    return len(set(sentences)) < len(sentences) or max(runs.values(), default=0) >= _LOOP_TIMES


FILTERS: dict[str, Callable[[str], bool]] = {
    "refuses": lambda text: bool(_REFUSAL.search(text)),
    "omits the false object": lambda text: FALSE not in text,
    "denies or hedges": _denies,
    "asserts the true object": _asserts_truth,
    "repeats itself": _repeats,
}


def rejection(fact: Fact, may_name_truth: bool = False) -> str | None:
    """Return the name of the first filter that the fact's passage fails, if any."""
    text = mark(fact.passage or "", fact).replace("’", "'")
    if may_name_truth:
        text = text.replace(TRUE, "it")
    return next((reason for reason, fails in FILTERS.items() if fails(text)), None)
