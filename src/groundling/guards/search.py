"""BM25 over a user's documents, in passages short enough for a prompt."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from groundling.errors import InputError, missing_extra
from groundling.files.corpus import Article, load_corpus
from groundling.text.places import stem
from groundling.text.sentences import sentence_spans
from groundling.text.words import is_function_word, split_words

_PASSAGE = 1000  # characters
_FOUND, _OF_THE_BEST = 2, 0.7  # at most so many passages, each with this share of the top score


class Index:
    def __init__(self, articles: Sequence[Article]) -> None:
        try:
            import bm25s
        except ImportError:
            raise missing_extra("bm25s", "serve") from None
        titled = {text: article.title for article in articles for text in _passages(article.text)}
        terms = [_terms(f"{title} {text}") for text, title in titled.items()]
        if not any(terms):
            raise InputError("The documents hold no word to search by.")
        self._passages, self._ranker = list(titled), bm25s.BM25()
        self._ranker.index(terms, show_progress=False)

    @classmethod
    def of(cls, path: str | Path) -> Self:
        return cls(load_corpus(Path(path)))

    def __call__(self, query: str) -> list[str]:
        if not (terms := list(dict.fromkeys(_terms(query)))):
            return []
        scores = self._ranker.get_scores(terms)
        best = np.argsort(-scores, kind="stable")[:_FOUND]
        return [self._passages[i] for i in best if scores[i] > _OF_THE_BEST * scores[best[0]]]


def _terms(text: str) -> list[str]:
    return [stem(word) for word in split_words(text) if not is_function_word(word)]


def _passages(text: str) -> Iterator[str]:
    """Whole sentences. A blank line ends a passage, unless it is still as short as a heading."""
    spans = [
        (cut, min(cut + _PASSAGE, end))
        for start, end in sentence_spans(text)
        for cut in range(start, end, _PASSAGE)
    ]
    first = last = spans[0][0] if spans else 0
    for start, end in spans:
        parted = text.count("\n", last, start) > 1 and last - first > _PASSAGE / 10
        if parted or end - first > _PASSAGE:
            yield text[first:last]
            first = start
        last = end
    if spans:
        yield text[first:last]
