"""Start from the portable head, and learn only what the model's states add to its log-odds."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from groundling.lab.fitting.datasets.descriptions import DESCRIPTIONS
from groundling.lab.fitting.train.heads import minimise
from groundling.lab.fitting.train.levels import (
    calibration_for,
    figures_by_source,
    mean_auroc,
    shown_languages,
)
from groundling.lab.fitting.train.splits import FOLDS, TEST, assign_folds
from groundling.lab.fitting.train.traffic import CONTINUATIONS, SMALLTALK, Traffic
from groundling.lab.stats import Flags
from groundling.probes.features import Features, claim_states
from groundling.probes.heads import Head, Network
from groundling.probes.table import LANGUAGES, RISK, shift_name

logger = logging.getLogger(__name__)

# Prior variances: of what all states together add, and of a change in the portable head's weight.
_STATES, _SLOPE = 4.0, 0.1
_LONG = 3.0  # the weight of a long answer's sentence, as those are few


def fit_shifts(
    traffic: Traffic, start: Head, blocks: Sequence[int], name: str, rate: float, head: str = RISK
) -> tuple[dict[str, Head], dict[str, Any]]:
    """Return a risk `head` with its shifts, and their metrics. Drop shifts that don't help."""
    base, folds = traffic.scores(start.network), assign_folds(traffic.examples)
    folds[traffic.sources == SMALLTALK] = np.arange((traffic.sources == SMALLTALK).sum()) % FOLDS
    regression, logits, held_out = _Regression(traffic, base), base.clone(), folds != TEST
    for fold in range(FOLDS):
        logits[folds == fold] = regression.scores(held_out & (folds != fold))[folds == fold]
    slope, networks = regression.heads(held_out)
    shifted = slope * base + sum(net(x) for net, x in zip(networks, regression.blocks, strict=True))
    scores = torch.where(torch.from_numpy(held_out), logits, shifted).double().numpy()
    before = base.double().numpy()
    tried = {"portable": mean_auroc(traffic, before, held_out)}
    tried["with states"] = mean_auroc(traffic, scores, held_out)
    if tried["with states"] <= tried["portable"] or slope <= 0:
        logger.warning(
            "So far the states add nothing to the portable head, so risk%s comes from that. "
            "Run the same command again with more --minutes, or a higher --limit.",
            "" if head == RISK else " in other models' text",
        )
        slope, networks, scores = 1.0, [], before
    languages = shown_languages(traffic, scores)
    among = held_out & np.isin(traffic.languages, languages)
    calibration = calibration_for(traffic, scores, among, start.calibrated, name, rate)
    ((weight, bias),) = start.network.layers
    features = replace(start.features, layer=blocks[len(blocks) // 2])
    heads = {head: Head(features, Network([(slope * weight, slope * bias)]), calibration)}
    for block, network in zip(blocks, networks, strict=False):
        heads[shift_name(block, head)] = Head(Features((claim_states.NAME,), block), network)
    sets = figures_by_source(traffic, scores, before, folds, calibration)
    candidates = {key: round(figure, 4) for key, figure in tried.items()}
    return heads, {"sets": sets, "candidates": candidates, LANGUAGES: languages}


class _Regression:
    """A logistic regression on the states of all blocks, with the portable head as its prior."""

    def __init__(self, traffic: Traffic, base: Tensor) -> None:
        self.blocks = torch.stack([sentence.states for sentence in traffic.sentences], dim=1)
        parts = claim_states.PARTS
        has = self.blocks[0, :, -parts:, None]  # [sentences, parts, 1]
        # [blocks, sentences, parts, width]
        x = self.blocks[..., :-parts].unflatten(-1, (parts, -1))
        counts = has.sum(dim=0).clamp(min=1)
        self._mean = x.sum(dim=1) / counts
        x = (x - self._mean[:, None]).mul_(has)
        self._scale = (x.square().sum(dim=1) / counts).sqrt() + 1e-6
        self._scale *= (self._scale.numel() / _STATES) ** 0.5
        self._x = x.div_(self._scale[:, None]).transpose(0, 1).flatten(1)
        # Continuations are wrong more often than real sentences, so they get an intercept apart.
        apart = (traffic.sources == CONTINUATIONS) & (traffic.weights == 0)
        rest = [base * _SLOPE**0.5, torch.ones_like(base), 2 * torch.from_numpy(apart).float()]
        self._rest, self._base = torch.stack(rest, dim=1), base
        self._wrong = torch.from_numpy(traffic.wrong).float()
        self._weights = torch.from_numpy(
            np.where(traffic.sources == DESCRIPTIONS, _LONG, 1)
        ).float()

    def scores(self, training: Flags) -> Tensor:
        return self._logits(self._train(training)).detach()

    def heads(self, training: Flags) -> tuple[float, list[Network]]:
        """Train, and return the portable head's weight and a network for each block."""
        weights = self._train(training).detach()
        slope, intercept, _ = weights[-3:].tolist()
        folded = weights[:-3].view_as(self._scale) / self._scale
        whole = torch.cat([folded.flatten(1), -(folded * self._mean).sum(dim=-1)], dim=1)
        bias = torch.tensor([intercept / len(whole)])
        return 1 + slope * _SLOPE**0.5, [Network([(row[None], bias)]) for row in whole]

    def _logits(self, weights: Tensor) -> Tensor:
        return self._base + self._x @ weights[:-3] + self._rest @ weights[-3:]

    def _train(self, training: Flags) -> Tensor:
        weights = torch.zeros(self._x.shape[1] + 3, requires_grad=True)
        counted = torch.from_numpy(training) * self._weights

        def loss() -> Tensor:
            error = log_loss(self._logits(weights), self._wrong, counted, reduction="sum")
            return error + weights @ weights / 2

        minimise(loss, [weights], steps=40)
        return weights
