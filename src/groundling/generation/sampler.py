"""Choose a sequence's next token as `generate` would, or with OpenAI's further settings."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from groundling.engines.decoding import Sampling, choose, prepare, seeded
from groundling.engines.hf.engine import LanguageModel
from groundling.errors import InputError

_EXPLORING = 0.8  # the temperature at which a greedy writer draws alternatives
_PLAUSIBLE = 0.1  # of the likeliest token's probability


@dataclass(frozen=True)
class Penalties:
    """Taken off the logit of a token that the answer has: once, and for each time."""

    presence: float = 0.0
    frequency: float = 0.0
    bias: Mapping[int, float] = field(default_factory=dict)  # added, by token


class Chooser:
    """It has random numbers of its own, so its text doesn't depend on what it is batched with."""

    def __init__(
        self, model: LanguageModel, prompt: list[int], sampling: Sampling, penalties: Penalties
    ) -> None:
        ids = torch.tensor([prompt], device=model.device)
        self._processors, self._samples, _ = prepare(model, ids, torch.ones_like(ids), sampling)
        seed = 0 if sampling.seed is None and not self._samples else sampling.seed
        self._random, self._penalties = seeded(seed, ids.device), penalties

    def __call__(
        self, prompt: list[int], written: list[int], logits: Tensor, explore: bool = False
    ) -> int:
        """With `explore`, even a greedy writer samples, among the plausible tokens."""
        scores = self._penalised(written, logits)[None]
        if self._processors:
            scores = self._processors(
                torch.tensor([prompt + written], device=scores.device), scores
            )
        if explore and not self._samples:
            scores = scores / _EXPLORING
            scores = scores.masked_fill(_implausible(scores), -math.inf)
        return int(choose(scores, self._samples or explore, self._random))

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


def require_tokens(model: LanguageModel, penalties: Penalties) -> None:
    if unknown := [token for token in penalties.bias if not 0 <= token < model.vocabulary]:
        raise InputError(f"`logit_bias` names token {unknown[0]}, which this model doesn't have.")


def contrasted(logits: Tensor, without: Tensor, strength: float) -> Tensor:
    """Favour what the context made likelier (Shi et al., 2023), among the plausible tokens."""
    gain = (logits.log_softmax(dim=-1) - without.log_softmax(dim=-1)).nan_to_num(0, 0, 0)
    return (logits + strength * gain).masked_fill(_implausible(logits), -math.inf)


def _implausible(logits: Tensor) -> Tensor:
    return logits < logits.max() + math.log(_PLAUSIBLE)
