"""What a set is made of: labelled answers, or questions for the model to answer."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from groundling.files.cases import Case
from groundling.text.sentences import sentence_spans

Span = tuple[int, int]

ANSWER, PASSAGE, SENTENCE, SPAN = "answer", "passage", "sentence", "span"
_WORDS_A_SPAN = 8


@dataclass(frozen=True)
class Piece:
    """A labelled part of an answer."""

    level: str
    span: Span
    wrong: bool
    share: float | None = None  # of a passage's sentences, those that are wrong


@dataclass(frozen=True)
class Item:
    case: Case
    pieces: Sequence[Piece] = ()
    source: str = ""  # the prompt or document; `--limit` counts these
    group: str = ""  # related items are drawn, and held out, together
    part: str = ""  # the task or writer, which is also reported alone
    plain: bool = False  # the prompt is text to go on from, outside any chat template
    room: int | None = None  # the tokens that the writer was allowed, if known
    brief: bool = False  # the writer was stopped after one sentence
    boundaries: Sequence[Span] = ()  # the sentences, where the set has split them itself

    @cached_property
    def sentences(self) -> Sequence[Span]:
        return self.boundaries or sentence_spans(self.case.text)


@dataclass(frozen=True)
class Question:
    """An item whose answer the model has yet to write."""

    item: Item
    completion: str  # the prompt for a base model
    truth: Sequence[str]
    mark: Callable[[str], Sequence[Piece] | str]  # an answer's labels, or why it gets none

    @property
    def source(self) -> str:
        return self.item.source


class _Sourced(Protocol):
    @property
    def source(self) -> str: ...


Entry = TypeVar("Entry", bound=_Sourced)


def first(entries: Sequence[Entry], sources: int | None) -> list[Entry]:
    """Return the entries that belong to the first `sources` sources."""
    chosen = set(list(dict.fromkeys(entry.source for entry in entries))[:sources])
    return [entry for entry in entries if entry.source in chosen]


def overlaps(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def whole(text: str, wrong: bool) -> Piece:
    return Piece(ANSWER, (0, len(text)), wrong)


def marked(text: str, errors: Sequence[Span], unknown: Sequence[Span] = ()) -> list[Piece]:
    """Label each sentence, and each run of a few words, as wrong if it overlaps an error.

    The runs are cut without regard to the errors, so that their boundaries don't reveal the
    labels.
    """
    return [
        Piece(level, span, any(overlaps(span, error) for error in errors))
        for sentence in sentence_spans(text)
        if not any(overlaps(sentence, span) for span in unknown)
        for level, span in [(SENTENCE, sentence), *((SPAN, run) for run in _runs(text, sentence))]
    ]


def _runs(text: str, sentence: Span) -> Iterator[Span]:
    words = list(re.compile(r"\S+").finditer(text, *sentence))
    count = -(-len(words) // _WORDS_A_SPAN)
    for run in range(count):
        start, stop = (len(words) * edge // count for edge in (run, run + 1))
        yield words[start].start(), words[stop - 1].end()
