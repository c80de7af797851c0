"""A converted model as an engine. What needs hooks or attention weights goes to the original."""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch

from groundling.engines.base import INT8, Engine, KVCache, Output, Query, token_set
from groundling.engines.hf.tokenizer import TransformersTokenizer
from groundling.engines.hub import explained, load_tokenizer
from groundling.engines.int8.decoder import Decoder
from groundling.engines.int8.pages import PagedTokens
from groundling.engines.int8.passes import PagedPasses
from groundling.engines.int8.store import Converted
from groundling.engines.int8.tokenizer import BackendTokenizer
from groundling.engines.readings import Layer

if TYPE_CHECKING:
    from groundling.engines.hf.engine import TransformersEngine

_ROWS = 256  # each takes a page or two of its own
_SAMPLING = "do_sample", "temperature", "top_k", "top_p", "repetition_penalty"
_NO_PROCESSOR = "_token_id", "_version", "_config", "use_cache", "max_length", "max_new_tokens"
_TOP_K = 50  # transformers' default


class Int8Engine(Engine):
    def __init__(
        self, name: str, converted: Converted, load: Callable[[], "TransformersEngine"]
    ) -> None:
        self.name, self._converted, self._load = name, converted, load
        shape, self._hf_tokenizer = converted.shape, cache(partial(_original_tokenizer, name))
        self._decoder = Decoder(shape, converted.arrays)
        self.tokenizer = own = BackendTokenizer(converted.vocabulary, self._hf_tokenizer)
        self._ends = token_set(converted.generation.get("eos_token_id")) | token_set(
            own.end_of_turn
        )
        self.architecture, self.window = converted.architecture, converted.window
        self.depth, self.width, self.vocabulary = shape.depth, shape.width, shape.vocabulary
        self.attention_heads = shape.heads
        self._original: TransformersEngine | None = None
        self._lock, self._state_at_handover = threading.Lock(), list[object]()

    def forward(self, queries: Sequence[Query], layers: Sequence[Layer]) -> Output:
        if self._is_changed:
            return self._exact.forward(queries, layers)
        return PagedPasses(self._decoder, layers, self.budget).run(queries)

    def hookable(self, purpose: str) -> "TransformersEngine":
        return self._exact

    @property
    def _exact(self) -> "TransformersEngine":
        """The original in float32, loaded when it is first needed."""
        with self._lock:
            if not self._original:
                self._original = original = self._load()
                original.name, original.hf_tokenizer = self.name, self.use_tokenizer()
                original.tokenizer = self.tokenizer
            return self._original

    def use_model(self) -> Any:
        """Return the original model. Once the user changes it, it runs instead of the int8 one."""
        module = self._exact.use_model()
        self._state_at_handover = self._state_at_handover or _state(module)
        return module

    def use_tokenizer(self) -> Any:
        """Return the transformers tokenizer and switch to it, so that the user's changes hold."""
        if isinstance(self.tokenizer, BackendTokenizer):
            self.tokenizer = TransformersTokenizer(self._hf_tokenizer())
        return self._hf_tokenizer()

    @property
    def _is_changed(self) -> bool:
        return bool(self._state_at_handover) and self._state_at_handover != _state(
            self._exact.module
        )

    def retained(self, cache: KVCache) -> KVCache | None:
        return cache if isinstance(cache, PagedTokens) else None

    def batch_size(self, length: int) -> int:
        return _ROWS

    def logits_processors(
        self, prompt: list[int], max_new_tokens: int, options: dict[str, Any]
    ) -> tuple[Any, bool]:
        config = self._converted.generation
        others = [key for key in config if key not in _SAMPLING and not key.endswith(_NO_PROCESSOR)]
        if self._state_at_handover or others:
            return self._exact.logits_processors(prompt, max_new_tokens, options)
        return super().logits_processors(
            prompt, max_new_tokens, {"top_k": _TOP_K} | config | options
        )

    @property
    def device(self) -> torch.device:
        return self._exact.device if self._is_changed else super().device

    @property
    def end_tokens(self) -> frozenset[int]:
        return self._exact.end_tokens if self._state_at_handover else self._ends

    @property
    def precision(self) -> str:
        return self._exact.precision if self._is_changed else INT8

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self._converted.arrays.values())

    def sample_weights(self) -> list[float]:
        return self._exact.sample_weights() if self._is_changed else self._converted.sample


def _original_tokenizer(name: str) -> Any:
    with explained(name):
        return load_tokenizer(name)


def _state(model: Any) -> list[object]:
    """Return a snapshot that changes with training, adapters, a move, or a user's hook."""
    state: list[object] = []
    modules = [model]
    for module in modules:
        modules += (part for part in module._modules.values() if part is not None)
        hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
        state += (id(hook) for hook in hooks if not _only_reads(hook))
        state += ((p.data_ptr(), p._version) for p in module._parameters.values() if p is not None)
    return state


def _only_reads(hook: object) -> bool:
    """Return whether a hook is groundling's or transformers', which leave the model unchanged."""
    return str(getattr(hook, "__module__", "")).startswith(("groundling.", "transformers."))
