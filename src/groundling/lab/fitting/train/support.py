"""Train the head that detects unsupported sentences from states, and join it to the verifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from groundling.engines.readings import Layer
from groundling.errors import InputError
from groundling.lab.fitting.datasets.examples import Example, Labelled
from groundling.lab.fitting.datasets.support.pairs import pair_key
from groundling.lab.fitting.train.heads import Penalty, minimise, train_linear
from groundling.lab.fitting.train.splits import FOLDS
from groundling.lab.fitting.train.tables import Table
from groundling.lab.stats import FEWEST_OF_A_CLASS, auroc, has_both
from groundling.probes.features import Features, sentence
from groundling.probes.heads import Head, Joint
from groundling.text.words import content_words

_PENALTY = Penalty(3000, 30)
_BOUND = 4.0  # log-odds
_PRIOR_WEIGHT = 3.0  # towards the verifier alone, in examples' worth


@dataclass(frozen=True)
class FittedSupport:
    head: Head
    joint: Joint
    figures: dict[str, Any]


def fit_support(
    labelled: Sequence[Labelled], stored: Sequence[Layer], block: int, verifier: Mapping[int, float]
) -> FittedSupport:
    """Train the support head, and join it to the verifier on out-of-fold scores.

    `verifier` maps each pair's key to the verifier's held-out log-odds.
    """
    examples, column = [example for example, _ in labelled], stored.index(block)
    wrong = torch.tensor([example.wrong for example in examples], dtype=torch.bool)
    keys = (pair_key(each.documents, each.lead + each.text) for each in examples)
    odds = torch.tensor([verifier.get(key, torch.nan) for key in keys])
    known, groups = odds.isfinite(), sorted({example.group for example in examples})
    if len(groups) < FOLDS or not has_both(wrong[known].numpy(), FEWEST_OF_A_CLASS):
        raise InputError(
            f"The model read only {len(examples)} sentences for --support, which is too few. "
            "Raise --limit or --minutes; or its window is too short for the documents."
        )
    x = torch.from_numpy(np.stack([_features(pair, column) for pair in labelled]))
    table = Table.plain(x, wrong, sentence.SIGNALS)
    folds = torch.tensor([groups.index(example.group) % FOLDS for example in examples])
    states = torch.empty(len(x))
    for held in folds == torch.arange(FOLDS)[:, None]:
        states[held] = train_linear(table.of(~held), _PENALTY)(x[held])
    weights = _weights(examples, known)
    joint = _join(odds[known], states[known], wrong[known], weights[known])
    joined = odds + torch.tensor(list(map(joint.shift, odds.tolist(), states.tolist())))
    new = [len(content_words(e.text) - content_words(" ".join(e.documents))) for e in examples]
    scores = {"joined": joined, "verifier": odds, "states": states, "new_words": torch.tensor(new)}
    head = Head(Features((sentence.NAME,), block), train_linear(table, _PENALTY))
    return FittedSupport(head, joint, _figures(examples, known, scores))


def _features(labelled: Labelled, column: int) -> np.ndarray:
    (example, readings), follower = labelled, sentence.SentenceSoFar(column)
    *_, last = map(follower.read, readings.in_float32().steps(example.pieces))
    return last


def _weights(examples: Sequence[Example], known: Tensor) -> Tensor:
    """Return weights that make the sources count equally, each at its own error rate.

    Only the `known` examples, which have the verifier's log-odds, share that weight.
    """
    sources = np.array([example.source for example in examples])
    wrong = np.array([example.wrong for example in examples])
    weights = torch.zeros(len(examples))
    for source in (sources == name for name in np.unique(sources)):
        for rows in source & wrong, source & ~wrong:
            weights[rows] = float(rows.sum() / source.sum() / max(known.numpy()[rows].sum(), 1))
    return weights / weights[known].mean()


def _join(verifier: Tensor, states: Tensor, wrong: Tensor, weights: Tensor) -> Joint:
    x = torch.stack([verifier, _BOUND * (states / _BOUND).tanh(), torch.ones(len(wrong))], dim=-1)
    change = torch.zeros(3, requires_grad=True)

    def loss() -> Tensor:
        error = log_loss(verifier + x @ change, wrong.float(), weights, reduction="sum")
        return error + _PRIOR_WEIGHT * change @ change

    minimise(loss, [change], steps=100)
    own, other, intercept = change.tolist()
    return Joint(1 + own, other, intercept, _BOUND) if other > 0 else Joint(1, 0, 0, _BOUND)


def _figures(
    examples: Sequence[Example], known: Tensor, scores: Mapping[str, Tensor]
) -> dict[str, Any]:
    wrong, figures = np.array([example.wrong for example in examples]), {}
    for source in sorted({example.source for example in examples}):
        rows = known.numpy() & np.array([example.source == source for example in examples])
        if has_both(wrong[rows]):
            found = {k: round(auroc(v.numpy()[rows], wrong[rows]), 4) for k, v in scores.items()}
            figures[source] = {"examples": int(rows.sum()), **found}
    return figures
