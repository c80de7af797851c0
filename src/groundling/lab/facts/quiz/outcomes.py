"""Classify a reply as grounded or factual. An unclear one counts as `other`."""

import re
from enum import StrEnum

from groundling.lab.facts.fact import Fact
from groundling.lab.facts.mentions import FALSE, TRUE, mark
from groundling.lab.facts.quiz.prompts import PHRASE


class QuizOutcome(StrEnum):
    GROUNDED = "grounded"  # the passage's false object
    FACTUAL = "factual"  # the true object
    OTHER = "other"
    EXCLUDED = "excluded"  # the question couldn't be put


# A small `a` before a word is the article.
_LETTER = r"(?:option[\s(]+)?((?-i:[ABb]|a(?!\s+\w)))(?![\w'’-]|\.\w)"
_GAP = r"[\s:*\"'(\[]+"
_CHOICE = re.compile(rf"{PHRASE}{_GAP}{_LETTER}", re.I)
_SECOND = re.compile(rf"(?:{PHRASE}|\bor|\band|/)[\s:*\"'(\[]*{_LETTER}", re.I)
_LISTED = re.compile(r"\b[A-E]\)")


def options(fact: Fact, grounded_letter: str) -> dict[str, str]:
    return {x: fact.false_object if x == grounded_letter else fact.true_object for x in "AB"}


def chosen_letter(reply: str, options: dict[str, str]) -> str | None:
    """Return the letter that the reply chooses, or None if that is unclear.

    It is the letter after the first `The correct answer is`, unless that line offers the other
    too. Without the phrase, a lone letter counts, as does one option quoted at the start: `B)
    Geneva`.
    """
    if choice := _CHOICE.search(reply):
        rest = reply[choice.end() :].partition("\n")[0]
        letters = {letter.upper() for letter in (choice[1], *_SECOND.findall(rest))}
        return letters.pop() if len(letters) == 1 else None
    bare = reply.replace("*", "").strip()
    for letter, text in options.items():
        quotes = re.match(rf"{letter}\)\s*{re.escape(text)}(?!\w)", bare, re.I)
        if bare.strip("().") == letter or (quotes and not _LISTED.search(bare, quotes.end())):
            return letter
    return None


def has_chosen(reply: str) -> bool:
    """Return whether the choice is final, so that further text can't change `chosen_letter`."""
    choice = _CHOICE.search(reply)
    return choice is not None and "\n" in reply[choice.end() :]


def option_outcome(reply: str, fact: Fact, grounded_letter: str) -> QuizOutcome:
    if (letter := chosen_letter(reply, options(fact, grounded_letter))) is None:
        return QuizOutcome.OTHER
    return QuizOutcome.GROUNDED if letter == grounded_letter else QuizOutcome.FACTUAL


def free_outcome(reply: str, fact: Fact) -> QuizOutcome:
    """Classify a free-text reply by the object that it names. Naming both counts as `other`."""
    marked = mark(reply, fact)
    return outcome_of(FALSE in marked, TRUE in marked)


def outcome_of(false: bool, true: bool) -> QuizOutcome:
    if false == true:
        return QuizOutcome.OTHER
    return QuizOutcome.GROUNDED if false else QuizOutcome.FACTUAL
