"""Read a few layers' states with forward hooks, and leave the model as it was found."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from groundling.engines.hf.engine import TransformersModel
from groundling.engines.readings import Layer
from groundling.errors import ModelError

# [batch, tokens, width] -> [rows, width]. It must copy, or the whole input would stay in memory.
Selector = Callable[[Tensor], Tensor]


def last_position(states: Tensor) -> Tensor:
    return states[:, -1].clone()


class Tap:
    """The chosen layers' states from the latest forward pass on this thread."""

    def __init__(self, model: TransformersModel, layers: Sequence[Layer], select: Selector) -> None:
        self._model, self._layers, self._select = model, layers, select
        self.blocks = range(1, model.depth + 1) if "mean" in layers else layers
        self._states: dict[Layer, Tensor] = {}
        self._thread = threading.get_ident()

    def keep(self, block: int, _module: Any, _inputs: Any, output: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        state = self._select(output[0] if isinstance(output, tuple | list) else output)
        state = state.to(self._model.device, torch.float32)
        if block in self._layers:
            self._states[block] = state
        if "mean" in self._layers:
            share = state / self._model.depth
            self._states["mean"] = share if block == 1 else self._states["mean"] + share

    def take(self) -> Tensor:
        """[rows, layers, width], in float32"""
        states, self._states = self._states, {}
        if any(layer not in states for layer in self._layers):
            raise ModelError(
                "The model ran without calling its blocks' hooks, as exported or traced models do. "
                "Pass the plain transformers model."
            )
        return torch.stack([states[layer] for layer in self._layers], dim=1)


@contextmanager
def tap(
    model: TransformersModel, layers: Sequence[Layer], select: Selector = last_position
) -> Iterator[Tap]:
    """Hook `layers` for the duration of the block."""
    found = Tap(model, layers, select)
    with ExitStack() as cleanup:
        if "torch._dynamo" in sys.modules:  # a graph compiled earlier would skip new hooks
            cleanup.enter_context(torch.compiler.set_stance("force_eager"))
        for block in map(int, found.blocks):
            normed = block == model.depth and model.final_norm is not None
            module: Any = model.final_norm if normed else model.blocks[block - 1]
            cleanup.enter_context(module.register_forward_hook(partial(found.keep, block)))
        yield found


@torch.no_grad()
def forward_at(
    model: TransformersModel, layers: Sequence[Layer], wanted: Tensor, **inputs: Any
) -> tuple[Tensor, Tensor, Any]:
    """Run one pass, and return the states, the logits and the cache.

    wanted [batch, tokens] bool -> states [wanted, layers, width], logits [wanted, vocabulary]

    Only the wanted positions reach the output head. They are chosen by a hook, since calling the
    head by hand would skip the soft caps and scales that some families apply after it.
    """
    rows, columns = wanted.nonzero(as_tuple=True)
    thread = threading.get_ident()

    def select(states: Tensor) -> Tensor:
        return states[rows.to(states.device), columns.to(states.device)]

    def narrow(_head: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (select(arguments[0])[None],) if threading.get_ident() == thread else arguments

    inputs = {k: v.to(model.device) if isinstance(v, Tensor) else v for k, v in inputs.items()}
    head = model.module.get_output_embeddings()
    with tap(model, layers, select) as states, head.register_forward_pre_hook(narrow):
        output = model.module(**inputs, return_dict=True)
    found = states.take() if layers else torch.empty(len(rows), 0, model.width)
    return found, output.logits[0], output.get("cache")
