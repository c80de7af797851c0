"""The groups that hold the model's states, pooled over the sentence so far."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from groundling.engines.readings import Layer, Readings, Step
from groundling.probes.features.group import FeatureReader, Group, Vector

A = TypeVar("A", Tensor, Vector)

# A pooling is a list of parts, concatenated; a part is a term or the average of two. A term is a
# state ("before" or "after" the token, or the "mean" over the sentence so far) at a layer, where
# None is the chosen block. The first seven are MIND's, in its order, with the last block chosen.
Parts = list[list[tuple[str, Layer | None]]]
TOKEN = "token"
PARTS: dict[str, Parts] = {
    "mean-all": [[("mean", "mean")]],
    "mean-ends": [[("mean", None), ("mean", 1)]],
    "mean": [[("mean", None)]],
    "mean-first": [[("mean", 1)]],
    "last": [[("after", None)]],
    "last-all": [[("after", "mean")]],
    "mean-last": [[("mean", None), ("after", None)]],
    "mind-code": [[("after", "mean")], [("mean", None)]],
    TOKEN: [[("before", None)], [("after", None)], [("mean", None)]],
}


def pooled_group(parts: Parts) -> Group:
    layers = [layer for part in parts for _, layer in part]
    return Group(partial(_Pooled, parts), states=len(parts), layers=layers)


def pool_sentence(parts: Parts, layers: Sequence[Layer], layer: int, readings: Readings) -> Tensor:
    """Return the group's features at every token of a sentence, [tokens, size]."""
    before, after = readings.states[:-1].float(), readings.states[1:].float()
    mean = after.cumsum(dim=0) / torch.arange(1, len(after) + 1)[:, None, None]
    states = {"before": before, "after": after, "mean": mean}
    return torch.cat(_chosen(parts, layers, layer, states), dim=-1)


class _Pooled:
    def __init__(self, parts: Parts, reader: FeatureReader, layer: int) -> None:
        self._choose = partial(_chosen, parts, reader.layers, layer)
        self.open_sentence()

    def open_sentence(self) -> None:
        self._total: Vector | float = 0.0
        self._count = 0

    def read(self, step: Step) -> Vector:
        before, after = (state.numpy() for state in step.states())
        self._total, self._count = self._total + after, self._count + 1
        states = {"before": before, "after": after, "mean": self._total / self._count}
        return np.concatenate(self._choose(states))


def _chosen(parts: Parts, layers: Sequence[Layer], layer: int, states: dict[str, A]) -> list[A]:
    """Return each part's vector, from states shaped [..., layers, width]."""
    found = []
    for part in parts:
        terms = [states[name][..., layers.index(at or layer), :] for name, at in part]
        found.append(terms[0] if len(terms) == 1 else (terms[0] + terms[1]) / 2)
    return found
