"""A GGUF model as an engine."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_cpp as llama

from groundling.engines.base import Engine, KVCache, Output, Query, joined
from groundling.engines.identity import GGUF
from groundling.engines.interruption import checkpoint
from groundling.engines.llamacpp.sequences import Sequences
from groundling.engines.llamacpp.tokenizer import LlamaTokenizer
from groundling.engines.llamacpp.weights import Weights
from groundling.engines.readings import Layer
from groundling.errors import ModelError

# These record each block's input. Asked for one of another architecture, llama.cpp aborts.
_SHOW_EVERY_BLOCK = (
    "gemma4 gpt-oss granite granitehybrid lfm2 llama minimax-m2 nemotron_h qwen3 qwen35 qwen35moe "
    "qwen3moe qwen3next"
)
_ROWS, _RECURRENT_ROWS = 64, 8  # a recurrent state takes its memory whether it is used or not
_SAMPLED = 64  # bytes of the file
_SAMPLING = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "repetition_penalty": "penalty_repeat",
}


class LlamaEngine(Engine):
    def __init__(self, name: str, path: Path, device: str) -> None:
        self._weights = weights = Weights(name, path, device)
        self.name, self._path, model = name, path, weights.pointer
        self.architecture = weights.metadata("general.architecture")
        if (
            llama.llama_model_has_encoder(model)
            or llama.llama_model_is_diffusion(model)
            or weights.metadata(f"{self.architecture}.attention.causal") == "false"
        ):
            raise ModelError(f"{name} isn't a causal language model. Choose one that is.")
        self.tokenizer = tokenizer = LlamaTokenizer(weights)
        self.vocabulary, self._end_tokens = tokenizer.size, tokenizer.end_tokens
        self.depth, self.width = llama.llama_model_n_layer(model), llama.llama_model_n_embd(model)
        self.window = llama.llama_model_n_ctx_train(model) or None
        self._sampling = _sampling(weights)
        recurrent = llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        self._rows = _RECURRENT_ROWS if recurrent else _ROWS
        self._sequences = Sequences(weights, self._rows, shares=not recurrent)
        self._lock = threading.Lock()

    @property
    def end_tokens(self) -> frozenset[int]:
        return self._end_tokens

    @property
    def precision(self) -> str:
        return f"{GGUF} type {self._weights.metadata('general.file_type')}".strip()

    @property
    def size(self) -> int:
        return llama.llama_model_size(self._weights.pointer)

    def sample_weights(self) -> list[float]:
        """Return a few of the file's bytes, counted from its end to be clear of the metadata."""
        stride = min(self.size, self._path.stat().st_size)
        with self._path.open("rb") as file:
            places = (-1 - n * (stride // _SAMPLED - 1) for n in range(_SAMPLED))
            return [float(file.seek(place, 2) and file.read(1)[0]) for place in places]

    def shows(self, layer: Layer) -> bool:
        return layer == self.depth or self.architecture in _SHOW_EVERY_BLOCK.split()

    def retained(self, cache: KVCache) -> KVCache | None:
        return cache if self._rows == _ROWS else None

    def batch_size(self, length: int) -> int:
        return self._rows

    def logits_processors(
        self, prompt: list[int], max_new_tokens: int, options: dict[str, Any]
    ) -> tuple[Any, bool]:
        return super().logits_processors(prompt, max_new_tokens, self._sampling | options)

    def forward(self, queries: Sequence[Query], layers: Sequence[Layer]) -> Output:
        checkpoint()
        self.require_layers(layers)
        groups = (queries[at : at + self._rows] for at in range(0, len(queries), self._rows))
        with self._lock:
            return joined([self._sequences.read(group, layers) for group in groups])


def _sampling(weights: Weights) -> dict[str, Any]:
    """Return the file's sampling options. Without a temperature above 0, decoding is greedy."""
    said = {name: weights.metadata(f"general.sampling.{key}") for name, key in _SAMPLING.items()}
    found: dict[str, Any] = {
        name: int(value) if name == "top_k" else float(value)
        for name, value in said.items()
        if value and float(value) > 0
    }
    return found | {"do_sample": "temperature" in found}
