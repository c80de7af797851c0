"""All passages of the evidence, in sections that are read whole, and the words that they hold."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from groundling.answer import CALL, CONTEXT, SYSTEM, TOOL, USER
from groundling.engines.interruption import checkpoint
from groundling.support.passages import EvidencePassage, in_parts, passages_of
from groundling.support.quantities import find_quantities, is_day_first, single_spaced
from groundling.text.places import stem
from groundling.text.words import is_function_word, split_words

_ORIGINS = CONTEXT, SYSTEM, USER, CALL, TOOL
_TITLES = {USER: "The user said:", TOOL: "The result was:"}
_SHORTEST_SECTION, _LONGEST_SECTION = 450, 1000  # characters
_LONGEST_PREFIX = 300  # characters of what a section stands under
WINDOW = 4200  # characters of the sections that are read for one claim
_TOPIC = 0.3  # the weight of the question's words, beside the claim's
SIGNALS = 9 + len(_ORIGINS)


class EvidenceSource(NamedTuple):
    """One text that the writer was shown. A call's is its name, a space and its arguments."""

    number: int
    text: str
    origin: str = CONTEXT
    name: str | None = None
    call: int | None = None  # the number of the call whose result it is


class EvidenceSection(NamedTuple):
    """Consecutive passages of one source, and the text that they stand under."""

    places: range
    prefix: str


@lru_cache(2**16)
def terms(text: str) -> frozenset[str]:
    """Return the stems of a text's content words, and the values of its numbers."""
    words = split_words(text.replace("_", " "))
    values = (str(quantity.value) for quantity in find_quantities(text))
    return frozenset([*(stem(word) for word in words if not is_function_word(word)), *values])


class EvidenceIndex:
    def __init__(self, sources: Sequence[EvidenceSource]) -> None:
        self.passages: list[EvidencePassage] = []
        self.sources: list[EvidenceSource] = []  # of each passage
        self.sections: list[EvidenceSection] = []
        starts: dict[int | None, int] = {}
        for source in sources:
            starts[source.number] = start = len(self.passages)
            self._add(source, starts.get(source.call))
            self.sections += self._sections(start)
        self.text = "\n".join(each.text for each in sources).casefold()
        self.day_first = is_day_first(self.text)
        latest = {each.origin: each.number for each in sources if each.origin in (USER, CALL, TOOL)}
        self._latest = frozenset(latest.values())
        self._places = defaultdict[str, list[int]](list)
        for place, passage in enumerate(self.passages):
            checkpoint()
            for term in terms(passage.text):
                self._places[term].append(place)

    def has(self, term: str) -> bool:
        return term in self._places

    def holding(self, term: str) -> list[int]:
        """Return the places of the passages that have a term."""
        return self._places.get(term, [])

    def lineage(self, place: int | None) -> Iterator[int]:
        """Yield a passage's place, and those of the passages that it stands under."""
        while place is not None:
            yield place
            place = self.passages[place].under

    def window(
        self, claim: str, topic: str, within: Collection[int] | None
    ) -> list[EvidenceSection]:
        """Return the sections to read for a claim, in order: all of them, if they fit.

        Otherwise each is chosen for the words that it adds to those before it. The user's last
        words and the last call come first. `within` limits the sources.
        """
        sections = [s for s in self.sections if within is None or self._number(s) in within]
        if sum(map(self.size, sections)) <= WINDOW:
            return sections
        wanted = {term: _TOPIC * self._rarity(term) for term in sorted(terms(topic))}
        wanted |= {term: self._rarity(term) for term in sorted(terms(claim))}
        held = np.zeros((len(wanted), len(self.passages)), bool)
        for row, term in enumerate(wanted):
            held[row, self.holding(term)] = True
        bounds = [each.places.start for each in self.sections]
        allowed = [within is None or self._number(each) in within for each in self.sections]
        weights, room, chosen = np.array([*wanted.values()]), WINDOW, list[int]()
        in_section = np.logical_or.reduceat(held, bounds, axis=1)[:, allowed]
        in_passage = np.maximum.reduceat(weights @ held, bounds)[allowed]
        latest = {self._number(s): n for n, s in reversed([*enumerate(sections)])}
        first = [latest[number] for number in sorted(self._latest & latest.keys())]
        while room > 0 and len(chosen) < len(sections):
            scores = weights @ in_section + in_passage / 2
            scores[chosen] = -math.inf
            chosen.append(best := first.pop() if first else int(scores.argmax()))
            weights = np.where(in_section[:, best], weights / 2, weights)
            room -= self.size(sections[best])
        return [sections[at] for at in sorted(chosen)]

    def signals(self, places: Sequence[int], claim: str, topic: str) -> np.ndarray:
        """Return what these passages share with a claim, and what they are: [places, SIGNALS]"""
        own = [terms(self.passages[at].text) for at in places]
        lines = [
            frozenset().union(*(terms(self.passages[up].text) for up in self.lineage(at)))
            for at in places
        ]
        wanted, asked = terms(claim), terms(topic) - terms(claim)
        shared = np.array([self._share(wanted, each) for each in own])
        beside = np.pad(shared, 1)
        columns = [
            shared,
            shared / max(shared.max(), 0.1),
            [self._share(wanted, each) for each in lines],
            [self._share(asked, each) for each in lines],
            beside[:-2],
            beside[2:],
            [max((1 / len(self._places[t]) for t in wanted & each), default=0) for each in own],
            [self.passages[at].is_heading or not self.passages[at].end for at in places],
            [self.sources[at].number in self._latest for at in places],
            *([self.sources[at].origin == origin for at in places] for origin in _ORIGINS),
        ]
        return np.array(columns, np.float32).T

    def size(self, section: EvidenceSection) -> int:
        return len(section.prefix) + sum(len(self.passages[at].text) for at in section.places)

    def _add(self, source: EvidenceSource, under: int | None) -> None:
        """Add a source's passages under its title, which has no span of its own."""
        title = _TITLES.get(source.origin) or (source.name and f"{source.name[:100]}:")
        if title:
            self.passages.append(EvidencePassage(0, 0, title, under))
            under = len(self.passages) - 1
        first = len(self.passages)
        for each in _call(source.text) if source.origin == CALL else passages_of(source.text):
            parent = under if each.under is None else first + each.under
            self.passages.append(each._replace(under=parent))
        if len(self.passages) == len(self.sources):  # so that every window has something to read
            self.passages.append(EvidencePassage(0, 0, "."))
        self.sources += [source] * (len(self.passages) - len(self.sources))

    def _sections(self, start: int) -> Iterator[EvidenceSection]:
        """Split the passages from `start` on, at headings where possible."""
        size = 0
        for at in range(start, len(self.passages) + 1):
            passage = self.passages[at] if at < len(self.passages) else None
            longest = _SHORTEST_SECTION if passage and passage.is_heading else _LONGEST_SECTION
            if at > start and (not passage or size + len(passage.text) > longest):
                above = reversed([*self.lineage(self.passages[start].under)])
                prefix = " ".join(self.passages[up].text for up in above)
                yield EvidenceSection(range(start, at), prefix[-_LONGEST_PREFIX:])
                start, size = at, 0
            size += len(passage.text) if passage else 0

    def _number(self, section: EvidenceSection) -> int:
        return self.sources[section.places.start].number

    def _rarity(self, term: str) -> float:
        return math.log1p(len(self.passages) / max(len(self.holding(term)), 1))

    def _share(self, wanted: frozenset[str], held: frozenset[str]) -> float:
        """Return the share of the wanted terms that are held, weighted by their rarity."""
        total = math.fsum(map(self._rarity, wanted))
        return math.fsum(map(self._rarity, wanted & held)) / (total or 1)


def _call(text: str) -> Iterator[EvidencePassage]:
    name, _, arguments = text.partition(" ")
    arguments = single_spaced(arguments.replace('"', "")).removeprefix("{").removesuffix("}")
    told = f"The assistant called {name}{f' with {arguments}' if arguments else ''}."
    for number, span in enumerate(in_parts(told)):
        yield EvidencePassage(0, len(text), told[slice(*span)].strip(), 0 if number else None)
