"""Find the places at which to cut an article: just before a name, a date or a number."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch

from groundling.errors import InputError, first_line, missing_extra
from groundling.files.corpus import Article
from groundling.lab.fitting.tagger import NameTagger
from groundling.text.sentences import sentence_spans

Span = tuple[int, int]
Tagger = Callable[[Sequence[str]], list[list[Span]]]

_PASSAGE_CHARACTERS = 900
_FEWEST_TITLES = 30
_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
DATE_OR_NUMBER = re.compile(
    rf"(?<![\w.,])(?:\d{{1,2}} {_MONTH}(?: \d{{4}})?|{_MONTH}(?: \d{{1,2}}\b)?(?:,? \d{{4}})?"
    r"|\d+(?:[.,:]\d+)*(?:st|nd|rd|th|s)?)(?!\w)"
)


@dataclass(frozen=True)
class Passage:
    """A few sentences of an article."""

    title: str
    text: str
    group: str  # what it is split by


@dataclass(frozen=True)
class Cut:
    """A passage, cut just before an entity."""

    passage: Passage
    start: int
    end: int

    @property
    def entity(self) -> str:
        return self.passage.text[self.start : self.end]

    @property
    def lead(self) -> str:
        """The text before the entity, without the trailing space, which would be a rare token."""
        return self.passage.text[: self.start].rstrip()


@lru_cache(maxsize=2)  # the chosen one, and the rules
def load_tagger(name: str, device: torch.device) -> Tagger:
    """Load a tagger: a hub model or folder, `spacy:PIPELINE`, or `rules` for capitalised words."""
    if name == "rules":
        capitalised = re.compile(r"\b[A-Z][\w'-]*\w(?: [A-Z][\w'-]*\w)*")
        return lambda texts: [[name.span() for name in capitalised.finditer(t)] for t in texts]
    if name.startswith("spacy:"):
        return _spacy_tagger(name.removeprefix("spacy:"))
    return NameTagger(name, device)


def _spacy_tagger(name: str) -> Tagger:
    try:
        import spacy
    except ImportError:
        raise missing_extra("spaCy", "fit") from None
    try:
        pipeline = spacy.load(name)
    except OSError as error:
        raise InputError(f"Can't load the spaCy pipeline {name}: {first_line(error)}") from None
    return lambda texts: [
        [(entity.start_char, entity.end_char) for entity in doc.ents]
        for doc in pipeline.pipe(texts)
    ]


def passages(articles: Sequence[Article]) -> list[Passage]:
    """Break articles into runs of whole sentences, which any model's window can hold.

    They are grouped by title, unless there are too few titles to split a corpus by.
    """
    by_title = len({article.title for article in articles}) >= _FEWEST_TITLES
    return [
        Passage(article.title, text, article.title if by_title and article.title else text[:80])
        for article in articles
        for text in _runs(article)
    ]


def _runs(article: Article) -> list[str]:
    runs: list[list[str]] = [[]]
    for start, end in sentence_spans(article.text):
        if len(runs[-1]) > 1 and sum(map(len, runs[-1])) + end - start > _PASSAGE_CHARACTERS:
            runs.append([])
        runs[-1].append(" ".join(article.text[start:end].split()))
    return [" ".join(run) for run in runs if len(run) > 1]


def find_cuts(batch: Sequence[Passage], tagger: Tagger, sentences: slice) -> list[Cut]:
    """Return a cut at each entity in the chosen sentences, unless it opens its sentence."""
    places = [(p, span) for p in batch for span in sentence_spans(p.text)[sentences]]
    texts = [passage.text[start:end] for passage, (start, end) in places]
    cuts = []
    for (passage, (offset, _)), text, names in zip(places, texts, tagger(texts), strict=True):
        spans = [*names, *(found.span() for found in DATE_OR_NUMBER.finditer(text))]
        taken = 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            # After a hyphen or a bracket, a cut would split what tokenizers keep together.
            opens_word = text[start - 1 : start] == " " and text[start].isalnum()
            initial = end - start == 1 and text[start].isalpha()
            if start >= taken and opens_word and not initial:
                cuts.append(Cut(passage, offset + start, offset + end))
            taken = max(taken, end)
    return cuts
