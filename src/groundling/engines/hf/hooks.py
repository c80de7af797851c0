"""Read a few layers' states with forward hooks, and leave the model as it was found."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from groundling.engines.interruption import checkpoint
from groundling.engines.readings import Layer
from groundling.errors import ModelError

if TYPE_CHECKING:
    from groundling.engines.hf.engine import TransformersEngine

# [batch, tokens, width] -> [rows, width]. It must copy, or the whole input would stay in memory.
Selector = Callable[[Tensor], Tensor]


def in_this_thread(
    ours: Callable[..., Any], theirs: Callable[..., Any] = lambda *_: None
) -> Callable[..., Any]:
    """Return a function that calls `ours` in this thread, and `theirs` in any other."""
    thread = threading.get_ident()
    return lambda *given, **named: (ours if threading.get_ident() == thread else theirs)(
        *given, **named
    )


def streams(states: Tensor) -> Sequence[Tensor]:
    """Split a block's output into residual streams. Gemma 3n has several, the main one first."""
    return list(states) if states.ndim == 4 else [states]


class _Uncompiled:
    """Turns off `torch.compile` while any thread is inside, as a compiled graph skips new hooks."""

    def __init__(self) -> None:
        self._lock, self._inside, self._stance = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside and "torch._dynamo" in sys.modules:
                self._stance.enter_context(torch.compiler.set_stance("force_eager"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._stance.close()


_UNCOMPILED = _Uncompiled()


class StateHooks:
    """The chosen layers' states from the latest forward pass."""

    def __init__(
        self, model: "TransformersEngine", layers: Sequence[Layer], select: Selector
    ) -> None:
        self._depth, self._device, self._layers = model.depth, model.device, layers
        self._select, self._states, self._width = select, dict[Layer, Tensor](), model.width

    def keep(self, block: int, _module: Any, _inputs: Any, output: Any) -> None:
        states = output[0] if isinstance(output, tuple | list) else output
        state = self._select(streams(states)[0]).to(self._device, torch.float32)
        if block in self._layers:
            self._states[block] = state
        if "mean" in self._layers:
            share = state / self._depth
            self._states["mean"] = share if block == 1 else self._states["mean"] + share

    def take(self, rows: int) -> Tensor:
        """Return and clear the latest states, [rows, layers, width] in float32."""
        if not self._layers:
            return torch.empty(rows, 0, self._width)
        states, self._states = self._states, {}
        if any(layer not in states for layer in self._layers):
            raise ModelError(
                "The model ran without calling its blocks' hooks, as exported or traced models do. "
                "Pass the plain transformers model."
            )
        return torch.stack([states[layer] for layer in self._layers], dim=1)


@contextmanager
def hooked(
    model: "TransformersEngine",
    layers: Sequence[Layer],
    select: Selector = lambda states: states[:, -1].clone(),
) -> Iterator[StateHooks]:
    """Hook `layers`, for this thread's passes in the block."""
    hooks = StateHooks(model, layers, select)
    with _UNCOMPILED, ExitStack() as cleanup:
        for block in range(1, model.depth + 1) if "mean" in layers else map(int, layers):
            normed = block == model.depth and model.final_norm is not None
            module: Any = model.final_norm if normed else model.blocks[block - 1]
            keep = in_this_thread(partial(hooks.keep, block))
            cleanup.enter_context(module.register_forward_hook(keep))
        yield hooks


@torch.no_grad()
def forward_at(
    model: "TransformersEngine", layers: Sequence[Layer], wanted: Tensor, **inputs: Any
) -> tuple[Tensor, Tensor, Any]:
    """Run one pass, and return the states, the logits and the cache.

    wanted [batch, tokens] bool -> states [wanted, layers, width], logits [wanted, vocabulary]

    Only the wanted positions reach the output head. They are chosen by a hook, since calling the
    head by hand would skip the soft caps and scales that some families apply after it.
    """
    checkpoint()
    device, head = model.device, model.module.get_output_embeddings()
    rows, columns = wanted.nonzero().T.to(device)

    def select(states: Tensor) -> Tensor:
        return states[rows.to(states.device), columns.to(states.device)]

    narrow = in_this_thread(lambda _, given: (select(given[0])[None],))
    inputs = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in inputs.items()}
    with hooked(model, layers, select) as hooks, head.register_forward_pre_hook(narrow):
        output = model.module(**inputs, return_dict=True)
    return hooks.take(len(rows)), output.logits[0], output.get("cache")
