"""Rewrite a passage by rule: a question about one of its details, or a statement of it.

Words are dropped at random. People don't quote a text when they ask about it, and a head that saw
only exact quotations would take every paraphrase for a mistake.
"""

import re
from dataclasses import dataclass
from itertools import zip_longest
from random import Random

from groundling.lab.fitting.datasets.entities import DATE_OR_NUMBER, Passage
from groundling.text.sentences import sentence_spans
from groundling.text.words import content_words

NAME, YEAR, DATE, COUNT = "name", "year", "date", "count"
_NAME = re.compile(r"(?<![\w.'-])[A-Z][\w-]*\w(?: (?:[A-Z]\. )?[A-Z][\w-]*\w)*(?![\w'’]| [A-Z])")
_ASIDE = re.compile(r" \([^()]*\)")
_BEFORE, _AFTER = 12, 7  # words of the clause that are kept on each side
_PRONOUNS = ("He", "She", "It", "They", "he", "she", "it", "they")
_AUXILIARIES = ("was", "is", "were", "are", "has", "have", "had")
_PAST = re.compile("[a-z]{3,}ed")
_PREPOSITIONS = "in|on|at|of|for|from|with|by|as|during|after"
_DROPPED_IN_A_QUESTION, _DROPPED_IN_A_STATEMENT = 0.5, 0.3


@dataclass(frozen=True)
class Detail:
    """A name, date or number, and the words of its clause on each side."""

    text: str
    kind: str
    before: list[str]
    after: list[str]
    sentence: tuple[int, int]  # in the passage


def topic(passage: Passage) -> str:
    return _ASIDE.sub("", passage.title) or " ".join(passage.text.split()[:4])


def details(passage: Passage) -> list[Detail]:
    """Return the details whose clauses are distinctive enough to ask about."""
    found, title = [], topic(passage) if passage.title else ""
    for span in sentence_spans(passage.text):
        sentence, taken = _ASIDE.sub("", passage.text[slice(*span)]), 0
        matches = [*DATE_OR_NUMBER.finditer(sentence), *_NAME.finditer(sentence)]
        for match in sorted(matches, key=lambda match: (match.start(), -match.end())):
            left, right = sentence[: match.start()], sentence[match.end() :]
            alone = match.start() >= taken and left[-1:] in ("", " ") and right[:1] in " ,.;"
            taken = max(taken, match.end())
            # A capital says nothing of a sentence's first word, unless it has one elsewhere too.
            first = match[0].split()[0]
            named = left or (content_words(first) and f" {first}" in passage.text[: span[0]])
            before, after = _clause(left, right, title)
            cues = content_words(" ".join([*before, *after])) - content_words(title)
            new = content_words(match[0]) - content_words(title) - cues
            kind, clause = _kind(match), " ".join([*before, *after])
            # `American` in `an American film` answers no question, and `Mr` is no name.
            whole = kind == COUNT or not (_is_plain("".join(after[:1])) or right[:2] == ". ")
            listed = left.endswith((" and ", " or ")) or right.startswith((" and ", " or "))
            if (
                alone
                and not listed
                and named
                and whole
                and new
                and len(cues) > 2
                and _has_verb(clause)
            ):
                found.append(Detail(match[0], kind, before, after, span))
    return found


def _clause(left: str, right: str, title: str) -> tuple[list[str], list[str]]:
    """Return the words of a detail's clause before it and after it.

    The clause starts at the last comma or `and` that leaves it a few words.
    """
    before = left.split()
    starts = [i + 1 for i, word in enumerate(before[:-3]) if word[-1] in ",;:" or word == "and"]
    before = before[max([*starts, len(before) - _BEFORE, 0]) :]
    if title and before and before[0] in (*_PRONOUNS, "which", "who"):
        before[0] = title
    elif title and before and _has_verb(before[0]):
        before.insert(0, title)
    after = re.split(r"[,;:]|\.(?: |$)| and | which ", right)[0].split()[:_AFTER]
    while after and not content_words(after[-1]):
        after.pop()
    return before, after


def _kind(match: re.Match[str]) -> str:
    if match.re is _NAME:
        return NAME
    if re.fullmatch(r"(1\d|20)\d\d", match[0]):
        return YEAR
    return COUNT if re.fullmatch(r"[\d.,]+", match[0]) else DATE


def question(detail: Detail, draw: Random) -> str:
    before = _drop_words(detail.before, _DROPPED_IN_A_QUESTION, draw)
    after = _drop_words(detail.after, _DROPPED_IN_A_QUESTION, draw)
    while before and before[-1].lower() in ("the", "a", "an"):
        before.pop()
    last = before[-1].lower() if before else ""
    if detail.kind == COUNT:
        asked, after = ["how many", *detail.after[:1]], after[1:]
    elif detail.kind != NAME:
        asked = ["in what year" if detail.kind == YEAR and draw.random() < 0.5 else "when"]
        before = before[:-1] if last in ("in", "on") else before
    elif last in ("in", "at"):
        asked, before = ["where"], before[:-1]
    else:
        asked = ["who" if last in ("by", "with", "") else "what"]
    if len(before) > 4 and draw.random() < 0.5:
        after = []
    inverted = _inverted(before)
    return _sentence([*asked, *inverted, *after] if inverted else [*before, *asked, *after], "?")


def _inverted(words: list[str]) -> list[str]:
    """Invert subject and verb (`was the mill built`), or return [] if no verb is found."""
    for place, word in enumerate(words[1:], 1):
        subject = [words[0] if content_words(words[0]) else words[0].lower(), *words[1:place]]
        if word in _AUXILIARIES:
            return [word, *subject, *words[place + 1 :]]
        if _PAST.fullmatch(word):
            silent_e = re.search("([^aeiou][aiu][^aeiouwyn]|[cgv]|[^s]s)ed$", word)
            return ["did", *subject, word[: -1 if silent_e else -2], *words[place + 1 :]]
    return []


def statements(detail: Detail, other: str, draw: Random) -> tuple[str, str]:
    """Return the clause as a true statement, and as a false one with `other` as its detail."""
    before = _drop_words(detail.before, _DROPPED_IN_A_STATEMENT, draw)
    after = _drop_words(detail.after, _DROPPED_IN_A_STATEMENT, draw)
    return _sentence([*before, detail.text, *after], "."), _sentence([*before, other, *after], ".")


def _drop_words(words: list[str], share: float, draw: Random) -> list[str]:
    """Randomly drop optional words: prepositional phrases, and modifiers before a noun."""
    phrases = re.split(rf" (?=(?:{_PREPOSITIONS}) )", " ".join(words))
    inner = [phrase for phrase in phrases[1:-1] if _has_verb(phrase) or draw.random() > share]
    words = " ".join([phrases[0], *inner, *phrases[1:][-1:]]).split()
    return [
        word
        for word, following in zip_longest(words, words[1:], fillvalue="")
        if not (_is_plain(word) and _is_plain(following) and draw.random() < share)
    ]


def _is_plain(word: str) -> bool:
    return word.isalpha() and word.islower() and bool(content_words(word)) and not _has_verb(word)


def _has_verb(text: str) -> bool:
    return any(word in _AUXILIARIES or _PAST.fullmatch(word) for word in text.split())


def _sentence(words: list[str], mark: str) -> str:
    text = " ".join(words).rstrip(",;:")
    return f"{text[:1].upper()}{text[1:]}{mark}"
