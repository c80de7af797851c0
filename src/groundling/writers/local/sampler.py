"""Choose a sequence's next token as `generate` would, or with OpenAI's further settings."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from groundling.engines.base import Engine
from groundling.errors import InputError

_EXPLORING = 0.8  # the temperature at which a greedy writer draws alternatives
_PLAUSIBLE = 0.1  # of the likeliest token's probability


@dataclass(frozen=True)
class Sampling:
    """How tokens are chosen. What is left as None comes from the model's generation config."""

    max_new_tokens: int
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        rules = {
            "max_new_tokens must be 1 or more": self.max_new_tokens >= 1,
            "temperature must be 0 or more": self.temperature is None or self.temperature >= 0,
            "top_k must be 0 (no limit) or more": self.top_k is None or self.top_k >= 0,
            "top_p must be above 0 and at most 1": self.top_p is None or 0 < self.top_p <= 1,
            "repetition_penalty must be above 0": (
                self.repetition_penalty is None or self.repetition_penalty > 0
            ),
            "seed must be from 0 to 2**63 - 1": self.seed is None or 0 <= self.seed < 2**63,
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"{rule}.")

    def options(self) -> dict[str, Any]:
        """Arguments for `generate`. Any sampling setting turns sampling on; temperature 0, off."""
        options: dict[str, Any] = {}
        if self.temperature == 0:
            options["do_sample"] = False
        else:
            for name, kind in ("temperature", float), ("top_k", int), ("top_p", float):
                if (value := getattr(self, name)) is not None:
                    options |= {name: kind(value), "do_sample": True}
        if self.repetition_penalty is not None:
            options["repetition_penalty"] = float(self.repetition_penalty)
        return options


@dataclass(frozen=True)
class Penalties:
    """Taken off the logit of a token that the answer has: once, and for each time."""

    presence: float = 0.0
    frequency: float = 0.0
    bias: Mapping[int, float] = field(default_factory=dict)  # added, by token


class Sampler:
    """It has random numbers of its own, so its text doesn't depend on what it is batched with."""

    def __init__(
        self, model: Engine, prompt: list[int], sampling: Sampling, penalties: Penalties
    ) -> None:
        room = min(sampling.max_new_tokens, (model.window or 2**62) - len(prompt))
        self._processors, self._samples = model.logits_processors(prompt, room, sampling.options())
        seed = 0 if sampling.seed is None and not self._samples else sampling.seed
        # The same draws as after `torch.manual_seed`, without its side effect.
        self._random = None if seed is None else torch.Generator(model.device).manual_seed(seed)
        self._penalties = penalties
        self.is_greedy = not (self._samples or self._processors) and penalties == Penalties()

    def __call__(
        self, prompt: list[int], written: list[int], logits: Tensor, explore: bool = False
    ) -> int:
        """With `explore`, even a greedy writer samples, among the plausible tokens."""
        scores = self._penalised(written, logits)[None]
        if self._processors:
            ids = torch.tensor([prompt + written], device=scores.device)
            scores = self._processors(ids, scores)
        if not (self._samples or explore):
            return int(scores.argmax())
        if not self._samples:
            scores = scores / _EXPLORING
            scores = scores.masked_fill(_implausible(scores), -math.inf)
        return int(torch.multinomial(scores.softmax(dim=-1), 1, generator=self._random))

    def _penalised(self, written: list[int], logits: Tensor) -> Tensor:
        penalties, scores = self._penalties, logits.clone()
        changes = dict(penalties.bias)
        if penalties.presence or penalties.frequency:
            for token, times in Counter(written).items():
                taken = penalties.presence + times * penalties.frequency
                changes[token] = changes.get(token, 0) - taken
        if changes:
            scores[list(changes)] += torch.tensor(list(changes.values())).to(scores)
        return scores


def contrasted(logits: Tensor, without: Tensor, strength: float) -> Tensor:
    """Favour what the context made likelier (Shi et al., 2023), among the plausible tokens."""
    gain = (logits.log_softmax(dim=-1) - without.log_softmax(dim=-1)).nan_to_num(0, 0, 0)
    return (logits + strength * gain).masked_fill(_implausible(logits), -math.inf)


def _implausible(logits: Tensor) -> Tensor:
    return logits < logits.max() + math.log(_PLAUSIBLE)
