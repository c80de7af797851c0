"""Train the two kinds of head."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from groundling.fit.tables import Table
from groundling.probe.head import Head

_PENALTY = 1500.0  # on the squared weights of standardised states; 1/C in scikit-learn's terms
_SIGNAL_SCALE = 10.0  # the few signals are penalised 100 times less than the many states
MLP_DEPTH = 4  # layers, of 256, 128, 64 and 2 units


def standardisation(x: Tensor, signals: int, boost: float) -> tuple[Tensor, Tensor]:
    """Each column's mean and scale. The last `signals` columns come out `boost` times as wide."""
    scale, first = x.std(dim=0) + 1e-6, x.shape[1] - signals
    scale[first:] = scale[first:].clamp(min=0.05) / boost
    return x.mean(dim=0), scale


def train_linear(table: Table) -> Head:
    """Logistic regression, strongly regularised: features outnumber the examples of a class."""
    mean, scale = standardisation(table.x, table.signals, _SIGNAL_SCALE)
    x = (table.x - mean).div_(scale)
    weight, bias = torch.zeros(x.shape[1], requires_grad=True), torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=40, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        loss = (table.loss(x @ weight + bias) + _PENALTY / 2 * weight @ weight) / len(table.wrong)
        loss.backward()
        return loss.detach()

    optimiser.step(objective)
    folded = weight.detach() / scale
    return Head([(folded[None], bias.detach() - folded @ mean)])


def train_mlp(table: Table, validation: Table, seed: int, depth: int = MLP_DEPTH) -> Head:
    """MIND's classifier as published, at the epoch with the best validation accuracy."""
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
            head = Head(
                [(w.detach().clone(), b.detach().clone()) for w, b in _as_head(layers).layers]
            )
            scores = validation.scores(head(validation.x))
            right = ((scores > 0) == validation.wrong.bool())[scores.isfinite()]
            epochs.append((float(right.float().mean()), head))
    return max(epochs, key=lambda epoch: epoch[0])[1]


def _as_head(layers: list[nn.Linear]) -> Head:
    """A softmax over two classes is a sigmoid of the difference between their logits."""
    *hidden, last = layers
    difference = last.weight.diff(dim=0), last.bias.diff()
    return Head([*((layer.weight, layer.bias) for layer in hidden), difference])
