"""The stage after the scorer: it gives each sentence of an answer its support, and its risk."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np
import torch

from groundling.answer import (
    BROKEN,
    CONTRADICTED,
    DIGITS,
    LANGUAGE,
    NO_CLAIM,
    NOT_STATED,
    SUPPORTED,
    UNSUPPORTED_FORM,
    Citation,
    Sentence,
    Support,
    SupportSpan,
)
from groundling.conversation import Conversation
from groundling.errors import first_line
from groundling.probes.heads import Calibration, Joint
from groundling.support.claims import Statement
from groundling.support.excerpts import Excerpt
from groundling.support.heads import Odds, SupportHeads, load_heads
from groundling.support.quantities import find_quantities
from groundling.support.questions import last_question
from groundling.support.verifier import Claim, PartReading, Verifier
from groundling.text.values import JsonValue
from groundling.text.words import fold, is_function_word, word_spans

logger = logging.getLogger(__name__)

_BLAME_WITHIN = 1.0  # log-odds of the likeliest word
_COPY = -4.7  # log-odds: the verifier's median for copies in RAGTruth's development split
_SAME_SUBJECT = 0.45  # cosine; unrelated pairs lay under 0.35 in a small sample
_CODE = re.compile(r"```|~~~")


class Verdict(NamedTuple):
    """On a claim's worst part."""

    risk: float
    odds: Odds
    claim: str  # as the verifier read it
    spans: list[SupportSpan]  # of all its parts, the worst first


class PendingVerdicts(NamedTuple):
    """Sentences, their claims, and what turns the verifier's readings into judged sentences."""

    sentences: Sequence[Sentence]
    claims: list[Claim]
    conclude: Callable[[list[list[PartReading]]], list[Sentence]]
    verifier: Verifier | None = None

    @classmethod
    def unchecked(cls, sentences: Sequence[Sentence], reason: str) -> "PendingVerdicts":
        return cls(sentences, [], lambda _: [each.as_unchecked(reason) for each in sentences])


def decide(pending: Sequence[PendingVerdicts]) -> list[list[Sentence]]:
    """Read the claims of several answers in shared batches. A failure costs only its own answer."""
    claims = [claim for each in pending for claim in each.claims]
    verifier = next((each.verifier for each in pending if each.claims), None)
    try:
        found = iter(verifier.examine(claims) if verifier else ())
        return [each.conclude(list(islice(found, len(each.claims)))) for each in pending]
    except Exception as error:
        if len(pending) > 1:
            return [decide([each])[0] for each in pending]
        return decide([_failed(pending[0].sentences, error)])


def _failed(sentences: Sequence[Sentence], error: Exception) -> PendingVerdicts:
    logger.error("The verifier failed, so an answer is unchecked: %s", first_line(error))
    return PendingVerdicts.unchecked(sentences, BROKEN)


class AbsentJudge(NamedTuple):
    """Takes the judge's place where there is evidence that the verifier can't read."""

    reason: str
    calibration: Calibration

    def prepare(self, sentences: Sequence[Sentence], *_: object) -> PendingVerdicts:
        return PendingVerdicts.unchecked(sentences, self.reason)


class SupportJudge:
    """Judges one answer's sentences in order. One that it can't judge is marked as unchecked.

    Without documents the answer is from memory. A sentence then keeps the probe's risk, unless a
    fact in the system message supports or contradicts it.
    """

    def __init__(
        self,
        verifier: Verifier,
        conversation: Conversation,
        calibration: Calibration,
        threshold: float | None,
        joint: Joint | None = None,
        heads: SupportHeads | None = None,
    ) -> None:
        self._verifier, self.calibration = verifier, calibration
        self._joint, self._heads = joint, heads or load_heads()
        self._threshold = calibration.threshold if threshold is None else threshold
        self._documents, question = conversation.numbered, conversation.question
        self._index = verifier.index(self._documents)
        self._reader = verifier.statement_reader(question, self._documents, self._heads.form)
        self._asked_in_english = verifier.understands(question, self._index) is not False
        self._question, self._from_memory = question, not conversation.documents
        self._last: Statement | None = None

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
            return self._prepare(sentences, states, values or {})
        except Exception as error:
            return _failed(sentences, error)

    def _prepare(
        self,
        sentences: Sequence[Sentence],
        states: Sequence[float | None],
        values: Mapping[int, JsonValue],
    ) -> PendingVerdicts:
        read = [self._read(each.text, values.get(each.start)) for each in sentences]
        plain = [self._as_copy(s.text, each) for s, each in zip(sentences, read, strict=True)]
        claims = {
            at: Claim(each, self._index)
            for at, each in enumerate(read)
            if each and each.text and not plain[at]
        }

        def conclude(findings: list[list[PartReading]]) -> list[Sentence]:
            found = self._verdicts(findings, [states[at] for at in claims if states])
            verdicts = dict(zip(claims, found, strict=True))
            return [
                self._concluded(sentence, each, verdicts.get(at) or plain[at])
                for at, (sentence, each) in enumerate(zip(sentences, read, strict=True))
            ]

        return PendingVerdicts(sentences, [*claims.values()], conclude, self._verifier)

    def _read(self, text: str, value: JsonValue | None) -> Statement | None:
        """An argument that the user gave is no claim about the documents."""
        if not self._can_judge(text):
            return None
        if not value:
            return self._reader.read(text)
        if value.is_argument and fold(text) in fold(self._question):
            return Statement("", [])
        claim = value.claim(text)
        return Statement(claim, [], last_question(self._question), claim != text)

    def _as_copy(self, text: str, statement: Statement | None) -> Verdict | None:
        """A sentence that the context has word for word needs no verifier."""
        is_unchanged = statement and statement.text == text
        if not (is_unchanged and (original := self._index.original_of(text))):
            return None
        risk = round(self.calibration.risk(_COPY), DIGITS)
        return Verdict(risk, Odds(-math.inf, _COPY, []), "", [self._span(original)])

    def _span(self, excerpt: Excerpt) -> SupportSpan:
        name = getattr(self._documents[excerpt.document], "name", None)
        return SupportSpan(excerpt.document, excerpt.start, excerpt.end, name)

    def _can_judge(self, text: str) -> bool:
        known = self._verifier.understands(text, self._index)
        return not _CODE.match(text) and (self._asked_in_english if known is None else known)

    def _risk(self, odds: Odds, states: float | None) -> float:
        logit = float(np.logaddexp(odds.contradicted, odds.not_stated))
        if self._joint and states is not None:
            logit += self._joint.shift(logit, states)
        return self.calibration.risk(logit)

    def _rule(self, claims: Sequence[Claim]) -> list[Verdict]:
        return self._verdicts(self._verifier.examine(claims), ())

    def _verdicts(
        self, examined: Sequence[list[PartReading]], states: Sequence[float | None]
    ) -> list[Verdict]:
        verdicts = []
        for findings, inner in zip_longest(examined, states):
            odds = [self._heads.odds(each.reading, self._verifier.variant) for each in findings]
            risks = [self._risk(each, inner) for each in odds]
            ranked = sorted(range(len(risks)), key=lambda part: -risks[part])
            spans = [self._span(e) for part in ranked for e in findings[part].premise.excerpts]
            worst = ranked[0]
            verdicts.append(
                Verdict(
                    round(risks[worst], DIGITS),
                    odds[worst],
                    findings[worst].comparison.claim,
                    [*dict.fromkeys(spans)],
                )
            )
        return verdicts

    def _concluded(
        self, sentence: Sentence, statement: Statement | None, ruling: Verdict | None
    ) -> Sentence:
        if self._from_memory:
            is_decided = self._decides(ruling) if ruling else sentence.risk == 1  # no other signal
            return (
                self._judged(sentence, statement, ruling) if statement and is_decided else sentence
            )
        if not statement:
            return sentence.as_unchecked(
                UNSUPPORTED_FORM if _CODE.match(sentence.text) else LANGUAGE
            )
        return self._judged(sentence, statement, ruling)

    def _decides(self, ruling: Verdict) -> bool:
        """Do the system message's facts support or contradict the claim?

        The verifier gives arbitrary verdicts on unrelated text, so a fact must be on its subject.
        """
        is_supported = ruling.risk <= self.calibration.threshold
        if not (is_supported or ruling.odds.contradicted > ruling.odds.not_stated):
            return False
        if not ruling.claim:  # a copy, which the verifier didn't read
            return True
        facts = [self._documents[span.document][span.start : span.end] for span in ruling.spans]
        claims = ruling.claim, f"{last_question(self._question)} {ruling.claim}"
        return any(self._similarity(a, b) >= _SAME_SUBJECT for a in claims for b in facts)

    def _similarity(self, first: str, second: str) -> float:
        embed = self._verifier.embedding
        return float(torch.cosine_similarity(embed(first).whole, embed(second).whole, dim=0))

    def _judged(self, sentence: Sentence, statement: Statement, ruling: Verdict | None) -> Sentence:
        self._last = statement if ruling else self._last
        citations = self._citations(sentence.text, statement, ruling)
        if not ruling:
            support = Support(NO_CLAIM, 1.0, ())
            return replace(sentence, risk=0.0, flagged=False, support=support, citations=citations)
        verdict, blamed = (
            SUPPORTED,
            _blamed(sentence, ruling) if ruling.risk > self._threshold / 2 else (),
        )
        if ruling.risk > self.calibration.threshold:
            verdict = (
                CONTRADICTED if ruling.odds.contradicted > ruling.odds.not_stated else NOT_STATED
            )
        support = Support(verdict, round(1 - ruling.risk, DIGITS), tuple(ruling.spans), blamed)
        flagged = ruling.risk > self._threshold
        return replace(
            sentence, risk=ruling.risk, flagged=flagged, support=support, citations=citations
        )

    def _citations(
        self, text: str, statement: Statement, ruling: Verdict | None
    ) -> tuple[Citation, ...]:
        """The cited documents alone must support it, and each must have a part in that.

        Markers that stand alone are about the claim before them.
        """
        cited = {n for marker in statement.markers for n in marker.documents if n is not None}
        holding: set[int] = set()
        if cited and (claim := self._last):
            if not (ruling and {span.document for span in ruling.spans} <= cited):
                (ruling,) = self._rule([Claim(claim, self._index, cited)])
            if ruling.risk <= self.calibration.threshold:
                holding = self._contributing(claim, ruling, cited)
        return tuple(
            Citation(text[marker.start : marker.end].rstrip(","), number, number in holding)
            for marker in statement.markers
            for number in marker.documents
        )

    def _contributing(self, claim: Statement, ruling: Verdict, cited: set[int]) -> set[int]:
        """Those that support it alone; or if none does, those that it was judged by together."""
        if len(cited) == 1:
            return cited
        alone = self._rule([Claim(claim, self._index, {number}) for number in sorted(cited)])
        enough = {
            n
            for n, r in zip(sorted(cited), alone, strict=True)
            if r.risk <= self.calibration.threshold
        }
        return enough or {span.document for span in ruling.spans}


def _blamed(sentence: Sentence, ruling: Verdict) -> tuple[tuple[int, int], ...]:
    """Where the sentence has the words that are likeliest to be wrong; else all of it."""
    claim = ruling.claim
    words = [claim[start:end] for start, end in word_spans(claim, 0, len(claim))]
    found = [
        (odds, match.span())
        for word, odds in zip(words, ruling.odds.words, strict=True)
        if not is_function_word(word)
        for match in re.finditer(rf"(?<!\w){re.escape(word)}(?!\w)", sentence.text, re.IGNORECASE)
    ]
    most = max((odds for odds, _ in found), default=0.0)
    numbers = [(each.start, each.end) for each in find_quantities(sentence.text)]
    likely = (span for odds, span in found if odds > most - _BLAME_WITHIN)
    spans = sorted({next((n for n in numbers if n[0] < b and a < n[1]), (a, b)) for a, b in likely})
    return tuple(
        (sentence.start + a, sentence.start + b) for a, b in spans or [(0, len(sentence.text))]
    )
