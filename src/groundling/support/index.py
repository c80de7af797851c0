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

_MOST_EMBEDDED, _CANDIDATES = 160, 40  # excerpts; of more, only the best by words are embedded
_LEAST_COPY = 5  # words
_TOPIC, _SIMILARITY, _NEW_SIMILARITY = 0.25, 0.35, 1.0  # weights, beside the claim's own words
_LEAST_GAIN, _LEAST_SIMILARITY = 0.07, 0.35
_ADJACENT = 0.05  # added to the score of a sentence beside a chosen one
_LEAST_ROOM, _ROOM_A_CHARACTER, _MOST_ROOM = 220, 2.4, 620  # characters of a premise


@dataclass(frozen=True)
class Premise:
    excerpts: list[Excerpt]  # the most telling first
    text: str
    word_similarity: list[float]  # of each word of the claim, to the nearest one here
    word_similarity_anywhere: list[float]  # to the nearest one in any candidate excerpt
    similarity: float  # of the whole claim, to the nearest excerpt


def terms(text: str) -> set[str]:
    """Return the stems of a text's content words, and the values of its numbers."""
    words = {stem(word) for word in split_words(text) if not is_function_word(word)}
    return words | {str(quantity.value) for quantity in find_quantities(text)}


class ContextIndex:
    """The excerpts of some documents, searchable by their terms and their embeddings."""

    def __init__(self, documents: Mapping[int, str], encoder: SentenceEncoder) -> None:
        self._encoder, self._embeddings = encoder, dict[int, Embedding]()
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
        """Return the sentence that a claim copies exactly, if it needs no heading or antecedent."""
        return self._alone.get(claim) if len(claim.split()) >= _LEAST_COPY else None

    def holds(self, phrase: str) -> bool:
        """Tell whether the context has a phrase, whatever its case and punctuation."""
        return fold(phrase) in self._folded

    def has(self, term: str) -> bool:
        """Tell whether any excerpt has a term."""
        return term in self._places

    def quantities(self, term: str) -> list[Quantity]:
        """Return the quantities in the first few excerpts that have a term."""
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
        """Pick excerpts greedily, each for the terms and the meaning that it adds.

        `within` limits the documents, and `room` the characters.
        """
        wanted = {term: self._rarity(term) for term in terms(claim)}
        total = sum(wanted.values()) or 1.0
        about = self._overlap(terms(topic) - wanted.keys())
        if not (places := self._candidates(self._overlap(wanted) + _TOPIC * about, within)):
            zeros = [0.0] * len(embedding.words)
            return Premise([], "", zeros, zeros, 0.0)
        embeddings = self._embedded(places)
        similarity = (torch.stack([each.whole for each in embeddings]) @ embedding.whole).numpy()
        by_word = np.stack(
            [_nearest(embedding, each) for each in embeddings]
        )  # [candidates, words]
        counts = np.array(
            [not is_function_word(claim[a:b]) for a, b in word_spans(claim, 0, len(claim))]
        )
        counts = counts / max(counts.sum(), 1)
        prior = _SIMILARITY * similarity + _TOPIC * about[places]
        if room is None:
            room = min(_MOST_ROOM, _LEAST_ROOM + _ROOM_A_CHARACTER * len(claim))
        least_gain = _LEAST_GAIN / 2 if len(claim) > 100 else _LEAST_GAIN
        rows, chosen, reached = (
            list[int](),
            list[int](),
            np.full(by_word.shape[1], _LEAST_SIMILARITY),
        )
        while len(rows) < len(places):
            gains = (
                np.array([sum(wanted.get(t, 0) for t in self._terms[at]) for at in places]) / total
            )
            gains += _NEW_SIMILARITY * np.maximum(by_word - reached, 0) @ counts
            scores = gains + prior * (0.3 if rows else 1)
            scores[rows] = -math.inf
            for row, at in enumerate(places):
                if chosen and len(self._joined([*chosen, at])) > room:
                    scores[row] = -math.inf
            best = int(scores.argmax())
            if scores[best] == -math.inf or (chosen and gains[best] < least_gain):
                break
            rows.append(best)
            chosen += self._with_antecedent(places[best], chosen)
            reached = np.maximum(reached, by_word[best])
            wanted = {t: w for t, w in wanted.items() if t not in self._terms[places[best]]}
        chosen += self._counterparts(chosen, terms(claim) | terms(topic), places)
        chosen += self._neighbours(chosen, dict(zip(places, prior, strict=True)), room)
        nearest = by_word[[row for row, at in enumerate(places) if at in chosen]].max(axis=0)
        excerpts = [self.excerpts[at] for at in chosen]
        return Premise(
            excerpts,
            self._joined(chosen),
            nearest.tolist(),
            by_word.max(axis=0).tolist(),
            float(similarity.max()),
        )

    def _rarity(self, term: str) -> float:
        return math.log1p(len(self.excerpts) / max(len(self._places.get(term, ())), 1))

    def _overlap(self, wanted: Collection[str]) -> np.ndarray:
        """Return the share of these terms, weighted by rarity, that each excerpt has."""
        found = np.zeros(len(self.excerpts))
        for term in sorted(wanted):
            found[self._places.get(term, [])] += self._rarity(term)
        return found / (sum(map(self._rarity, wanted)) or 1)

    def _candidates(self, overlap: np.ndarray, within: Collection[int] | None) -> list[int]:
        ranked = np.argsort(-overlap, kind="stable").tolist()
        places = [at for at in ranked if within is None or self.excerpts[at].document in within]
        return sorted(places if len(places) <= _MOST_EMBEDDED else places[:_CANDIDATES])

    def _embedded(self, places: Sequence[int]) -> list[Embedding]:
        new = [at for at in places if at not in self._embeddings]
        self._embeddings.update(
            zip(new, self._encoder([self._texts[at] for at in new]), strict=True)
        )
        return [self._embeddings[at] for at in places]

    def _with_antecedent(self, place: int, chosen: Collection[int]) -> list[int]:
        """Return an excerpt and the one that its pronoun refers to, unless already chosen."""
        first, excerpts = place, self.excerpts
        while first > max(0, place - 6) and excerpts[first].refers_back:
            if excerpts[first - 1].document != excerpts[place].document:
                break
            first -= 1
        return [at for at in dict.fromkeys([place, first]) if at not in chosen]

    def _counterparts(self, chosen: list[int], claimed: set[str], places: list[int]) -> list[int]:
        """For each chosen cell of a row that the claim doesn't name, return the named row's."""
        found = []
        for one, at in product((self.excerpts[at] for at in chosen), places):
            other = self.excerpts[at]
            if one.is_value and other.is_value and _column(one) == _column(other):
                theirs, ours = terms(one.title), terms(other.title)
                named = [term for term in (ours - theirs) & claimed if term.isalpha()]
                if named and claimed.isdisjoint(theirs - ours):
                    found.append(at)
        return [at for at in dict.fromkeys(found) if at not in chosen][:2]

    def _neighbours(self, chosen: list[int], prior: Mapping[int, float], room: float) -> list[int]:
        """Return the most relevant sentence that isn't chosen yet, if there is room for it."""
        rest = [at for at in prior if at not in chosen and not self.excerpts[at].is_value]
        beside = {at + step for at in chosen for step in (-1, 1)}
        scores = {at: prior[at] + _ADJACENT if at in beside else prior[at] for at in rest}
        best = sorted(rest, key=lambda at: -scores[at])[:1]
        best = [each for at in best for each in self._with_antecedent(at, chosen)]
        return best if len(chosen) < 3 and len(self._joined(chosen + best)) <= room else []

    def _joined(self, places: Collection[int]) -> str:
        """Join excerpts in the context's own order, with each title once."""
        parts, excerpts = [], [self.excerpts[at] for at in sorted({*places})]
        titles = {each.title for each in excerpts}
        for title, group in groupby(excerpts, lambda each: each.title):
            if title:
                parts.append(f"{title}:")
            texts = [each.text for each in group if title or each.text.rstrip(":") not in titles]
            parts += [text if text[-1] in '.!?:;,"' else f"{text}." for text in texts]
        return " ".join(parts)


def _column(value: Excerpt) -> str:
    return value.text.partition(" is ")[0]


def _nearest(claim: Embedding, excerpt: Embedding) -> np.ndarray:
    """Return the similarity of each word of the claim to the nearest word of the excerpt."""
    if not len(excerpt.words):
        return np.zeros(len(claim.words), np.float32)
    return (claim.words @ excerpt.words.T).amax(dim=1).numpy()
