"""The context head's signals: how well the context supports each word of an answer."""

from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

from groundling.engines.readings import Step
from groundling.probes.features import claims as closed_book
from groundling.probes.features.claims import DETAILS, NEW, Claims, ClaimWord, Role, by_role
from groundling.probes.features.group import FeatureReader, Group
from groundling.text.places import Field, Places, WordPlaces, kind_of, stem
from groundling.text.words import Sources, content_words

MEMORY = "memory"  # the head that was `risk` when the context head was fitted, if another is now
_WINDOW = 200  # of a longer sentence, only so many of the last words are held against the context
_stem = lru_cache(4096)(stem)


class _Word(NamedTuple):
    """A word's signals: the first three if the context lacks it, and otherwise the rest."""

    absent: float = 0
    contradicted: float = 0  # how much of the matter the context covers, though it lacks the word
    memory: float = 0  # the closed-book head's log-odds, as far as the context doesn't cover it
    far_from_question: float = 0
    far: float = 0  # from the question and the sentence so far
    far_by_entropy: float = 0
    alone: float = 0  # like `far`, but whether or not another word lies nearer
    follows: float = 0  # the context has it after the same word
    splits: float = 0  # it goes on with a name or number in a way that the context doesn't
    surprisal: float = 0


class _Sentence(NamedTuple):
    """A sentence's signals, computed at its full stop, when all its words are whole."""

    contradicted: float = 0
    lacking: float = 0  # the share of its new words that the context lacks
    farthest: float = 0  # of its names and numbers, from the rest of it
    nearest: float = 0
    mean: float = 0
    nearest_to_question: float = 0


_NOTHING = [0.0] * (4 * len(_Word._fields) + len(_Sentence._fields))
SIGNALS = len(_NOTHING) + 1


class _OverlapFollower:
    def __init__(self, reader: FeatureReader, _: int) -> None:
        self._name = MEMORY if reader.has_head(MEMORY) else "risk"
        self._reader, self._memory = reader, reader.head(self._name)
        self._claims = reader.follower(closed_book.NAME, closed_book.GROUP)
        self._overlap = Overlap(reader.sources, self._claims)

    def open_sentence(self) -> None:
        pass

    def read(self, _: Step) -> list[float]:
        return self._overlap.signals(self._memory())

    def if_cut_short(self) -> list[float] | None:
        """Return both groups' signals as if the number ended here, or None if that can't matter.

        It matters where the context has only longer numbers that start so. A model that was copying
        825 is surprised by 82 only at the next token.
        """
        if not self._overlap.is_prefix:
            return None
        surprised = self._claims.if_unexpected()
        memory = self._reader.supposing(self._name, {closed_book.NAME: surprised})
        return [*surprised, *self._overlap.signals(memory, whole=True)]


NAME, GROUP = "overlap@1", Group(_OverlapFollower, SIGNALS)


class Overlap:
    """Computes the overlap signals for the last token that its `Claims` has read."""

    def __init__(self, sources: Sources, claims: Claims) -> None:
        self._context, self._claims = WordPlaces(sources.documents), claims
        self._asked = {stem(word) for word in content_words(sources.question)}
        self._near_asked = self._context.nearness(self._asked)

    @property
    def is_prefix(self) -> bool:
        if not (claim := self._claims.claim) or claim.role is not Role.NUMBER:
            return False
        begun, whole = (len(self._context.find(claim.word.text, whole=w)) for w in (False, True))
        return begun > whole == 0

    def signals(self, memory: float, whole: bool = False) -> list[float]:
        """Return the last token's signals. `memory` is the closed-book head's log-odds."""
        claims, role = self._claims, self._claims.role
        if not claims.is_claim:
            return [*_NOTHING, memory]
        word = self._word(claims.claim, memory, whole) if claims.claim else _Word()
        roles = role is Role.WORD, role is Role.OPENING, role in DETAILS
        return [
            *by_role(list(word), *roles, claims.is_first and claims.answers),
            *(self._sentence() if role is Role.STOP else _Sentence()),
            memory,
        ]

    @property
    def _words(self) -> list[ClaimWord]:
        return self._claims.sentence[-_WINDOW:]

    def _word(self, claim: ClaimWord, memory: float, whole: bool) -> _Word:
        context, earlier = self._context, self._words[:-1]
        places, said = context.find(claim.word.text, whole=whole), _stems(earlier)
        if not len(places):
            covered = self._covered()
            return _Word(absent=1, contradicted=covered, memory=memory * (1 - covered))
        near = self._near_asked + context.nearness(said - self._asked)
        weight = context.weight(said | self._asked)
        far = self._shortfall(claim, places, near, said | self._asked)
        follows = bool(earlier) and context.follows(places, earlier[-1].word.text)
        goes_on = any(c.word.is_name_or_number for c in earlier[-1:] if c.role is not Role.FILLER)
        return _Word(
            far_from_question=self._shortfall(claim, places, self._near_asked, self._asked),
            far=far,
            far_by_entropy=far * claim.entropy,
            alone=1 - float(near[places].max()) / weight if weight else 0,
            follows=float(follows),
            splits=float(goes_on and not follows),
            surprisal=claim.surprisal,
        )

    def _sentence(self) -> _Sentence:
        context, sentence = self._context, self._words
        said, far, from_question = _stems(sentence) | self._asked, [], []
        found = {c: context.find(c.word.text, whole=True) for c in sentence if c.role in NEW}
        for claim, places in found.items():
            if len(places) and claim.role is not Role.WORD:
                others = said - _stems(_phrase(sentence, claim))
                far.append(self._shortfall(claim, places, context.nearness(others), others))
                from_question.append(self._shortfall(claim, places, self._near_asked, self._asked))
        lacking = [claim for claim, places in found.items() if not len(places)]
        return _Sentence(
            contradicted=self._covered() if any(claim.is_detail() for claim in lacking) else 0.0,
            lacking=len(lacking) / (len(found) + 1),
            farthest=max(far, default=0),
            nearest=min(far, default=0),
            mean=fmean(far or [0]),
            nearest_to_question=min(from_question, default=0),
        )

    def _covered(self) -> float:
        """Return the share of the sentence's words so far that the context has."""
        said = _stems(self._words)
        return sum(map(self._context.has, said)) / max(len(said), 1)

    def _shortfall(self, claim: ClaimWord, places: Places, near: Field, taken: set[str]) -> float:
        """Return how far a word's nearness falls short of the best of its kind, from 0 to 1."""
        best = float(near[self._context.rivals(kind_of(claim.word.text), taken)].max(initial=0))
        return max(0.0, 1 - float(near[places].max()) / best) if best else 0.0


def _stems(claims: list[ClaimWord]) -> set[str]:
    return {_stem(claim.word.text) for claim in claims if claim.role is not Role.FILLER}


def _phrase(sentence: list[ClaimWord], claim: ClaimWord) -> list[ClaimWord]:
    """Return the words of the name or date that `claim` is part of."""
    first = last = sentence.index(claim)
    while first and sentence[first - 1].role > Role.WORD:
        first -= 1
    while last + 1 < len(sentence) and sentence[last + 1].role in DETAILS:
        last += 1
    return sentence[first : last + 1]
