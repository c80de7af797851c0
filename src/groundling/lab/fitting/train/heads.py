"""Train the heads: logistic regressions, and MIND's MLP."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from groundling.lab.fitting.train.tables import Table
from groundling.probes.features import WORDS, Features
from groundling.probes.heads import Network

MLP_DEPTH = 4  # layers, of 256, 128, 64 and 2 units


class Penalty(NamedTuple):
    """L2 penalties on the weights of standardised columns; 1/C in scikit-learn's terms."""

    states: float
    signals: float


# States learn the training text's topics as readily as its errors, so where the signals are good
# the states are held back more.
_USUAL, _WORDS, _SMALLTALK = Penalty(1500, 15), Penalty(12_000, 60), Penalty(20_000, 20_000)
CONTEXT = Penalty(50, 50)
# Smalltalk is a small part of the training text and a large part of a chat, so its log-odds are
# raised and sharpened. By more than this, the risk of real claims begins to suffer.
_SMALLTALK_SHIFT, _SMALLTALK_SLOPE = 0.5, 2.0


def penalty_for(features: Features) -> Penalty:
    return _WORDS if features.pooling == WORDS else _USUAL


def standardisation(x: Tensor, signals: int, boost: float) -> tuple[Tensor, Tensor]:
    """Return each column's mean and scale. The last `signals` columns are widened by `boost`."""
    scale, first = x.std(dim=0) + 1e-6, x.shape[1] - signals
    scale[first:] = scale[first:].clamp(min=0.05) / boost
    return x.mean(dim=0), scale


def minimise(loss: Callable[[], Tensor], parameters: list[Tensor], steps: int) -> None:
    """Minimise `loss` by L-BFGS, updating the parameters in place."""
    optimiser = torch.optim.LBFGS(parameters, max_iter=steps, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    optimiser.step(closure)


def train_linear(table: Table, penalty: Penalty) -> Network:
    """Train a logistic regression, strongly regularised since features outnumber examples."""
    return _regress(table, table.loss, penalty)


def train_smalltalk(table: Table, is_smalltalk: Tensor) -> Network:
    """Train a logistic regression that recognises smalltalk. is_smalltalk [rows] bool"""
    loss = partial(binary_cross_entropy_with_logits, target=is_smalltalk.float(), reduction="sum")
    ((weight, bias),) = _regress(table, loss, _SMALLTALK).layers
    return Network([(_SMALLTALK_SLOPE * weight, _SMALLTALK_SLOPE * (bias + _SMALLTALK_SHIFT))])


def _regress(table: Table, loss_of: Callable[[Tensor], Tensor], penalty: Penalty) -> Network:
    mean, scale = standardisation(table.x, table.signals, (penalty.states / penalty.signals) ** 0.5)
    x = (table.x - mean).div_(scale)
    weight, bias = torch.zeros(x.shape[1], requires_grad=True), torch.zeros(1, requires_grad=True)

    def loss() -> Tensor:
        total = loss_of(x @ weight + bias) + penalty.states / 2 * weight @ weight
        return total / len(table.wrong)

    minimise(loss, [weight, bias], steps=40)
    folded = weight.detach() / scale
    return Network([(folded[None], bias.detach() - folded @ mean)])


def train_mlp(table: Table, validation: Table, seed: int, depth: int = MLP_DEPTH) -> Network:
    """Train MIND's MLP as published, and return the epoch with the best validation accuracy."""
    widths = [table.x.shape[1], *(256 >> layer for layer in range(depth - 1)), 2]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = [nn.Linear(*pair) for pair in pairwise(widths)]
        groups: list[dict[str, Any]] = [
            {"params": [layer.weight for layer in layers], "weight_decay": 1e-5},
            {"params": [layer.bias for layer in layers]},
        ]
        optimiser = torch.optim.Adam(groups, lr=5e-4)
        examples, epochs = table.owner.unique(), []
        for _ in range(20):
            for chosen in examples[torch.randperm(len(examples))].split(32):
                batch = table.of(torch.isin(torch.arange(len(table.wrong)), chosen))
                logits = _as_head(layers)(nn.functional.dropout(batch.x, 0.2))
                optimiser.zero_grad()
                (batch.loss(logits) / len(chosen)).backward()
                optimiser.step()
            head = Network(
                [(w.detach().clone(), b.detach().clone()) for w, b in _as_head(layers).layers]
            )
            scores = validation.scores(head(validation.x))
            right = ((scores > 0) == validation.wrong.bool())[scores.isfinite()]
            epochs.append((float(right.float().mean()), head))
    return max(epochs, key=lambda epoch: epoch[0])[1]


def _as_head(layers: list[nn.Linear]) -> Network:
    """Convert a two-class MLP to a head with one logit, the difference between the two."""
    *hidden, last = layers
    difference = last.weight.diff(dim=0), last.bias.diff()
    return Network([*((layer.weight, layer.bias) for layer in hidden), difference])
