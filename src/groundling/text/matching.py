"""Match a short answer against gold answers."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher

from groundling.text.novelty import new_words
from groundling.text.words import DECLINES, STOPS, content_words, fold

_MAX_GOLD_WORDS = 3  # words; matching longer ones calls fair paraphrases wrong
_IGNORED = frozenset(["a", "an", "the", "of", "in", "on", "and", "s"])
_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_COUNTS.split())}
_RANKS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_ORDINALS = {
    word: str(number)
    for names in (_RANKS, "- ii iii iv - vi vii viii ix - xi xii")
    for number, word in enumerate(names.split(), 1)
}
_TITLES = "sir dr mr mrs ms professor master captain president general"
_HEDGES = "about around approximately nearly over ce ad year years period"
_OPTIONAL_WORDS = frozenset(f"{_TITLES} {_HEDGES}".split())
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = frozenset(_MONTH_NAMES.split())
_MIN_SIMILARITY = 0.88  # for spellings of one name; Austria and Australia have 0.875
_ASKS_FOR_A_NUMBER = re.compile(r"^when\b|\b(?:how many|(?:what|which) year)\b|^what is \d", re.I)
_ASKS_FOR_A_NAME = re.compile(r"^(?:who|where)\b|\b(?:what|which) (?:city|country|company)\b", re.I)
_OTHER_NAMES = {
    "united states of america": ["united states", "usa", "u.s.", "american"],
    "united kingdom": ["uk", "britain", "british", "england", "scotland", "wales"],
    "new york city": ["new york"],
    "americas": ["america"],
    "islam": ["muslim"],
    "judaism": ["jewish"],
    "christianity": ["christian", "catholic"],
    "france": ["french"],
    "spain": ["spanish"],
    "netherlands": ["dutch"],
    "switzerland": ["swiss"],
}


def holds_answer(text: str, answers: Sequence[str]) -> bool:
    """Return whether the text has one of the answers, or a form of it (Italian for Italy)."""
    text = _fold(text)
    for answer in map(_fold, answers):
        for name in [answer, *_OTHER_NAMES.get(answer, [])]:
            pattern = re.escape(name)
            if len(name) > 4:
                pattern = re.escape(re.sub("[aeoym]$", "", name))
                pattern += "(?:[aeoymtnsi]|es|an|ian|ese|ish|ist|ic)?"
            if re.search(rf"(?<!\w){pattern}(?!\w)", text):
                return True
    return False


def _fold(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def words(text: str) -> list[str]:
    """Split a text into lower-case words, without articles and with numbers as digits."""
    return [_DIGITS.get(w, w) for w in fold(_join_numbers(text)).split() if w not in _IGNORED]


def _join_numbers(text: str) -> str:
    """Make each number a single word, so that 5 isn't found in 2.5 or in 5,000."""
    text = re.sub(r"(?<=\d),(?=\d{3})|(?<=\d)(?:st|nd|rd|th)\b", "", text)
    return re.sub(r"(?<=\d)\.(?=\d)", "point", text)


def matches(text: str, answers: Sequence[str]) -> bool:
    """Return whether the text has all the words of some answer, in any order or near form."""
    said = " ".join(words(text))
    return holds_answer(_join_numbers(text), answers) or any(
        needed and all(holds_answer(said, [word, _singular(word)]) for word in needed)
        for needed in map(words, answers)
    )


def _singular(word: str) -> str:
    return re.sub(r"(?<=[a-z]{3}[^s])s$", "", word)


def can_be_marked(question: str, answers: Sequence[str]) -> bool:
    """Return whether the first answer is short, and isn't matched by the question itself."""
    return 0 < len(words(answers[0])) <= _MAX_GOLD_WORDS and not matches(question, answers[:1])


def is_wrong(question: str, answers: Sequence[str], text: str) -> bool | None:
    """Return whether a reply is wrong by the gold answers, or None if it gives no answer."""
    if DECLINES.search(text) or text.rstrip().endswith((":", "?")):
        return None
    truth = unasked(question, answers)
    if matches(text, truth) or words(text) in map(words, answers):
        return False
    if any(_is_paraphrase(text, a) and not _is_paraphrase(question, a) for a in truth):
        return False
    new = new_words(text, content_words(question))
    if not new and STOPS.isdisjoint(text.rstrip()[-2:]):  # it was cut off in repeating the question
        return None
    if _ASKS_FOR_A_NUMBER.search(question) and any(map(str.isdigit, "".join(words(answers[0])))):
        numbers = {word for word in words(text) if word[0].isdigit()}
        return True if numbers - {*words(question)} else None
    return None if _ASKS_FOR_A_NAME.search(question) and not any(w.is_detail for w in new) else True


def unasked(question: str, answers: Sequence[str]) -> list[str]:
    """Return the answers that the question itself doesn't match."""
    return [each for each in answers if words(each) and not matches(question, [each])]


def _is_paraphrase(text: str, answer: str) -> bool:
    """Return whether the text gives the answer in another spelling, or in a shorter form."""
    said, gold = _core_words(text), _core_words(re.sub(r"\(.*?\)", "", answer))
    if gold and all(any(_is_spelling(word, each) for each in said) for word in gold):
        return True
    if _MONTHS & {*gold} and len(gold[-1]) == 4 and gold[-1].isdigit():
        lacks = {word for word in said if word in _MONTHS or word.isdigit()} - {*gold}
        return gold[-1] in said and not lacks
    # A surname will do, where no other first name stands before it.
    *first, surname = answer.split()
    is_person = len(first) == 1 and answer.istitle() and answer.replace(" ", "").isalpha()
    alone = rf"\b(?:by|is|was) {re.escape(surname)}(?:[.,]|\Z)"
    return is_person and len(surname) > 3 and bool(re.search(alone, text))


def _core_words(text: str) -> list[str]:
    found = (_ORDINALS.get(word, word) for word in words(_fold(text)))
    return [word for word in found if word not in _OPTIONAL_WORDS]


def _is_spelling(gold: str, said: str) -> bool:
    if gold in (said, said.removesuffix("s")):
        return True
    is_long = len(gold) > 5 and gold.isalpha() and (gold[0], gold[-1]) == (said[0], said[-1])
    return is_long and SequenceMatcher(None, gold, said).ratio() > _MIN_SIMILARITY
