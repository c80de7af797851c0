"""Lay labelled text out as rows of features, and say what a head is to make of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from groundling.engines.readings import Layer, Readings
from groundling.lab.fitting.datasets.examples import Example, Labelled
from groundling.probes.features import WORDS, Features
from groundling.probes.features.claims import Claims
from groundling.probes.features.cues import TokenCues
from groundling.probes.heads import Network
from groundling.probes.pool import PEAK_WEIGHT
from groundling.text.words import Sources

_SOFTNESS = 0.5  # training takes a soft maximum over a sentence's tokens, of this temperature
# The weight, beside a labelled example's, of a token that claims nothing. Smalltalk counts for more
# where no head of its own recognises it.
_PLAIN_WORD, _SMALLTALK = 0.03, 1.0
_RETOLD_WORD = 0.3


@dataclass(frozen=True)
class Table:
    """A row for each token, or for each example where the pooling reads a sentence whole."""

    x: Tensor  # [rows, size]
    owner: Tensor  # [rows], the example's index
    innocent: Tensor  # [rows], the weight with which the row is known to be right; 0 if judged
    claim: Tensor  # [rows], its weight in its sentence's mean
    specific: Tensor  # [rows] bool: of a name or number
    discount: Tensor  # [rows], taken off its log-odds because it may be smalltalk
    wrong: Tensor  # [examples]
    signals: int  # how many of the last columns aren't states

    @classmethod
    def plain(cls, x: Tensor, wrong: Tensor, signals: int = 0) -> "Table":
        """One row of states for each example."""
        zeros = torch.zeros(len(x))
        return cls(
            x, torch.arange(len(x)), zeros, zeros, zeros.bool(), zeros, wrong.float(), signals
        )

    def of(self, examples: Tensor) -> "Table":
        """The rows of the chosen examples: [examples] bool"""
        return self.rows(examples[self.owner])

    def rows(self, chosen: Tensor) -> "Table":
        names = "x", "owner", "innocent", "claim", "specific", "discount"
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def discounted(self, smalltalk: Network | None) -> "Table":
        if smalltalk is None:
            return self
        discount = softplus(smalltalk(self.x)) * ~self.specific
        return replace(self, claim=self.claim * (-discount).exp(), discount=discount)

    def scores(self, logits: Tensor) -> Tensor:
        """logits [rows] -> what `Pool` makes of each example's judged rows, [examples]"""
        logits = logits - self.discount
        return self._pooled(logits, self._peaks(logits))

    def loss(self, logits: Tensor) -> Tensor:
        """Summed over examples. A wrong one needs risky tokens, and nobody says which."""
        logits = logits - self.discount
        judged, peak = self.innocent == 0, self._peaks(logits.detach())
        owner, present = self.owner[judged], peak.isfinite()
        shares = ((logits[judged] - peak[owner]) / _SOFTNESS).exp()
        totals = (~present).float().index_add(0, owner, shares)
        pooled = self._pooled(logits, peak.where(present, 0) + _SOFTNESS * totals.log())[present]
        labelled = binary_cross_entropy_with_logits(pooled, self.wrong[present], reduction="sum")
        return labelled + self.innocent @ softplus(logits)

    def _peaks(self, logits: Tensor) -> Tensor:
        judged, none = self.innocent == 0, torch.full(self.wrong.shape, -torch.inf)
        return none.scatter_reduce(0, self.owner[judged], logits[judged], "amax")

    def _pooled(self, logits: Tensor, peaks: Tensor) -> Tensor:
        weights = self.claim * (self.innocent == 0)
        total = (PEAK_WEIGHT * peaks).index_add(0, self.owner, weights * logits)
        weight = torch.full_like(peaks, PEAK_WEIGHT).index_add(0, self.owner, weights)
        return (peaks + total / weight) / 2


def tabulate(
    labelled: Sequence[Labelled], stored: Sequence[Layer], features: Features, judged: Sequence[int]
) -> Table:
    """`judged` gives, for each example, how many of its first tokens its label is about."""
    columns, rows, marks = [stored.index(layer) for layer in features.layers], [], []
    for index, ((example, readings), count) in enumerate(zip(labelled, judged, strict=True)):
        cues = features.cues(Sources(example.documents, example.prompt))
        signals, kept = [], []
        for token, found in enumerate(follow(cues, example, readings)):
            signals.append(found)
            if is_kept(features, cues, token, count, len(example.pieces)):
                kept.append(token)
                innocent = 0.0 if token < count else _innocence(example, features)
                marks.append((index, innocent, cues.is_claim, cues.is_specific, 0))
        readings = replace(readings, states=readings.states[:, columns])
        rows.append(features.of_sentence(readings, signals)[kept])
    owner, innocent_rows, claim, specific, discount = torch.tensor(marks, dtype=torch.float).T
    wrong = torch.tensor([float(example.wrong) for example, _ in labelled])
    return Table(
        torch.cat(rows),
        owner.long(),
        innocent_rows,
        claim,
        specific.bool(),
        discount,
        wrong,
        features.size(0),
    )


def follow(cues: Claims | TokenCues, example: Example, readings: Readings) -> Iterator[list[float]]:
    """Each token's signals. `cues` describes that token until the next is asked for."""
    cues.skip(example.lead)
    if example.source != "continuations" and example.prompt:
        cues.open_sentence()
    return map(cues.push, example.pieces, *readings.uncertainty.T.tolist())


def is_kept(
    features: Features, cues: Claims | TokenCues, token: int, judged: int, length: int
) -> bool:
    """Past the judged tokens, a name or number may be right or wrong; the rest is harmless."""
    if features.per_token:
        return token < judged or not cues.is_specific
    return token == (judged or length) - 1


def _innocence(example: Example, features: Features) -> float:
    if example.documents:
        return _RETOLD_WORD
    recognised = features.pooling == WORDS
    return _SMALLTALK if example.source == "smalltalk" and not recognised else _PLAIN_WORD
