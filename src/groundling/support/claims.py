"""Each sentence of an answer, with the text before it that tells what it refers to."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from groundling.support.citations import Marker, find_markers
from groundling.support.quantities import single_spaced
from groundling.text.sentences import sentence_spans
from groundling.text.values import JsonValue
from groundling.text.words import content_words

_ITEM = re.compile(r"(?:[-*+•]|\(?(?:\d{1,2}|[a-z])[.)]) (?=\S)")
_ENUMERATOR = re.compile(r"(?<=\S) (\d{1,2})[.)](?= |\Z)")
# Marks that cost tokens and say nothing: of fences, emphasis, headings and a table's rule.
_MARKUP = re.compile(r"^(?:```|~~~)[\w+-]*|`+|(?<!\w)\*\*|\*\*(?!\w)|^#+ |^[|\-: ]+$", re.MULTILINE)
_LONGEST_LEAD = 400  # characters
_SHORTEST_REPEAT = 2  # content words
_MOST_REMEMBERED = 8  # sentences; a lead holds no more


class Claim(NamedTuple):
    text: str  # a sentence with its markup blanked out, so that offsets into it still hold
    lead: str  # what it follows; it supports nothing
    topic: str  # the user's question
    markers: tuple[Marker, ...] = ()
    is_code: bool = False  # a fenced block
    is_foreign: bool = False  # it or its evidence is in another language than English


class ClaimReader:
    """Follows one answer, a sentence at a time."""

    def __init__(self, earlier: str, question: str, documents: Mapping[int, str]) -> None:
        """`earlier` is the assistant's last turn before the question."""
        self._question, self._documents = question[-_LONGEST_LEAD:], documents
        earlier = _blanked(earlier[-_LONGEST_LEAD:], ())
        self._so_far = _tail(earlier, self._question)
        self._before_list, self._header = self._so_far, ""
        said = (single_spaced(earlier[start:end]) for start, end in sentence_spans(earlier))
        self._said = deque(said, _MOST_REMEMBERED)
        self._count = 0  # the last number of a list that runs on in one line

    def read(self, sentence: str, value: JsonValue | None = None) -> Claim:
        """Return the answer's next claim. `value` is given if it is a value of JSON or a call."""
        if value:
            return Claim(value.claim(sentence), self._question, self._question)
        markers = tuple(find_markers(sentence, self._documents))
        spans, item = [(each.start, each.end) for each in markers], _ITEM.match(sentence)
        is_item, is_row = bool(item or self._count), sentence.startswith("|")
        spans += [*self._numbering(sentence), *([item.span()] if item else [])]
        text = _blanked(sentence, spans)
        lead = self._before_list if is_item else (is_row and self._header) or self._so_far
        self._so_far, self._header = _tail(self._so_far, text), (self._header or text) * is_row
        if not is_item or text.rstrip().endswith(":"):
            self._before_list = self._so_far
        lead = self._without_repeats(lead, text)
        self._said.append(single_spaced(text))
        return Claim(text, lead, self._question, markers, sentence.startswith(("```", "~~~")))

    def _without_repeats(self, lead: str, text: str) -> str:
        """Drop the assistant's sentences that say all of this one, lest it bear itself out."""
        if len(words := content_words(text)) >= _SHORTEST_REPEAT:
            for said in (each for each in self._said if words <= content_words(each)):
                lead = lead.replace(said, "")
        return single_spaced(lead)

    def _numbering(self, sentence: str) -> Iterator[tuple[int, int]]:
        """Yield the numbers of a list in one line, as in `Do this: 1. Go 2. Stop`."""
        count, self._count = self._count, 0
        for number in _ENUMERATOR.finditer(sentence):
            if int(number[1]) == count + 1 and (count or sentence[number.start() - 1] == ":"):
                self._count = count = count + 1
                yield number.span()


def _blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    letters = list(text)
    for start, end in [*spans, *(found.span() for found in _MARKUP.finditer(text))]:
        letters[start:end] = " " * (end - start)
    return "".join(letters)


def _tail(*texts: str) -> str:
    return single_spaced(" ".join(texts))[-_LONGEST_LEAD:]
