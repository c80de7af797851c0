"""An entailment model, read for its verdict and for its states at each word of a claim."""

import threading
from typing import NamedTuple

import torch
from torch import Tensor

from groundling.engines.helpers.deberta import speed_up
from groundling.engines.helpers.embedding import WITH_OFFSETS, word_means
from groundling.engines.helpers.entailment import Entailment, Pairs

_TOKENS_A_BATCH = 768
_MULTILINGUAL = 200_000  # entries of a vocabulary


class Inference(NamedTuple):
    log_p: Tensor  # [3]: entailed, neutral, contradicted
    whole: Tensor  # [width]: the last state of the first token, from which it classifies
    words: Tensor  # [the claim's words, 2 * width]: two thirds of the way up, and at the top


class Verifier(Entailment):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        self.window, self._lock = self._longest, threading.Lock()
        self.is_multilingual = len(self._tokenizer) > _MULTILINGUAL
        self._tokenizer.padding_side = "right"
        speed_up(self._model)

    @property
    def fingerprint(self) -> list[float]:
        """A few of its last weights, by which a copy under another name is known."""
        last = [weight for weight in self._model.parameters() if weight.ndim > 1][-1]
        return [round(value, 4) for value in last.flatten()[:8].tolist()]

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
        premises, claims = map(list, zip(*pairs, strict=True))
        with self._lock:
            inputs = self._tokenizer(
                premises, claims, **WITH_OFFSETS, truncation="only_first", max_length=self.window
            )
        offsets = inputs.pop("offset_mapping")
        output = self._model(**inputs.to(self._model.device), output_hidden_states=True)
        hidden = output.get("hidden_states") or output.decoder_hidden_states
        states = torch.cat([hidden[2 * len(hidden) // 3], hidden[-1]], dim=-1).float().cpu()
        found = []
        for row, (claim, log_p) in enumerate(
            zip(claims, self._classes(output.logits), strict=True)
        ):
            own = torch.tensor([side == 1 for side in inputs.sequence_ids(row)])
            words = word_means(claim, states[row, own], offsets[row, own])
            found.append(Inference(log_p, hidden[-1][row, 0].float().cpu().clone(), words))
        return found

    def _classes(self, logits: Tensor) -> Tensor:
        """A model of two classes can't tell the two kinds of error apart, so each gets half."""
        p = logits.double().softmax(dim=-1).cpu()
        entailed, contradicted = p[:, self._entails], p[:, self._contradicts]
        if p.shape[1] == 2:
            contradicted = contradicted / 2
        classes = torch.stack([entailed, 1 - entailed - contradicted, contradicted], dim=-1)
        return classes.clamp(min=1e-6).log().float()
