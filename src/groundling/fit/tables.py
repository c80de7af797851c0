"""Lay labelled text out as rows of features, and say what a head is to make of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from groundling.fit.examples import Labelled
from groundling.models.readings import Layer
from groundling.probe.cues import Cues, Kind
from groundling.probe.features import Features, sentence_vectors

# A sentence is as risky as its riskiest token. Training takes a soft maximum, of this temperature.
_SOFTNESS = 0.5
# The weight, beside a labelled example's, of a token that claims nothing.
_PLAIN_WORD, _SMALLTALK = 0.03, 1.0


@dataclass(frozen=True)
class Table:
    """A row for each token, or for each example where the pooling reads a sentence whole."""

    x: Tensor  # [rows, size]
    owner: Tensor  # [rows], the example's index
    innocent: Tensor  # [rows], the weight with which the row is known to be right; 0 if judged
    wrong: Tensor  # [examples]
    signals: int  # how many of the last columns aren't states

    def of(self, examples: Tensor) -> "Table":
        """The rows of the chosen examples: [examples] bool"""
        rows = examples[self.owner]
        return replace(self, x=self.x[rows], owner=self.owner[rows], innocent=self.innocent[rows])

    def scores(self, logits: Tensor) -> Tensor:
        """logits [rows] -> the highest among each example's judged rows, [examples]"""
        judged = self.innocent == 0
        none = torch.full(self.wrong.shape, -torch.inf)
        return none.scatter_reduce(0, self.owner[judged], logits[judged], "amax")

    def loss(self, logits: Tensor) -> Tensor:
        """Summed over examples. A wrong one needs one risky token, and nobody says which."""
        judged, peak = self.innocent == 0, self.scores(logits.detach())
        owner, present = self.owner[judged], peak.isfinite()
        shares = ((logits[judged] - peak[owner]) / _SOFTNESS).exp()
        totals = torch.zeros_like(peak).index_add(0, owner, shares)
        pooled = peak[present] + _SOFTNESS * totals[present].log()
        labelled = binary_cross_entropy_with_logits(pooled, self.wrong[present], reduction="sum")
        return labelled + self.innocent @ softplus(logits)


def tabulate(
    labelled: Sequence[Labelled], stored: Sequence[Layer], features: Features, judged: Sequence[int]
) -> Table:
    """`judged` gives, for each example, how many of its first tokens its label is about."""
    columns = [stored.index(layer) for layer in features.layers]
    rows, owners, weights = [], [], []
    for index, ((example, readings), count) in enumerate(zip(labelled, judged, strict=True)):
        reader = Cues(opening=not example.lead or example.source in ("smalltalk", "splices"))
        cues = [reader.push(piece) for piece in example.pieces]
        readings = replace(readings, states=readings.states[:, columns])
        if features.per_token:
            # Past the judged tokens, a name or number may be right or wrong; the rest is harmless.
            harmless = [
                t for t in range(count, len(cues)) if cues[t][0] not in (Kind.NAME, Kind.NUMBER)
            ]
            kept = [*range(count), *harmless]
        else:
            kept = [(count or len(cues)) - 1]
        rows.append(sentence_vectors(features, readings, cues)[kept])
        owners += [index] * len(kept)
        weight = _SMALLTALK if example.source == "smalltalk" else _PLAIN_WORD
        weights += [0.0 if token < count else weight for token in kept]
    wrong = torch.tensor([float(example.wrong) for example, _ in labelled])
    return Table(
        torch.cat(rows), torch.tensor(owners), torch.tensor(weights), wrong, features.size(0)
    )
