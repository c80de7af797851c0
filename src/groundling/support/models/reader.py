"""An entailment model, read for its verdict and for its states at each word of a claim."""

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from groundling.engines.int8.kernels.cpu import this_cpu
from groundling.engines.int8.kernels.program import can_compile
from groundling.engines.int8.matrix import int8_twin
from groundling.engines.loading import pick_device
from groundling.support.models.batching import Batcher
from groundling.support.models.deberta import read_packed, speed_up
from groundling.support.models.embedding import WITH_OFFSETS, word_means
from groundling.support.models.entailment import Entailment, Pairs

logger = logging.getLogger(__name__)

_TOKENS_A_BATCH = 768
_MULTILINGUAL = 200_000  # entries of a vocabulary
# Int8 is held against float32 on these pairs, one of each class.
_TRIAL_PREMISE = "The ferry to Vik leaves at 7:40, and a ticket costs 12 euros."
_TRIAL_CLAIMS = "The ferry goes to Vik.", "Dogs travel free.", "A ticket costs 21 euros."
_MOST_SHIFT = 0.1  # of a class's probability
_MOST_DRIFT = 0.2  # of the states, as a share of their length

Adapter = Mapping[str, tuple[Tensor, Tensor]]  # for a linear layer, the factors of its change
ClaimTokens = tuple[Tensor, Tensor]  # its tokens in a pair as a mask, and their offsets


class Inference(NamedTuple):
    log_p: Tensor  # [3]: entailed, neutral, contradicted
    whole: Tensor  # [width]: the last state of the first token, from which it classifies
    words: Tensor  # [the claim's words, 2 * width]: two thirds of the way up, and at the top


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def gains_by_int8(device: str) -> bool:
    """Return whether int8 speeds the verifier up here. That takes VNNI; AVX2 is no faster."""
    has_vnni = any("vnni" in each for each in this_cpu().features)
    return pick_device(device).type == "cpu" and has_vnni and this_cpu().is_fast


class EntailmentReader(Entailment):
    def __init__(self, name: str, device: str, dtype: torch.dtype | None = None) -> None:
        """Load the model, by default in bfloat16 on a CPU that has it: three times as fast."""
        super().__init__(name, device)
        self.model, self.window, self._lock = self._model, self._longest, threading.Lock()
        self.is_multilingual = len(self._tokenizer) > _MULTILINGUAL
        self._tokenizer.padding_side = "right"
        # A few of its last weights, by which a copy under another name is known.
        last = [weight for weight in self.model.parameters() if weight.ndim > 1][-1]
        self.fingerprint = [round(value, 4) for value in last.flatten()[:8].tolist()]
        is_bfloat16 = self.model.device.type == "cpu" and has_bfloat16()
        self.model.to(dtype or (torch.bfloat16 if is_bfloat16 else torch.float32))
        self._packs = speed_up(self.model) and self.model.device.type == "cpu"
        self._batcher = Batcher(self._read, _TOKENS_A_BATCH)

    def quantise(self) -> None:
        """Switch a DeBERTa from float32 to int8, if both read a few trial pairs alike.

        Other models stay as they are, since their verdicts in int8 are untried.
        """
        if not (self._packs and can_compile()):
            return
        encoder = self.model.deberta.encoder
        pairs = [(_TRIAL_PREMISE, claim) for claim in _TRIAL_CLAIMS]
        exact, layers = self._read(pairs), encoder.layer
        encoder.layer = int8_twin(layers)
        if not all(map(_agree, self._read(pairs), exact)):
            encoder.layer = layers
            logger.warning("The verifier disagrees with itself in int8, so it reads in float32.")

    @torch.no_grad()
    def adapt(self, adapter: Adapter) -> None:
        for name, (down, up) in adapter.items():
            weight = self.model.get_submodule(name).weight
            weight.copy_(weight.float() + (up.float() @ down.float()).to(weight.device))

    def encode(self, pairs: Pairs) -> tuple[Any, list[ClaimTokens]]:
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
        """Read the pairs, truncating only premises. Concurrent calls share batches."""
        sizes = {pair: self.length(*pair) for pair in pairs}
        found = self._batcher.run(sorted(sizes, key=sizes.__getitem__), sizes.__getitem__)
        return [found[pair] for pair in pairs]

    @torch.no_grad()
    def _read(self, pairs: Pairs) -> list[Inference]:
        claims, rows, logits = self._packed(pairs) if self._packs else self._padded(pairs)
        found = zip(pairs, claims, rows, self.classes(logits), strict=True)
        return [
            Inference(log_p, row[0].chunk(2)[1].clone(), word_means(claim, row[own], offsets))
            for (_, claim), (own, offsets), row, log_p in found
        ]

    def _packed(self, pairs: Pairs) -> tuple[list[ClaimTokens], Sequence[Tensor], Tensor]:
        inputs, claims = zip(*(self.encode([pair]) for pair in pairs), strict=True)
        hidden, logits = read_packed(self.model, inputs)
        sizes = [each["input_ids"].shape[1] for each in inputs]
        return [claim for (claim,) in claims], _states(hidden).split(sizes), logits

    def _padded(self, pairs: Pairs) -> tuple[list[ClaimTokens], Sequence[Tensor], Tensor]:
        inputs, claims = self.encode(pairs)
        output = self.model(**inputs.to(self.model.device), output_hidden_states=True)
        hidden = output.get("hidden_states") or output.decoder_hidden_states
        return claims, _states(hidden).unbind(), output.logits

    def classes(self, logits: Tensor) -> Tensor:
        """Return log p of entailed, neutral and contradicted.

        A model of two classes can't tell the last two apart, so each gets half.
        """
        p = logits.double().softmax(dim=-1).cpu()
        entailed, contradicted = p[:, self._entails], p[:, self._contradicts]
        if p.shape[1] == 2:
            contradicted = contradicted / 2
        classes = torch.stack([entailed, 1 - entailed - contradicted, contradicted], dim=-1)
        return classes.clamp(min=1e-6).log().float()


def _agree(found: Inference, exact: Inference) -> bool:
    """Return whether the probabilities and the states are close. NaN is close to nothing."""
    shift = (found.log_p.exp() - exact.log_p.exp()).abs().max()
    drift = (found.words - exact.words).norm() / exact.words.norm()
    return bool(shift <= _MOST_SHIFT and drift <= _MOST_DRIFT)


def _states(hidden: Sequence[Tensor]) -> Tensor:
    return torch.cat([hidden[2 * len(hidden) // 3], hidden[-1]], dim=-1).float().cpu()
