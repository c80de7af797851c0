"""A probe's heads: their features, networks and calibrations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor
from torch.nn.functional import linear

from groundling.probes.features import Features
from groundling.probes.features.group import Group, Vector

# The answer lengths, in sentences, at which the answer's threshold is stored.
ANSWER_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


@dataclass(frozen=True)
class Network:
    """Linear layers with ReLU between them. Input scaling is folded into the first."""

    layers: Sequence[tuple[Tensor, Tensor]]  # weight, bias

    @classmethod
    def named(cls, tensors: Mapping[str, Tensor], name: str) -> Self:
        """Build a network from a file's tensors `NAME.N.weight` and `NAME.N.bias`."""
        layers = range(max(1, sum(key.startswith(f"{name}.") for key in tensors) // 2))
        return cls([(tensors[f"{name}.{i}.weight"], tensors[f"{name}.{i}.bias"]) for i in layers])

    def tensors(self, name: str) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{part}": tensor.detach().float().contiguous().clone()
            for index, layer in enumerate(self.layers)
            for part, tensor in zip(("weight", "bias"), layer, strict=True)
        }

    def __call__(self, features: Tensor) -> Tensor:
        """features [..., size] -> log-odds, [...]"""
        for weight, bias in self.layers[:-1]:
            features = linear(features, weight, bias).relu()
        return linear(features, *self.layers[-1])[..., 0]

    def of_one(self, features: Vector) -> float:
        """Return one token's log-odds. NumPy is several times faster than torch at this size."""
        for weight, bias in self._arrays[:-1]:
            features = np.maximum(weight.dot(features) + bias, 0)
        weight, bias = self._arrays[-1]
        return float(weight[0].dot(features)) + float(bias[0])

    @cached_property
    def _arrays(self) -> list[tuple[Vector, Vector]]:
        return [(weight.numpy(), bias.numpy()) for weight, bias in self.layers]


@dataclass(frozen=True)
class Calibration:
    """Platt scaling, and the thresholds that flag `false_alarm_rate` of right text."""

    name: str
    slope: float
    intercept: float
    false_alarm_rate: float
    threshold: float  # for a sentence's risk
    answer_hazards: list[float]  # for an answer's hazard, at each of ANSWER_LENGTHS

    def risk(self, logit: float) -> float:
        return sigmoid(self.slope * logit + self.intercept)

    def flags_answer(self, risks: Sequence[float]) -> bool:
        """Return whether an answer whose sentences have these risks is flagged."""
        if len(risks) < 2:
            return any(risk > self.threshold for risk in risks)
        return sum(map(hazard, risks)) > self.level(len(risks))

    def level(self, sentences: int) -> float:
        """Return the hazard above which an answer is flagged. Longer answers get a higher one."""
        level = float(np.interp(sentences, ANSWER_LENGTHS, self.answer_hazards))
        return level * max(1, sentences / ANSWER_LENGTHS[-1])


@dataclass(frozen=True)
class Head:
    """A network from features to log-odds. A head that gives a risk has a calibration."""

    features: Features
    network: Network
    calibration: Calibration | None = None

    def __call__(self, features: Tensor) -> Tensor:
        return self.network(features)

    def of_one(self, features: Vector) -> float:
        return self.network.of_one(features)

    @property
    def groups(self) -> dict[str, Group]:
        return self.features.groups

    @property
    def layer(self) -> int:
        return self.features.layer

    @property
    def calibrated(self) -> Calibration:
        if self.calibration is None:
            raise ValueError("a risk head has no calibration")
        return self.calibration


@dataclass(frozen=True)
class Joint:
    """Weights that combine the verifier's log-odds of an error with the support head's."""

    verifier: float
    states: float
    intercept: float
    bound: float  # on the head's log-odds: on unfamiliar text, it can be sure and wrong

    def shift(self, verifier: float, states: float) -> float:
        """Return what to add to the verifier's log-odds."""
        bounded = self.bound * math.tanh(states / self.bound)
        return (self.verifier - 1) * verifier + self.states * bounded + self.intercept


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def softplus(logit: float) -> float:
    return max(logit, 0) + math.log1p(math.exp(-abs(logit)))


def hazard(risk: float) -> float:
    """Return -log P(right). Unlike risk, it adds up over sentences and doesn't saturate."""
    return -math.log1p(-min(risk, 1 - 1e-6))


def answer_risk(risks: Sequence[float]) -> float:
    """Return the probability that at least one sentence is wrong, taking them as independent."""
    return 1 - math.prod(1 - risk for risk in risks)
