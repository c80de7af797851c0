"""A transformers model as an engine."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import cached_property
from typing import Any, Self

import torch
from torch import nn

from groundling.engines.base import Attend, Engine, KVCache, Output, Query, token_set
from groundling.engines.hf.attention import eager_copy, observe_attention
from groundling.engines.hf.cache import StoredTokens
from groundling.engines.hf.passes import Passes
from groundling.engines.hf.sites import find_attention
from groundling.engines.hf.structure import find_blocks, require_causal, unwrap
from groundling.engines.hf.tokenizer import TransformersTokenizer
from groundling.engines.readings import Layer
from groundling.errors import GroundlingError, ModelError

_PACKED_ROWS, _PADDED_ROWS = 1024, 16


class TransformersEngine(Engine):
    """Wraps a causal transformers model, and changes neither it nor its tokenizer."""

    def __init__(self, model: Any, tokenizer: Any, is_ours: bool = False) -> None:
        """Wrap a model. Caches are reused only if it `is_ours`, as a user may change weights."""
        self.module, self._is_ours = unwrap(model), is_ours
        self.name = self.module.name_or_path or type(self.module).__name__
        require_causal(self.module.config, self.name, built_in=False)
        if not self.module.can_generate() or self.module.get_output_embeddings() is None:
            raise ModelError(f"{self.name} has no output head. Load it with AutoModelForCausalLM.")
        self.config = self.module.config.get_text_config(decoder=True)
        self.blocks, self.final_norm = find_blocks(self.module)
        self.hf_tokenizer, self.tokenizer = tokenizer, TransformersTokenizer(tokenizer)
        self.architecture, self.vocabulary = self.config.model_type, self.config.vocab_size
        self.depth = len(self.blocks)
        self.width = self.config.hidden_size
        self.window = getattr(self.config, "max_position_embeddings", None) or getattr(
            self.config, "max_seq_len", None
        )
        kinds = set(getattr(self.config, "layer_types", None) or ())
        # A running state, as Mamba's, can't be shared, masked or cut back.
        self.is_recurrent = not self.module._supports_default_dynamic_cache() or any(
            kind.startswith(("linear", "conv", "hybrid")) for kind in kinds
        )
        plain = kinds <= {"full_attention", "sliding_attention"}
        self._only_attends = plain and not self.is_recurrent
        rope = getattr(self.config, "rope_parameters", None) or {}
        # Past this length, LongRoPE rotates every token of a pass differently.
        is_long = rope.get("rope_type") == "longrope"
        self._rescaled_at = rope.get("original_max_position_embeddings", 0) if is_long else None
        self.resumes = self._only_attends and not is_long
        self._attention = [] if self.is_recurrent else find_attention(self.blocks)
        if self._attention:
            self.attention_heads = getattr(self.config, "num_attention_heads", 1)

    def forward(self, queries: Sequence[Query], layers: Sequence[Layer]) -> Output:
        with within_memory(self.name):
            return Passes(self, layers, self.budget).run(queries)

    def attend(self, query: Query, layers: Sequence[Layer], show: Attend) -> Output:
        start = len(query.ids) - query.last
        if self.resumes and start - query.cached > self.budget:
            (cache,) = self.forward([Query(query.ids[:start], 1, query.cache)], []).caches
            query = query._replace(cache=cache)
        eager = copy(self)
        eager.module = eager_copy(self.module, {})
        with observe_attention(self.name, self._attention, show, query.last):
            return Passes(eager, layers, len(query.ids)).run([query])

    def hookable(self, purpose: str) -> Self:
        return self

    def batch_size(self, length: int) -> int:
        return _PACKED_ROWS if self.can_pack(length) else _PADDED_ROWS

    def keeps_columns(self, length: int) -> bool:
        """Return whether the cache of `length` tokens is just a fixed key and value for each."""
        return self._only_attends and (self._rescaled_at is None or length <= self._rescaled_at)

    def can_pack(self, length: int) -> bool:
        """Return whether attention depends only on the mask and position ids, up to `length`."""
        return self.keeps_columns(length) and length <= self._max_packed_length

    @property
    def _max_packed_length(self) -> float:
        config = self.config
        takes_mask = (
            self.takes_positions
            and config._attn_implementation in ("sdpa", "eager")
            and not getattr(config, "alibi", False)
            and not hasattr(config, "attention_layers")  # GPT-Neo masks by place in the sequence
        )
        return (getattr(config, "sliding_window", None) or float("inf")) if takes_mask else 0

    def logits_processors(
        self, prompt: list[int], max_new_tokens: int, options: dict[str, Any]
    ) -> tuple[Any, bool]:
        """Return the processors that `generate` would use, and whether it would sample.

        The class's `generate` is called, since `watch` may have replaced the instance's.
        """

        def take(
            _model: Any, _ids: Any, logits_processor: Any, generation_config: Any, **_: Any
        ) -> tuple[Any, bool]:
            return logits_processor, bool(generation_config.do_sample)

        ids = torch.tensor([prompt], device=self.device)
        return type(self.module).generate(
            self.module,
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=max_new_tokens,
            num_beams=1,
            num_return_sequences=1,
            cache_implementation=None,  # a static cache would be made, and never used
            custom_generate=take,
            **options,
        )

    def use_model(self) -> Any:
        self._is_ours = False
        return self.module

    def use_tokenizer(self) -> Any:
        return self.hf_tokenizer

    def retained(self, cache: KVCache) -> KVCache | None:
        if not (self._is_ours and isinstance(cache, StoredTokens) and self.resumes):
            return None
        return cache if cache.store.is_frozen else cache.frozen()

    @property
    def device(self) -> torch.device:
        """Where inputs go. A model offloaded by `device_map` moves them on from the CPU."""
        device = self.module.get_input_embeddings().weight.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def end_tokens(self) -> frozenset[int]:
        return token_set(self.module.generation_config.eos_token_id) | self.end_of_turn

    @property
    def end_of_turn(self) -> frozenset[int]:
        """A chat tokenizer's end token, which a model such as Qwen3.5 has in no config."""
        return token_set(self.hf_tokenizer.eos_token_id if self.tokenizer.is_chat else None)

    @cached_property
    def takes_positions(self) -> bool:
        return "position_ids" in inspect.signature(type(self.module).forward).parameters

    @property
    def precision(self) -> str:
        return str(self.module.dtype).removeprefix("torch.")

    @property
    def size(self) -> int:
        return self.module.get_memory_footprint()

    def sample_weights(self) -> list[float]:
        """Return a few weights from each matrix of three blocks, sorted, to identify the model."""
        blocks = [self.blocks[index] for index in (0, self.depth // 2, self.depth - 1)]
        return sorted(w for block in blocks for part in block.modules() for w in _sample(part))


@contextmanager
def within_memory(name: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise GroundlingError(
            f"The GPU ran out of memory for {name}. Free some, or use shorter texts, a quantised "
            "GGUF file, or --device cpu."
        ) from error


def _sample(part: nn.Module) -> list[float]:
    onload = nullcontext()
    if any(weight.is_meta for weight in part.parameters(recurse=False)):
        from accelerate.utils import align_module_device  # only accelerate offloads weights

        onload = align_module_device(part)
    with onload:
        matrices = [weight for weight in part.parameters(recurse=False) if weight.ndim > 1]
        return [value for weight in matrices for value in weight.flatten()[:3].float().tolist()]
