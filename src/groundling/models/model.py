"""A loaded model with its tokenizer, as the rest of the package sees it."""

import inspect
from functools import cached_property
from typing import Any

import torch

from groundling.errors import InputError, ModelError
from groundling.models.prompts import Codec
from groundling.models.structure import find_blocks, require_causal, unwrap


class LanguageModel:
    """Wraps a causal transformers model, and changes neither it nor its tokenizer."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.module = unwrap(model)
        self.name: str = self.module.name_or_path or type(self.module).__name__
        require_causal(self.module.config, self.name, built_in=False)
        if not self.module.can_generate() or self.module.get_output_embeddings() is None:
            raise ModelError(f"{self.name} has no output head. Load it with AutoModelForCausalLM.")
        self.config = self.module.config.get_text_config(decoder=True)
        self.blocks, self.final_norm = find_blocks(self.module)
        self.codec = Codec(tokenizer)
        self.depth: int = len(self.blocks)
        self.width: int = self.config.hidden_size
        self.window: int | None = getattr(self.config, "max_position_embeddings", None) or getattr(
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

    def fits(self, tokens: int) -> bool:
        return self.window is None or tokens <= self.window

    def encode_after(self, prompt: list[int], answer: str) -> tuple[list[int], list[str]]:
        """An answer's tokens and their pieces, if the model can read it whole after the prompt."""
        ids, pieces = self.codec.encode_answer(answer)
        if not ids:
            raise InputError("The model's tokenizer finds no token in the answer.")
        self.require_room(len(prompt), len(ids))
        return ids, pieces

    def require_room(self, prompt: int, answer: int = 0) -> None:
        """Refuse text that the model can't read whole. A prompt needs room for one more token."""
        if self.fits(prompt + max(answer, 1)):
            return
        found = f"The prompt has {prompt} tokens"
        if answer:
            found += f" and the answer {answer}, {prompt + answer} in all"
        raise InputError(
            f"{found}, but {self.name} reads at most {self.window}, the answer included. "
            "Shorten the prompt or its context, or use a model with a longer window."
        )


def token_set(ids: int | list[int] | None) -> frozenset[int]:
    """A generation config names no end token, one, or several."""
    return frozenset([] if ids is None else [ids] if isinstance(ids, int) else ids)
