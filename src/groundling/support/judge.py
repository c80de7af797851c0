"""The stage after the scorer: it gives each sentence of an answer its support, and its risk."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from groundling.answer import (
    BROKEN,
    CONTRADICTED,
    DIGITS,
    LANGUAGE,
    NO_CLAIM,
    SUPPORTED,
    Citation,
    Sentence,
    Support,
    SupportSpan,
)
from groundling.conversation import Conversation
from groundling.errors import first_line
from groundling.probes.heads import Calibration, Joint
from groundling.support.claims import Claim, ClaimReader
from groundling.support.evidence import sources_of
from groundling.support.index import EvidenceIndex
from groundling.support.language import Language, language_of, language_of_documents
from groundling.support.quantities import find_quantities
from groundling.support.verifier import ClaimQuery, Ruling, Verifier
from groundling.text.values import JsonValue
from groundling.text.words import is_function_word, word_spans

logger = logging.getLogger(__name__)

# Gives the verifier that reads a language, or the reason why there is none.
VerifierFor = Callable[[Language], Verifier | str]

_index = lru_cache(8)(EvidenceIndex)


class Asked(NamedTuple):
    verifier: Verifier
    query: ClaimQuery


class PendingVerdicts(NamedTuple):
    """Sentences, their claims, and what turns the verifier's rulings into judged sentences."""

    sentences: Sequence[Sentence]
    claims: list[Asked]
    conclude: Callable[[Mapping[Asked, Ruling]], list[Sentence]]

    @classmethod
    def unchecked(cls, sentences: Sequence[Sentence], reason: str) -> "PendingVerdicts":
        return cls(sentences, [], lambda _: [each.as_unchecked(reason) for each in sentences])


def decide(pending: Sequence[PendingVerdicts]) -> list[list[Sentence]]:
    """Read the claims of several answers in shared batches. A failure costs only its own answer."""
    claims = [claim for each in pending for claim in each.claims]
    try:
        rulings: dict[Asked, Ruling] = {}
        for verifier in dict.fromkeys(each.verifier for each in claims):
            own = [each for each in claims if each.verifier is verifier]
            rulings.update(zip(own, verifier.examine([each.query for each in own]), strict=True))
        return [each.conclude(rulings) for each in pending]
    except Exception as error:
        if len(pending) > 1:
            return [decide([each])[0] for each in pending]
        return decide([_failed(pending[0].sentences, error)])


def _failed(sentences: Sequence[Sentence], error: Exception) -> PendingVerdicts:
    logger.error("The verifier failed, so an answer is unchecked: %s", first_line(error))
    return PendingVerdicts.unchecked(sentences, BROKEN)


class SupportJudge:
    """Judges one answer's sentences in order. One that it can't judge is marked as unchecked.

    Without documents or calls the answer is from memory. A sentence then keeps the probe's risk,
    unless a fact in the system message supports or contradicts it.
    """

    def __init__(
        self,
        verifier_for: VerifierFor,
        conversation: Conversation,
        calibration: Calibration,
        threshold: float | None,
        joint: Joint | None = None,
    ) -> None:
        self._verifier_for, self.calibration, self._joint = verifier_for, calibration, joint
        self._threshold = calibration.threshold if threshold is None else threshold
        self._question, self._from_memory = conversation.question, not conversation.is_grounded
        self._index, self._facts = _index((*sources_of(conversation),)), {*conversation.facts}
        documents = dict(zip(conversation.numbers, conversation.documents, strict=True))
        self._reader = ClaimReader(conversation.last_reply, self._question, documents)
        self._written_in = language_of_documents(conversation.documents)
        self._spoken_in = language_of(self._question, self._written_in)
        self._last: Asked | None = None

    def read_ahead(self) -> None:
        verifier = self._verifier_for(max(self._spoken_in, self._written_in))
        if isinstance(verifier, Verifier):
            verifier.read_ahead(self._index, self._question)

    def prepare(
        self,
        sentences: Sequence[Sentence],
        states: Sequence[float | None] = (),
        values: Mapping[int, JsonValue] | None = None,
    ) -> PendingVerdicts:
        """Find the claims of the answer's next sentences, for `decide`.

        `states` has the support head's log-odds for each. `values` has those that are JSON values,
        by their start.
        """
        try:
            claims = [self._read(each.text, (values or {}).get(each.start)) for each in sentences]
        except Exception as error:
            return _failed(sentences, error)

        def conclude(rulings: Mapping[Asked, Ruling]) -> list[Sentence]:
            return [
                self._concluded(sentence, asked, rulings.get(asked), states[at] if states else None)
                if isinstance(asked, Asked)
                else self._unjudged(sentence, asked)
                for at, (sentence, asked) in enumerate(zip(sentences, claims, strict=True))
            ]

        found = (each for each in claims if isinstance(each, Asked))
        worded = [each for each in found if any(map(str.isalnum, each.query.claim.text))]
        return PendingVerdicts(sentences, worded, conclude)

    def _read(self, text: str, value: JsonValue | None) -> Asked | str:
        """Return the reason, if no verifier reads it. Code is in the question's language."""
        claim, language = self._reader.read(text, value), self._spoken_in
        if not claim.is_code:
            language = language_of(text, language, self._index)
        if language == Language.OTHER:  # the answer's short sentences are likely in it too
            self._spoken_in = language
        language = max(language, self._written_in)
        if isinstance(verifier := self._verifier_for(language), str):
            return verifier
        claim = claim._replace(is_foreign=language != Language.ENGLISH)
        return Asked(verifier, ClaimQuery(claim, self._index))

    def _unjudged(self, sentence: Sentence, reason: str) -> Sentence:
        keeps_risk = self._from_memory and reason == LANGUAGE
        return sentence if keeps_risk else sentence.as_unchecked(reason)

    def _concluded(
        self, sentence: Sentence, asked: Asked, ruling: Ruling | None, states: float | None
    ) -> Sentence:
        claim = asked.query.claim
        states = None if claim.is_foreign else states  # their head has learned from English alone
        risk, verdict = self._verdict(ruling, states) if ruling else (0.0, NO_CLAIM)
        has_no_other_signal = verdict == NO_CLAIM and sentence.risk == 1
        if self._from_memory and not (verdict in (SUPPORTED, CONTRADICTED) or has_no_other_signal):
            return sentence
        sentence = replace(sentence, untested=None)
        if not ruling or verdict == NO_CLAIM:
            support, citations = Support(NO_CLAIM, 1.0, ()), self._citations(sentence, claim, None)
            return replace(sentence, risk=0.0, flagged=False, support=support, citations=citations)
        self._last = asked
        blamed = _blamed(sentence, ruling) if risk > self._threshold / 2 else ()
        support = Support(verdict, round(1 - risk, DIGITS), self._spans(ruling), blamed)
        citations = self._citations(sentence, claim, ruling)
        return replace(
            sentence,
            risk=risk,
            flagged=risk > self._threshold,
            support=support,
            citations=citations,
        )

    def _verdict(self, ruling: Ruling, states: float | None = None) -> tuple[float, str]:
        """The states have a say only where something is claimed."""
        odds = ruling.odds
        if self._joint and states is not None and ruling.if_right == SUPPORTED:
            odds += self._joint.shift(odds, states)
        risk = round(self.calibration.risk(odds), DIGITS)
        return risk, ruling.if_wrong if risk > self.calibration.threshold else ruling.if_right

    def _spans(self, ruling: Ruling) -> tuple[SupportSpan, ...]:
        found = ((self._index.sources[at], self._index.passages[at]) for at in ruling.deciding)
        return tuple(dict.fromkeys(SupportSpan(s.number, p.start, p.end, s.name) for s, p in found))

    def _citations(
        self, sentence: Sentence, claim: Claim, ruling: Ruling | None
    ) -> tuple[Citation, ...]:
        """The cited documents alone must support it, and each must have a part in that.

        Markers in a sentence that claims nothing are about the claim before them.
        """
        cited = {n for marker in claim.markers for n in marker.documents if n is not None}
        holding: set[int] = set()
        if cited and (about := self._last):
            if not (ruling and self._documents_of(ruling) - self._facts == cited):
                (ruling,) = self._rule(about, [cited])
            if self._holds(ruling):
                holding = self._contributing(about, ruling, sorted(cited))
        return tuple(
            Citation(
                sentence.text[marker.start : marker.end].rstrip(","), number, number in holding
            )
            for marker in claim.markers
            for number in marker.documents
        )

    def _contributing(self, asked: Asked, ruling: Ruling, cited: list[int]) -> set[int]:
        """Those that support it alone; or if none does, those that it was judged by together."""
        if len(cited) == 1:
            return {*cited}
        alone = zip(cited, self._rule(asked, ({number} for number in cited)), strict=True)
        return {number for number, each in alone if self._holds(each)} or self._documents_of(ruling)

    def _rule(self, asked: Asked, choices: Iterable[set[int]]) -> list[Ruling]:
        """Judge a claim by each choice of documents, with the rest of the conversation."""
        within = (frozenset(each | self._facts) for each in choices)
        return asked.verifier.examine([asked.query._replace(within=each) for each in within])

    def _holds(self, ruling: Ruling) -> bool:
        return self._verdict(ruling)[0] <= self.calibration.threshold

    def _documents_of(self, ruling: Ruling) -> set[int]:
        return {span.document for span in self._spans(ruling)}


def _blamed(sentence: Sentence, ruling: Ruling) -> tuple[tuple[int, int], ...]:
    """Widen the blamed tokens to whole words and numbers. A JSON value is blamed whole."""
    text = sentence.text
    numbers = [(each.start, each.end) for each in find_quantities(text)]
    words = {
        next((number for number in numbers if number[0] < end and start < number[1]), (start, end))
        for start, end in word_spans(text, 0, len(text))
        if sentence.path is None and any(a < end and start < b for a, b in ruling.blamed)
    }
    spans = sorted({s for s in words if not is_function_word(text[slice(*s)])} or words)
    return tuple((sentence.start + a, sentence.start + b) for a, b in spans or [(0, len(text))])
