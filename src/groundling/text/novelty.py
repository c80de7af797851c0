"""What a sentence adds to the request and to the answer so far."""

from collections.abc import Collection
from typing import NamedTuple

from groundling.text.words import DECLINES, is_function_word, word_spans


class NewWord(NamedTuple):
    start: int
    end: int
    folded: str
    is_detail: bool  # a name or a number
    opens: bool  # its capital may be only the sentence's


def new_words(text: str, known: Collection[str]) -> list[NewWord]:
    found = []
    for place, (start, end) in enumerate(word_spans(text, 0, len(text))):
        word = text[start:end]
        opens = not place and not word[0].isdigit()
        aside = opens and text[end : end + 1] == ","  # `Sadly, ...`
        if not is_function_word(word) and word.casefold() not in known:
            found.append(NewWord(start, end, word.casefold(), not (word.islower() or aside), opens))
    return found


def says_as_much(text: str, original: str, known: Collection[str]) -> bool:
    """Return whether a rewrite is as informative as the original.

    It mustn't decline or evade, and it needs a new name or number if the original has one.
    """
    ours, theirs = new_words(text, known), new_words(original, known)
    ending = text.rstrip()[-1:]
    evades = DECLINES.search(text) or (ending in "?:" and not original.rstrip().endswith(ending))
    details = [any(word.is_detail for word in words) for words in (ours, theirs)]
    return not evades and bool(ours) and details[0] >= details[1]


def without_details(text: str, known: Collection[str]) -> str:
    for word in reversed(new_words(text, known)):
        if word.is_detail:
            text = text[: word.start] + text[word.end :]
    return " ".join(text.split())
