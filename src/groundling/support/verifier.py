"""The verifier: it selects a claim's passages, reads them, and adds the exact checks."""

import math
import weakref
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import torch

from groundling.answer import CONTRADICTED, NO_CLAIM, NOT_STATED, SUPPORTED, VERDICTS
from groundling.engines.loading import pick_device
from groundling.support import exact
from groundling.support.adapter import BIAS, NETWORK, Adapter
from groundling.support.claims import Claim
from groundling.support.exact import Finding, Respelled, Span
from groundling.support.index import EvidenceIndex
from groundling.support.models.batching import Batcher
from groundling.support.models.entailment import Entailment
from groundling.support.models.loading import tuned_reader
from groundling.support.models.reader import Reader, Reading, Selected
from groundling.support.passages import in_parts

# These are errors whatever the network says. In our training answers nine in ten of them are.
_SURE = {
    exact.OTHER_UNIT: CONTRADICTED,
    exact.OTHER_ORDER: CONTRADICTED,
    exact.NEW_ADDRESS: None,
    exact.NEW_IDENTIFIER: None,
}
_SURE_ODDS = 2.2
_CLAIMS_A_BATCH, _CACHED_CLAIMS = 4, 128
_LONGEST_CLAIM = 400  # characters; a longer one is judged in parts
_BLAME_WITHIN = 1.0  # log-odds of the likeliest token
_MOST_DECIDING = 4
_WHOLE_CLAIM = 4  # words; a named model is given a shorter claim after its lead


class ClaimQuery(NamedTuple):
    claim: Claim
    evidence: EvidenceIndex
    within: frozenset[int] | None = None  # the sources to go by; None for all

    @property
    def key(self) -> Hashable:
        """This stands for the query, and doesn't keep its evidence in memory."""
        return self.claim, weakref.ref(self.evidence), self.within


class Ruling(NamedTuple):
    odds: float  # log-odds that the claim is wrong
    if_right: str  # the verdict then: supported or no_claim
    if_wrong: str  # contradicted or not_stated
    blamed: list[Span]  # in the claim, if it is wrong
    deciding: list[int]  # the places of passages, the most telling first
    figures: Mapping[str, float]  # that the adapter's weights turned into `odds`
    contradiction: float = 0.0  # the chance that the evidence says otherwise


class Verifier:
    def __init__(self, adapter: Adapter, reader: Reader, named: Entailment | None = None) -> None:
        """A `named` entailment model gives the odds, on the passages that the reader picks."""
        self._adapter, self.reader, self._named = adapter, reader, named
        self._batcher = Batcher(self._rule, _CLAIMS_A_BATCH)
        self._recent: dict[Hashable, Ruling] = {}
        self.is_multilingual = bool(self._named and self._named.is_multilingual)

    @classmethod
    def load(cls, adapter: Adapter, device: str, named: str | None = None) -> "Verifier":
        model = Entailment(named, device) if named else None
        return cls(adapter, tuned_reader(adapter, pick_device(device)), model)

    def read_ahead(self, index: EvidenceIndex, question: str) -> None:
        """Read the sections that an answer to this question is likely to need."""
        for section in index.window(question, question, None):
            self.reader.read_section(section, index)

    def examine(self, queries: Sequence[ClaimQuery]) -> list[Ruling]:
        """Rule on each claim. Recent rulings are kept, as a guard that goes back repeats them."""
        parts = [[*_parts(query)] for query in queries]
        known = dict(self._recent)
        new = dict.fromkeys(part for each in parts for _, part in each if part.key not in known)
        known |= {part.key: each for part, each in self._batcher.run([*new], lambda _: 1).items()}
        self._recent = dict(islice(known.items(), max(0, len(known) - _CACHED_CLAIMS), None))
        return [_worst([(start, known[part.key]) for start, part in each]) for each in parts]

    @torch.no_grad()
    def _rule(self, queries: list[ClaimQuery]) -> list[Ruling]:
        reader, given, spellings = self.reader, [], []
        for claim, index, within in queries:
            found = reader.candidates(claim, index, within)
            chosen = reader.select(found, index, reader.layout.room)
            spellings.append(exact.respell(claim, index, [*chosen]))
            given.append(Selected(spellings[-1].claim, index, found.sections, chosen))
        readings = reader.read(reader.prepare(given))
        return list(
            map(self._ruling, queries, spellings, ([*each.chosen] for each in given), readings)
        )

    def _ruling(
        self, query: ClaimQuery, read: Respelled, places: list[int], reading: Reading
    ) -> Ruling:
        claim, index, _ = query
        scores = dict(zip(places, reading.passages.tolist(), strict=True))
        ranked = sorted((at for at in places if index.passages[at].end), key=lambda at: -scores[at])
        deciding = ranked[:1] + [at for at in ranked[1:_MOST_DECIDING] if scores[at] > 0]
        p = dict(zip(VERDICTS, reading.verdicts.double().softmax(dim=0).tolist(), strict=True))
        if self._named:
            p = self._by_named(
                self._named, read.claim, [index.passages[at].text for at in places], p
            )
        findings = exact.check(claim, index, ranked, deciding)
        figures = _figures(p, findings)
        odds = sum(weight * figures[name] for name, weight in self._adapter.weights.items())
        if_right = max(SUPPORTED, NO_CLAIM, key=p.__getitem__)
        if_wrong = max(CONTRADICTED, NOT_STATED, key=p.__getitem__)
        if sure := [each for each in findings if each.kind in _SURE]:
            odds, if_wrong = max(odds, _SURE_ODDS), _SURE[sure[0].kind] or if_wrong
        blamed = [each.span for each in sure] or self._blamed(read, reading.blame.tolist())
        return Ruling(odds, if_right, if_wrong, blamed, deciding, figures, p[CONTRADICTED])

    def _blamed(self, read: Respelled, odds: list[float]) -> list[Span]:
        offsets = self.reader.tokens(read.claim.text)[1]
        likely = (
            s for s, each in zip(offsets, odds, strict=True) if each > max(odds) - _BLAME_WITHIN
        )
        return list(map(read.original, likely))

    def _by_named(
        self, model: Entailment, claim: Claim, passages: list[str], own: dict[str, float]
    ) -> dict[str, float]:
        """Return each verdict's probability. Ours tells only whether it claims anything."""
        is_short = len(claim.text.split()) < _WHOLE_CLAIM
        hypothesis = f"{claim.lead[-200:] if is_short else ''} {claim.text}".strip()
        entailed, contradicted = model.classes([(" ".join(passages), hypothesis)])[0].tolist()
        nothing = own[NO_CLAIM]
        shares = entailed, contradicted, 1 - entailed - contradicted
        return dict(
            zip(VERDICTS, [*((1 - nothing) * each for each in shares), nothing], strict=True)
        )


def _figures(p: Mapping[str, float], findings: Sequence[Finding]) -> dict[str, float]:
    """The checks count only as far as the sentence claims anything."""
    wrong, right = (
        max(p[a] + p[b], 1e-6) for a, b in ((CONTRADICTED, NOT_STATED), (SUPPORTED, NO_CLAIM))
    )
    counts = Counter(each.kind for each in findings)
    checks = {kind: (1 - p[NO_CLAIM]) * math.log1p(counts[kind]) for kind in exact.KINDS}
    return {NETWORK: math.log(wrong / right), BIAS: 1.0, **checks}


def _parts(query: ClaimQuery) -> list[tuple[int, ClaimQuery]]:
    """Return each part of a long claim with its offset. A part follows the one before it."""
    claim = query.claim._replace(markers=())
    return [
        (start, query._replace(claim=claim._replace(text=claim.text[start:end], lead=lead)))
        for start, end in in_parts(claim.text, _LONGEST_CLAIM)
        for lead in [claim.text[max(0, start - _LONGEST_CLAIM) : start] or claim.lead]
        if any(map(str.isalnum, claim.text[start:end]))
    ]


def _worst(parts: Sequence[tuple[int, Ruling]]) -> Ruling:
    ranked = sorted(parts, key=lambda part: -part[1].odds)
    (offset, worst), rulings = ranked[0], [ruling for _, ruling in ranked]
    return worst._replace(
        if_right=SUPPORTED if any(each.if_right == SUPPORTED for each in rulings) else NO_CLAIM,
        blamed=[(offset + start, offset + end) for start, end in worst.blamed],
        deciding=[*dict.fromkeys(at for each in rulings for at in each.deciding)],
    )
