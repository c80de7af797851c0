"""A loaded model with its tokenizer, as the rest of the package sees it."""

import inspect
import logging
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import nn

from groundling.engines.base import Model
from groundling.engines.engine import Engine
from groundling.engines.hf.structure import find_blocks, require_causal, unwrap
from groundling.engines.hf.tokenizer import TransformersCodec
from groundling.errors import ModelError

logger = logging.getLogger(__name__)


class TransformersModel(Model):
    """Wraps a causal transformers model, and changes neither it nor its tokenizer."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.module = unwrap(model)
        self.name = self.module.name_or_path or type(self.module).__name__
        require_causal(self.module.config, self.name, built_in=False)
        if not self.module.can_generate() or self.module.get_output_embeddings() is None:
            raise ModelError(f"{self.name} has no output head. Load it with AutoModelForCausalLM.")
        self.config = self.module.config.get_text_config(decoder=True)
        self.blocks, self.final_norm = find_blocks(self.module)
        self.tokenizer, self.codec = tokenizer, TransformersCodec(tokenizer)
        self.architecture, self.vocabulary = self.config.model_type, self.config.vocab_size
        self.depth = len(self.blocks)
        self.width = self.config.hidden_size
        self.window = getattr(self.config, "max_position_embeddings", None) or getattr(
            self.config, "max_seq_len", None
        )

    @property
    def device(self) -> torch.device:
        """Where inputs go. A model offloaded by `device_map` moves them on from the CPU."""
        device = self.module.get_input_embeddings().weight.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> torch.dtype:
        return self.module.dtype

    @property
    def end_tokens(self) -> frozenset[int]:
        return token_set(self.module.generation_config.eos_token_id)

    @cached_property
    def takes_positions(self) -> bool:
        return "position_ids" in inspect.signature(type(self.module).forward).parameters

    @property
    def is_recurrent(self) -> bool:
        """Does it carry a running state (as Mamba does), which can't be shared or masked?"""
        kinds = getattr(self.config, "layer_types", None) or ()
        recurrent = any(kind.startswith(("linear", "conv", "hybrid")) for kind in kinds)
        return recurrent or not self.module._supports_default_dynamic_cache()

    @cached_property
    def rescaled_at(self) -> int | None:
        """Past this length, LongRoPE rotates every token of a pass differently."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        is_long = rope.get("rope_type") == "longrope"
        return rope.get("original_max_position_embeddings", 0) if is_long else None

    @cached_property
    def only_attends(self) -> bool:
        """Are keys and values all that it keeps of the tokens so far?"""
        kinds = set(getattr(self.config, "layer_types", None) or ())
        return not self.is_recurrent and kinds <= {"full_attention", "sliding_attention"}

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def size(self) -> int:
        return self.module.get_memory_footprint()

    @property
    def revision(self) -> str | None:
        return getattr(self.module.config, "_commit_hash", None)

    def sample_weights(self) -> list[float]:
        """From each matrix of three blocks, sorted."""
        blocks = [self.blocks[index] for index in (0, self.depth // 2, self.depth - 1)]
        return sorted(w for block in blocks for part in block.modules() for w in _sample(part))


LanguageModel = TransformersModel | Engine


def wrap(model: Any, tokenizer: Any) -> LanguageModel:
    if isinstance(model, Engine):
        return model
    if (wrapped := TransformersModel(model, tokenizer)).module.training:
        logger.warning("The model is in training mode, so dropout will blur its scores.")
    return wrapped


def parts_of(model: LanguageModel) -> tuple[Any, Any]:
    """What `wrap` takes. An engine holds its own tokenizer."""
    return (model, None) if isinstance(model, Engine) else (model.module, model.tokenizer)


def require_transformers(model: LanguageModel, what: str) -> TransformersModel:
    if isinstance(model, Engine):
        raise ModelError(
            f"{what} needs the transformers engine, and {model.name} runs on {model.engine}. "
            "Name the model's safetensors weights instead."
        )
    return model


def token_set(ids: int | list[int] | None) -> frozenset[int]:
    """A generation config names no end token, one, or several."""
    return frozenset([] if ids is None else [ids] if isinstance(ids, int) else ids)


def _sample(part: nn.Module) -> list[float]:
    onload = nullcontext()
    if any(weight.is_meta for weight in part.parameters(recurse=False)):
        from accelerate.utils import align_module_device  # only accelerate offloads weights

        onload = align_module_device(part)
    with onload:
        matrices = [weight for weight in part.parameters(recurse=False) if weight.ndim > 1]
        return [value for weight in matrices for value in weight.flatten()[:3].float().tolist()]
