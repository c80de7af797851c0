"""An entailment model, read for its verdict and for its states at each word of a claim."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from groundling.engines.helpers.deberta import speed_up
from groundling.engines.helpers.embedding import WITH_OFFSETS, word_means
from groundling.engines.helpers.entailment import Entailment, Pairs
from groundling.engines.interruption import checkpoint

_TOKENS_A_BATCH = 768
_MULTILINGUAL = 200_000  # entries of a vocabulary

Adapter = Mapping[str, tuple[Tensor, Tensor]]  # for a linear layer, the factors of its change


class Inference(NamedTuple):
    log_p: Tensor  # [3]: entailed, neutral, contradicted
    whole: Tensor  # [width]: the last state of the first token, from which it classifies
    words: Tensor  # [the claim's words, 2 * width]: two thirds of the way up, and at the top


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


class Verifier(Entailment):
    def __init__(self, name: str, device: str, dtype: torch.dtype | None = None) -> None:
        """It reads in bfloat16 on a CPU that has that, where it is three times as fast."""
        super().__init__(name, device)
        self.model, self.window, self._lock = self._model, self._longest, threading.Lock()
        self.is_multilingual = len(self._tokenizer) > _MULTILINGUAL
        self._tokenizer.padding_side = "right"
        # A few of its last weights, by which a copy under another name is known.
        last = [weight for weight in self.model.parameters() if weight.ndim > 1][-1]
        self.fingerprint = [round(value, 4) for value in last.flatten()[:8].tolist()]
        halves = self.model.device.type == "cpu" and has_bfloat16()
        speed_up(self.model.to(dtype or (torch.bfloat16 if halves else torch.float32)))

    @torch.no_grad()
    def adapt(self, adapter: Adapter) -> None:
        for name, (down, up) in adapter.items():
            weight = self.model.get_submodule(name).weight
            weight.copy_(weight.float() + (up.float() @ down.float()).to(weight.device))

    def encode(self, pairs: Pairs) -> tuple[Any, list[tuple[Tensor, Tensor]]]:
        """The model's inputs; and for each pair, the claim's tokens as a mask, with offsets."""
        premises, claims = map(list, zip(*pairs, strict=True))
        with self._lock:
            inputs = self._tokenizer(
                premises, claims, **WITH_OFFSETS, truncation="only_first", max_length=self.window
            )
        offsets = inputs.pop("offset_mapping")
        sides = map(inputs.sequence_ids, range(len(pairs)))
        own = [torch.tensor([side == 1 for side in row]) for row in sides]
        return inputs, [(mask, row[mask]) for mask, row in zip(own, offsets, strict=True)]

    def length(self, premise: str, claim: str) -> int:
        with self._lock:  # transformers keeps a call's options in the tokenizer
            return self._length(premise, claim)

    def infer(self, pairs: Pairs) -> list[Inference]:
        """Only a premise is ever cut."""
        found: dict[tuple[str, str], Inference] = {}
        waiting = sorted((self.length(*pair), pair) for pair in set(pairs))
        while waiting:
            longest = waiting[-1][0]
            batch = [waiting.pop()[1]]
            while (
                waiting
                and waiting[-1][0] > 0.85 * longest
                and len(batch) < _TOKENS_A_BATCH // longest
            ):
                batch.append(waiting.pop()[1])
            found.update(zip(batch, self._read(batch), strict=True))
        return [found[pair] for pair in pairs]

    @torch.no_grad()
    def _read(self, pairs: Pairs) -> list[Inference]:
        checkpoint()
        inputs, claims = self.encode(pairs)
        output = self.model(**inputs.to(self.model.device), output_hidden_states=True)
        hidden = output.get("hidden_states") or output.decoder_hidden_states
        states = torch.cat([hidden[2 * len(hidden) // 3], hidden[-1]], dim=-1).float().cpu()
        wholes, log_p = hidden[-1][:, 0].float().cpu(), self.classes(output.logits)
        return [
            Inference(log_p[n], wholes[n].clone(), word_means(pairs[n][1], states[n, own], offsets))
            for n, (own, offsets) in enumerate(claims)
        ]

    def classes(self, logits: Tensor) -> Tensor:
        """A model of two classes can't tell the two kinds of error apart, so each gets half."""
        p = logits.double().softmax(dim=-1).cpu()
        entailed, contradicted = p[:, self._entails], p[:, self._contradicts]
        if p.shape[1] == 2:
            contradicted = contradicted / 2
        classes = torch.stack([entailed, 1 - entailed - contradicted, contradicted], dim=-1)
        return classes.clamp(min=1e-6).log().float()
