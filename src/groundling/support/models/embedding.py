"""Vectors for a text, its words or its tokens, from an encoder."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from groundling.engines.hub import explained, load_pretrained
from groundling.engines.loading import pick_device
from groundling.text.words import word_spans

_BATCH = 16
WITH_OFFSETS = {
    "padding": True,
    "split_special_tokens": True,
    "return_offsets_mapping": True,
    "return_tensors": "pt",
}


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


class Embedding(NamedTuple):
    """Unit vectors for a text and for each of its words."""

    whole: Tensor  # [width]
    words: Tensor  # [words, width], each in its context


class SentenceEncoder:
    """A model of sentence-transformers' kind, which pools by the mean."""

    def __init__(self, name: str, device: str) -> None:
        with explained(name):
            model, self._tokenizer = load_pretrained("AutoModel", name)
        self._model, self._lock = model.to(pick_device(device)), threading.Lock()
        self.vocabulary = frozenset(self._tokenizer.get_vocab())

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> list[Embedding]:
        found, ranked = {}, sorted(set(texts), key=lambda text: (len(text), text))
        for start in range(0, len(ranked), _BATCH):
            batch = ranked[start : start + _BATCH]
            with self._lock:  # transformers keeps a call's options in the tokenizer
                inputs = self._tokenizer(batch, **WITH_OFFSETS, truncation=True)
            offsets = inputs.pop("offset_mapping")
            states = self._model(**inputs.to(self._model.device)).last_hidden_state.float().cpu()
            rows = zip(batch, states, offsets, inputs.attention_mask.bool().cpu(), strict=True)
            for text, row, places, real in rows:
                parts = row[real].mean(dim=0), word_means(text, row, places)
                found[text] = Embedding(*(normalize(part, dim=-1) for part in parts))
        return [found[text] for text in texts]


def word_means(text: str, states: Tensor, offsets: Tensor) -> Tensor:
    """Average each word's states. states [tokens, size], offsets [tokens, 2] -> [words, size]"""
    spans = torch.tensor(word_spans(text, 0, len(text))).reshape(-1, 2)
    members = ((offsets[:, 0] < spans[:, 1:]) & (offsets[:, 1] > spans[:, :1])).float()
    return members @ states / members.sum(dim=-1, keepdim=True).clamp(min=1)
