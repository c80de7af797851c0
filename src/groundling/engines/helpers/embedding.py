"""A vector for each token of a text, from an encoder such as RoBERTa."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM

from groundling.engines.loading import explained, load_pretrained, pick_device

_BATCH = 16


class Encoder:
    def __init__(self, name: str, device: str) -> None:
        with explained(name):
            model, self._tokenizer = load_pretrained(AutoModelForMaskedLM, name)
        self._model = model.base_model.to(pick_device(device))
        self.depth: int = model.config.num_hidden_layers

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], block: int) -> list[Tensor]:
        """Unit vectors, [tokens, width], with those of the start and end tokens."""
        found = []
        for start in range(0, len(texts), _BATCH):
            inputs = self._tokenizer(
                [f" {text.strip()}" for text in texts[start : start + _BATCH]],
                padding=True,
                truncation=True,
                split_special_tokens=True,
                return_tensors="pt",
            ).to(self._model.device)
            states = self._model(**inputs, output_hidden_states=True).hidden_states[block]
            states = torch.nn.functional.normalize(states.float(), dim=-1)
            masks = inputs.attention_mask.bool()
            found += [row[mask].cpu() for row, mask in zip(states, masks, strict=True)]
        return found
