"""Vectors for a text or its tokens, from an encoder."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from groundling.engines.hub import explained, load_pretrained
from groundling.engines.loading import pick_device

_BATCH = 16


class Encoder:
    """A masked language model, read for its tokens' states."""

    def __init__(self, name: str, device: str) -> None:
        with explained(name):
            model, self._tokenizer = load_pretrained("AutoModelForMaskedLM", name)
        self._model = model.base_model.to(pick_device(device))
        self.depth: int = model.config.num_hidden_layers

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], block: int) -> list[Tensor]:
        """Return each text's states at `block` as unit vectors, start and end tokens included."""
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
            states = normalize(states.float(), dim=-1)
            masks = inputs.attention_mask.bool()
            found += [row[mask].cpu() for row, mask in zip(states, masks, strict=True)]
        return found


class SentenceEncoder:
    """A model of sentence-transformers' kind, which pools by the mean."""

    def __init__(self, name: str, device: str) -> None:
        with explained(name):
            model, self._tokenizer = load_pretrained("AutoModel", name)
        self._model, self._lock = model.to(pick_device(device)), threading.Lock()

    @torch.no_grad()
    def __call__(self, text: str) -> Tensor:
        """Return a text's unit vector."""
        with self._lock:  # transformers keeps a call's options in the tokenizer
            inputs = self._tokenizer(
                text, split_special_tokens=True, truncation=True, return_tensors="pt"
            )
        states = self._model(**inputs.to(self._model.device)).last_hidden_state[0]
        return normalize(states.float().mean(dim=0), dim=0).cpu()
