"""Index the words of a context, and measure how near each is to given words.

A model that errs with a document in its prompt mostly takes a name or number from the wrong place
in it. The right one tends to lie among the words of the question.
"""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from groundling.text.sentences import sentence_spans
from groundling.text.words import in_digits, is_function_word, is_number, split_words

Places = NDArray[np.intp]
Field = NDArray[np.float32]  # a value at each word of the context

ORDINARY, NAME, NUMBER = range(3)
_REACH = 12.0  # words, over which nearness falls by 1/e
_ANOTHER_SENTENCE = 0.5  # a factor
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|e)$")
_NOWHERE: Places = np.zeros(0, np.intp)


def stem(word: str) -> str:
    """Return a rough stem, which the forms of a word share."""
    word = in_digits(word.casefold())
    return word if word[0].isdigit() else _ENDING.sub("", word)[:6]


def kind_of(word: str) -> int:
    return NUMBER if is_number(word) else ORDINARY if word.islower() else NAME


class WordPlaces:
    def __init__(self, documents: Sequence[str]) -> None:
        sentences = [split_words(d[slice(*span)]) for d in documents for span in sentence_spans(d)]
        words = [word for sentence in sentences for word in sentence]
        self._sentence = np.repeat(np.arange(len(sentences)), list(map(len, sentences)))
        self._folded = np.array([in_digits(word.casefold()) for word in words], dtype=object)
        self._order = np.argsort(self._folded, kind="stable")
        self._sorted: list[str] = self._folded[self._order].tolist()
        self._kinds = np.array([-1 if is_function_word(w) else kind_of(w) for w in words])
        self._stems: dict[str, list[int]] = defaultdict(list)
        for place, word in enumerate(words):
            self._stems[stem(word)].append(place)
        self._fields: dict[str, Field] = {}

    def find(self, word: str, *, whole: bool) -> Places:
        """Return a word's positions: a name or number as written, and another word in any form.

        Unless it is `whole`, the word is still being written, and matches as a prefix.
        """
        folded = in_digits(word.casefold())
        first = bisect_left(self._sorted, folded)
        last = bisect_left(self._sorted, folded + ("\0" if whole else "\U0010ffff"))
        found = self._order[first:last]
        if (len(found) and not whole) or kind_of(word) != ORDINARY:
            return found
        return self._places(stem(word))

    def has(self, stem: str) -> bool:
        return stem in self._stems

    def follows(self, places: Places, earlier: str) -> bool:
        """Return whether the word `earlier` comes just before any of the positions."""
        return in_digits(earlier.casefold()) in self._folded[places[places > 0] - 1]

    def weight(self, stems: Collection[str]) -> float:
        """Return the stems' total weight. The rarer one is in the context, the more it weighs."""
        return sum(math.log1p(1 / len(self._stems[s])) for s in stems if s in self._stems)

    def nearness(self, stems: Collection[str]) -> Field:
        """Return, at each position, the weight of these stems, decayed by their distance."""
        total = np.zeros(len(self._folded), np.float32)
        for each in sorted(self._stems.keys() & stems):
            if each not in self._fields:
                self._fields[each] = self.weight([each]) * self._around(self._places(each))
            total += self._fields[each]
        return total

    def rivals(self, kind: int, taken: Collection[str]) -> Places:
        """Return the positions of all words of a kind, except those whose stems are `taken`."""
        free = self._kinds == kind
        for each in self._stems.keys() & taken:
            free[self._stems[each]] = False
        return np.flatnonzero(free)

    def _places(self, stem: str) -> Places:
        return np.array(self._stems[stem]) if stem in self._stems else _NOWHERE

    def _around(self, places: Places) -> Field:
        everywhere = np.arange(len(self._folded))
        following = np.searchsorted(places, everywhere)
        nearest = places[np.stack([following - 1, following]).clip(0, len(places) - 1)]
        apart = np.where(self._sentence[nearest] == self._sentence, 1, _ANOTHER_SENTENCE)
        near: Field = (np.exp(-abs(nearest - everywhere) / _REACH) * apart).max(axis=0)
        return near.astype(np.float32)
