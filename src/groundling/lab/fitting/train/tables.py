"""Lay labelled text out as rows of features, with the pooling and the loss over them."""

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
    right_weight: Tensor  # [rows], the weight with which the row is known to be right; 0 if judged
    claim: Tensor  # [rows], its weight in its sentence's mean
    specific: Tensor  # [rows] bool: of a name or number
    discount: Tensor  # [rows], taken off its log-odds because it may be smalltalk
    wrong: Tensor  # [examples]
    signals: int  # how many of the last columns aren't states

    @classmethod
    def plain(cls, x: Tensor, wrong: Tensor, signals: int = 0) -> "Table":
        """Build a table with one row for each example."""
        zeros = torch.zeros(len(x))
        return cls(
            x, torch.arange(len(x)), zeros, zeros, zeros.bool(), zeros, wrong.float(), signals
        )

    def of(self, examples: Tensor) -> "Table":
        """Select the rows of the chosen examples. examples [examples] bool"""
        return self.rows(examples[self.owner])

    def rows(self, chosen: Tensor) -> "Table":
        names = "x", "owner", "right_weight", "claim", "specific", "discount"
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def discounted(self, smalltalk: Network | None) -> "Table":
        if smalltalk is None:
            return self
        discount = softplus(smalltalk(self.x)).masked_fill(self.specific, 0)
        return replace(self, claim=self.claim * (-discount).exp(), discount=discount)

    def scores(self, logits: Tensor) -> Tensor:
        """Pool each example's judged rows as `Pool` does. logits [rows] -> [examples]"""
        logits = logits - self.discount
        return self._pooled(logits, self._peaks(logits))

    def loss(self, logits: Tensor) -> Tensor:
        """Return the loss, summed over examples.

        Labels are for whole examples, so the tokens' logits are pooled first, with a soft
        maximum.
        """
        logits = logits - self.discount
        judged, peak = self.right_weight == 0, self._peaks(logits.detach())
        owner, present = self.owner[judged], peak.isfinite()
        shares = ((logits[judged] - peak[owner]) / _SOFTNESS).exp()
        totals = (~present).float().index_add(0, owner, shares)
        pooled = self._pooled(logits, peak.where(present, 0) + _SOFTNESS * totals.log())[present]
        labelled = binary_cross_entropy_with_logits(pooled, self.wrong[present], reduction="sum")
        return labelled + self.right_weight @ softplus(logits)

    def _peaks(self, logits: Tensor) -> Tensor:
        judged, none = self.right_weight == 0, torch.full(self.wrong.shape, -torch.inf)
        return none.scatter_reduce(0, self.owner[judged], logits[judged], "amax")

    def _pooled(self, logits: Tensor, peaks: Tensor) -> Tensor:
        return pool(logits, peaks, self.claim.where(self.right_weight == 0, 0), self.owner)


def pool(logits: Tensor, peaks: Tensor, weights: Tensor, owner: Tensor) -> Tensor:
    """Pool token logits into sentence logits, as `Pool` does one token at a time.

    logits, weights, owner [rows], peaks [sentences] -> [sentences]
    """
    total = (PEAK_WEIGHT * peaks).index_add(0, owner, weights * logits)
    weight = torch.full_like(peaks, PEAK_WEIGHT).index_add(0, owner, weights)
    return (peaks + total / weight) / 2


def tabulate(
    labelled: Sequence[Labelled], stored: Sequence[Layer], features: Features, judged: Sequence[int]
) -> Table:
    """Build the table. `judged` counts the leading tokens that each example's label covers."""
    columns, rows, marks = [stored.index(layer) for layer in features.layers], [], []
    for index, ((example, readings), count) in enumerate(zip(labelled, judged, strict=True)):
        cues = features.cues(Sources(example.documents, example.prompt))
        signals, kept = [], []
        for token, found in enumerate(follow(cues, example, readings)):
            signals.append(found)
            if is_kept(features, cues, token, count, len(example.pieces)):
                kept.append(token)
                right_weight = 0.0 if token < count else _right_weight(example, features)
                marks.append((index, right_weight, cues.is_claim, cues.is_specific, 0))
        readings = replace(readings, states=readings.states[:, columns])
        rows.append(features.of_sentence(readings, signals)[kept])
    owner, right_weights, claim, specific, discount = torch.tensor(marks, dtype=torch.float).T
    wrong = torch.tensor([float(example.wrong) for example, _ in labelled])
    return Table(
        torch.cat(rows),
        owner.long(),
        right_weights,
        claim,
        specific.bool(),
        discount,
        wrong,
        features.size(0),
    )


def follow(cues: Claims | TokenCues, example: Example, readings: Readings) -> Iterator[list[float]]:
    """Yield each token's signals, lazily: `cues` describes a token until the next is taken."""
    cues.skip(example.lead)
    if example.source != "continuations" and example.prompt:
        cues.open_sentence()
    return map(cues.push, example.pieces, *readings.uncertainty.T.tolist())


def is_kept(
    features: Features, cues: Claims | TokenCues, token: int, judged: int, length: int
) -> bool:
    """Return whether a token gets a row in the table.

    Past the judged tokens, names and numbers are dropped, since they may be right or wrong.
    """
    if features.per_token:
        return token < judged or not cues.is_specific
    return token == (judged or length) - 1


def _right_weight(example: Example, features: Features) -> float:
    if example.documents:
        return _RETOLD_WORD
    recognised = features.pooling == WORDS
    return _SMALLTALK if example.source == "smalltalk" and not recognised else _PLAIN_WORD
