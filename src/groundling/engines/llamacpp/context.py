"""A llama.cpp context: one pass over tokens that belong to numbered sequences."""

import ctypes
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import llama_cpp as llama
import numpy as np
import torch
from numpy.typing import NDArray

from groundling.engines.llamacpp.weights import Weights, first_error
from groundling.engines.readings import Layer
from groundling.errors import GroundlingError

BATCH = 256  # tokens a pass
_NO_ROOM = 1

Array = NDArray[np.float32]


class CacheFull(Exception):
    pass


@dataclass(slots=True)
class Node:
    """A token, which several sequences may share."""

    token: int
    position: int
    sequences: list[int] = field(default_factory=list)
    wanted: bool = False


class LlamaContext:
    """A context whose sequences share one cache of `cells` tokens, so that forking is free."""

    def __init__(self, weights: Weights, cells: int, sequences: int) -> None:
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max, settings.kv_unified = cells, sequences, True
        settings.n_batch = settings.n_ubatch = BATCH
        settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
        settings.pooling_type, settings.swa_full = llama.LLAMA_POOLING_TYPE_NONE, True
        model = weights.pointer
        if not (context := llama.llama_init_from_model(model, settings)):
            raise GroundlingError(
                f"llama.cpp can't make a cache for {cells} tokens ({first_error()}). "
                "Shorten the prompts, or use a smaller model."
            )
        self._context, self._batch = context, llama.llama_batch_ext_init(context)
        weakref.finalize(self, _free, self._batch, context, weights)
        self._memory = llama.llama_get_memory(context)
        self._depth, self._width = llama.llama_model_n_layer(model), llama.llama_model_n_embd(model)
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self._shown: set[int] = set()
        share = llama.llama_model_n_head_kv(model) / max(llama.llama_model_n_head(model), 1)
        self.bytes_per_token = int(4 * self._depth * self._width * share)  # two halves in float16

    def forget(self, sequence: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def copy(self, source: int, target: int, tokens: int) -> None:
        llama.llama_memory_seq_cp(self._memory, source, target, 0, tokens)

    def decode(self, nodes: Sequence[Node], layers: Sequence[Layer]) -> tuple[Array, Array]:
        """Run one pass. Return states [wanted, layers, width] and logits [wanted, vocabulary]."""
        blocks = range(1, self._depth + 1) if "mean" in layers else list(map(int, layers))
        self._show(blocks)
        # With the last block's output on, llama.cpp gives every token's logits too.
        everything, batch = self._depth in self._shown, self._batch
        llama.llama_batch_ext_clear(batch)
        for node in nodes:
            place = llama.llama_batch_ext_add_token(batch, node.sequences[0], node.token)
            for sequence in node.sequences[1:]:
                llama.llama_batch_ext_add_seq(batch, place, sequence)
            llama.llama_batch_ext_set_pos(batch, place, ctypes.byref(ctypes.c_int32(node.position)))
            llama.llama_batch_ext_set_output_logits(batch, place, node.wanted or everything)
        if status := llama.llama_process(self._context, llama.LLAMA_PROCESS_TYPE_DECODE, batch):
            if status == _NO_ROOM:
                raise CacheFull
            raise GroundlingError(f"llama.cpp failed: {first_error()}")

        rows = [row for row, node in enumerate(nodes) if node.wanted]
        states = np.empty((len(rows), len(layers), self._width), np.float32)
        if not rows:
            return states, np.empty((0, self._vocabulary), np.float32)
        found = {block: self._output(block, len(nodes))[rows] for block in blocks}
        for column, layer in enumerate(layers):
            states[:, column] = np.mean([*found.values()], 0) if layer == "mean" else found[layer]
        shape = len(nodes) if everything else len(rows), self._vocabulary
        logits = _array(llama.llama_get_logits(self._context), shape)
        return states, logits[rows] if everything else logits.copy()

    def _show(self, blocks: Sequence[int]) -> None:
        """Turn on these blocks' outputs, for good: each change makes llama.cpp replan its graph."""
        for block in set(blocks) - self._shown:
            if block == self._depth:
                llama.llama_set_embeddings(self._context, True)
            else:  # counted from 0, this is the next block, whose input it is
                llama.llama_set_embeddings_layer_inp(self._context, block, True)
            self._shown.add(block)

    def _output(self, block: int, tokens: int) -> Array:
        if block == self._depth:
            return _array(llama.llama_get_embeddings(self._context), (tokens, self._width))
        pointer = llama.llama_get_embeddings_layer_inp(self._context, block)
        return _array(pointer, (tokens, self._width))


def _array(pointer: Any, shape: tuple[int, int]) -> Array:
    """Return a view of llama.cpp's memory, valid until the next pass."""
    return np.ctypeslib.as_array(pointer, shape)


def _free(batch: Any, context: Any, _weights: Weights) -> None:
    """Free a context. `_weights` is passed only to keep them alive until then."""
    llama.llama_batch_ext_free(batch)
    llama.llama_free(context)
