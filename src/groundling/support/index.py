"""Find the few excerpts of a context by which a claim is to be judged."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np
import torch

from groundling.support.excerpts import Excerpt, excerpts_of
from groundling.support.models.embedding import Embedding, SentenceEncoder
from groundling.support.quantities import Quantity, find_quantities
from groundling.text.places import stem
from groundling.text.words import fold, is_function_word, split_words, word_spans

_ALL_BY_MEANING, _CANDIDATES = 160, 40  # excerpts; of more, only the best by words are embedded
_LEAST_COPY = 5  # words
_TOPIC, _MEANING, _NEW_MEANING = 0.25, 0.35, 1.0  # weights, beside the claim's own words
_LEAST_GAIN, _ALIKE = 0.07, 0.35
_LEAST_ROOM, _ROOM_A_CHARACTER, _MOST_ROOM = 220, 2.4, 620  # characters of a premise


@dataclass(frozen=True)
class Premise:
    excerpts: list[Excerpt]  # the most telling first
    text: str
    alike: list[float]  # for each word of the claim, its likeness to the nearest one here
    alike_anywhere: list[float]
    likeness: float  # of the whole claim, to the nearest excerpt


def terms(text: str) -> set[str]:
    words = {stem(word) for word in split_words(text) if not is_function_word(word)}
    return words | {str(quantity.value) for quantity in find_quantities(text)}


class ContextIndex:
    def __init__(self, documents: Mapping[int, str], encoder: SentenceEncoder) -> None:
        self._encoder, self._meanings = encoder, dict[int, Embedding]()
        self.excerpts = [e for number, text in documents.items() for e in excerpts_of(number, text)]
        self._texts = [f"{e.title}: {e.text}" if e.title else e.text for e in self.excerpts]
        self._alone = {
            e.text: e for e in self.excerpts[::-1] if not (e.title or e.is_value or e.refers_back)
        }
        self._folded = "".join(map(fold, self._texts))
        self._terms, self._places = list(map(terms, self._texts)), defaultdict[str, list[int]](list)
        for place, found in enumerate(self._terms):
            for term in found:
                self._places[term].append(place)

    def original_of(self, claim: str) -> Excerpt | None:
        """The sentence that it copies to the letter, if that stands alone, under no heading."""
        return self._alone.get(claim) if len(claim.split()) >= _LEAST_COPY else None

    def holds(self, phrase: str) -> bool:
        return fold(phrase) in self._folded

    def has(self, term: str) -> bool:
        return term in self._places

    def quantities(self, term: str) -> list[Quantity]:
        """Those of the first few excerpts that have a term."""
        return [
            q for at in self._places.get(term, [])[:8] for q in find_quantities(self._texts[at])
        ]

    def premise(
        self,
        claim: str,
        topic: str,
        embedding: Embedding,
        within: Collection[int] | None,
        room: float | None,
    ) -> Premise:
        """Excerpts are picked one by one, each for what it adds, in words and in meaning."""
        wanted = {term: self._rarity(term) for term in terms(claim)}
        total = sum(wanted.values()) or 1.0
        about = self._overlap(terms(topic) - wanted.keys())
        if not (places := self._candidates(self._overlap(wanted) + _TOPIC * about, within)):
            unlike = [0.0] * len(embedding.words)
            return Premise([], "", unlike, unlike, 0.0)
        meanings = self._embedded(places)
        likeness = (torch.stack([each.whole for each in meanings]) @ embedding.whole).numpy()
        alike = np.stack([_nearest(embedding, each) for each in meanings])  # [candidates, words]
        counts = np.array(
            [not is_function_word(claim[a:b]) for a, b in word_spans(claim, 0, len(claim))]
        )
        counts = counts / max(counts.sum(), 1)
        prior = _MEANING * likeness + _TOPIC * about[places]
        if room is None:
            room = min(_MOST_ROOM, _LEAST_ROOM + _ROOM_A_CHARACTER * len(claim))
        rows, chosen, reached = list[int](), list[int](), np.full(alike.shape[1], _ALIKE)
        while len(rows) < len(places):
            gains = (
                np.array([sum(wanted.get(t, 0) for t in self._terms[at]) for at in places]) / total
            )
            gains += _NEW_MEANING * np.maximum(alike - reached, 0) @ counts
            scores = gains + prior * (0.3 if rows else 1)
            scores[rows] = -math.inf
            for row, at in enumerate(places):
                if chosen and len(self._told([*chosen, at])) > room:
                    scores[row] = -math.inf
            best = int(scores.argmax())
            if scores[best] == -math.inf or (
                chosen and gains[best] < _LEAST_GAIN / (1 + (len(claim) > 100))
            ):
                break
            rows.append(best)
            chosen += self._with_antecedent(places[best], chosen)
            reached = np.maximum(reached, alike[best])
            wanted = {t: w for t, w in wanted.items() if t not in self._terms[places[best]]}
        chosen += self._counterparts(chosen, terms(claim) | terms(topic), places)
        chosen += self._neighbours(chosen, dict(zip(places, prior, strict=True)), room)
        nearest = alike[[row for row, at in enumerate(places) if at in chosen]].max(axis=0)
        excerpts = [self.excerpts[at] for at in chosen]
        return Premise(
            excerpts,
            self._told(chosen),
            nearest.tolist(),
            alike.max(axis=0).tolist(),
            float(likeness.max()),
        )

    def _rarity(self, term: str) -> float:
        return math.log1p(len(self.excerpts) / max(len(self._places.get(term, ())), 1))

    def _overlap(self, wanted: Collection[str]) -> np.ndarray:
        """The share of these terms, by rarity, that each excerpt has."""
        found = np.zeros(len(self.excerpts))
        for term in sorted(wanted):
            found[self._places.get(term, [])] += self._rarity(term)
        return found / (sum(map(self._rarity, wanted)) or 1)

    def _candidates(self, overlap: np.ndarray, within: Collection[int] | None) -> list[int]:
        ranked = np.argsort(-overlap, kind="stable").tolist()
        places = [at for at in ranked if within is None or self.excerpts[at].document in within]
        return sorted(places if len(places) <= _ALL_BY_MEANING else places[:_CANDIDATES])

    def _embedded(self, places: Sequence[int]) -> list[Embedding]:
        new = [at for at in places if at not in self._meanings]
        self._meanings.update(zip(new, self._encoder([self._texts[at] for at in new]), strict=True))
        return [self._meanings[at] for at in places]

    def _with_antecedent(self, place: int, chosen: Collection[int]) -> list[int]:
        """`It` needs the sentence that names it, which may lie a few back."""
        first, excerpts = place, self.excerpts
        while first > max(0, place - 6) and excerpts[first].refers_back:
            if excerpts[first - 1].document != excerpts[place].document:
                break
            first -= 1
        return [at for at in dict.fromkeys([place, first]) if at not in chosen]

    def _counterparts(self, chosen: list[int], said: set[str], places: list[int]) -> list[int]:
        """Beside a value from a row that isn't spoken of, the same column of the row that is."""
        found = []
        for one, at in product((self.excerpts[at] for at in chosen), places):
            other = self.excerpts[at]
            if one.is_value and other.is_value and _column(one) == _column(other):
                theirs, ours = terms(one.title), terms(other.title)
                named = [term for term in (ours - theirs) & said if term.isalpha()]
                found += [at] * bool(named and said.isdisjoint(theirs - ours))
        return [at for at in dict.fromkeys(found) if at not in chosen][:2]

    def _neighbours(self, chosen: list[int], prior: Mapping[int, float], room: float) -> list[int]:
        """Where there is room, one more sentence: the likeliest to bear on the claim."""
        rest = [at for at in prior if at not in chosen and not self.excerpts[at].is_value]
        beside = {at + step for at in chosen for step in (-1, 1)}
        best = sorted(rest, key=lambda at: -prior[at] - 0.05 * (at in beside))[:1]
        best = [each for at in best for each in self._with_antecedent(at, chosen)]
        return best if len(chosen) < 3 and len(self._told(chosen + best)) <= room else []

    def _told(self, places: Collection[int]) -> str:
        """In the context's own order, with each title once."""
        parts, excerpts = [], [self.excerpts[at] for at in sorted({*places})]
        titles = {each.title for each in excerpts}
        for title, alike in groupby(excerpts, lambda each: each.title):
            texts = [each.text for each in alike if title or each.text.rstrip(":") not in titles]
            parts += [f"{title}:"] * bool(title) + [
                t + "." * (t[-1] not in '.!?:;,"') for t in texts
            ]
        return " ".join(parts)


def _column(value: Excerpt) -> str:
    return value.text.partition(" is ")[0]


def _nearest(claim: Embedding, excerpt: Embedding) -> np.ndarray:
    if not len(excerpt.words):
        return np.zeros(len(claim.words), np.float32)
    return (claim.words @ excerpt.words.T).amax(dim=1).numpy()
