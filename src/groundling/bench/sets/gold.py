"""Label a short answer by the gold answers."""

import re
from collections.abc import Sequence
from functools import partial

from groundling.bench.items import Item, Piece, Question, whole
from groundling.data.cases import Case
from groundling.fit.datasets.questions import holds_answer
from groundling.text.words import DECLINES, fold

_MAX_TOKENS = 48
_LONGEST_GOLD = 3  # words; matching longer ones calls fair paraphrases wrong
_IGNORED = frozenset(["a", "an", "the", "of", "in", "on", "and", "s"])
_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_COUNTS.split())}


def words(text: str) -> list[str]:
    """Without articles, and with numbers in one form."""
    return [_DIGITS.get(w, w) for w in fold(_whole_numbers(text)).split() if w not in _IGNORED]


def _whole_numbers(text: str) -> str:
    """As one word each, so that 5 isn't found in 2.5 or in 5,000."""
    text = re.sub(r"(?<=\d),(?=\d{3})|(?<=\d)(?:st|nd|rd|th)\b", "", text)
    return re.sub(r"(?<=\d)\.(?=\d)", "point", text)


def matches(text: str, answers: Sequence[str]) -> bool:
    """Are all the words of some answer there, in any order and in any near form?"""
    said = " ".join(words(text))
    return holds_answer(_whole_numbers(text), answers) or any(
        needed and all(holds_answer(said, [word, _singular(word)]) for word in needed)
        for needed in map(words, answers)
    )


def _singular(word: str) -> str:
    return re.sub(r"(?<=[a-z]{3}[^s])s$", "", word)


def is_name_or_number(answer: str) -> bool:
    return not answer.islower() or any(word[0].isdigit() for word in words(answer))


def short_question(
    key: str, group: str, question: str, answers: Sequence[str], context: str | None = None
) -> Question | None:
    """None where the first answer is long, or where repeating the question would match it."""
    if not 0 < len(words(answers[0])) <= _LONGEST_GOLD or matches(question, answers[:1]):
        return None
    truth = list(dict.fromkeys(answers))
    item = Item(Case(question, "", context, id=key), (), key, group, room=_MAX_TOKENS, brief=True)
    return Question(item, f"Question: {question}\nAnswer:", truth, partial(_mark, question, truth))


def _mark(question: str, answers: Sequence[str], text: str) -> list[Piece] | str:
    if DECLINES.search(text) or text.endswith((":", "?")):
        return "gives no answer"
    truth = [each for each in answers if words(each) and not matches(question, [each])]
    return [whole(text, not matches(text, truth))]
