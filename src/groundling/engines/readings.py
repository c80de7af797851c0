"""What a model gives away about each token. Nothing here depends on the engine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from groundling.errors import GroundlingError

# A block's output, counted from 1, or the mean of all of them. The last block is read after the
# model's final norm.
Layer = int | Literal["mean"]


@dataclass(frozen=True, slots=True)
class Reading:
    """One token. The state before it predicted it; the state after it has read it."""

    token: int
    before: Tensor  # [layers, width], float32, on the CPU
    after: Tensor
    surprise: float  # -log p of the token, from the raw logits
    entropy: float  # of the distribution that it came from, in nats
    without: float = math.nan  # its surprise when the context is left out, if that was measured


@dataclass(frozen=True)
class Readings:
    """Consecutive tokens, with one more state than tokens: the first is the prompt's last."""

    tokens: list[int]
    states: Tensor  # [tokens + 1, layers, width]
    doubt: Tensor  # [tokens, 2]: surprise and entropy

    @classmethod
    def join(cls, readings: Sequence[Reading]) -> Self:
        return cls(
            [reading.token for reading in readings],
            torch.stack([readings[0].before, *(reading.after for reading in readings)]),
            torch.tensor([[reading.surprise, reading.entropy] for reading in readings]),
        )

    def contrasted(self, without: Sequence[float]) -> list[Reading]:
        return [replace(each, without=w) for each, w in zip(self, without, strict=True)]

    def first(self, count: int | None) -> "Readings":
        """The first `count` tokens; all of them for None."""
        return self.part(slice(0, count))

    def part(self, chosen: slice) -> "Readings":
        tokens, start = self.tokens[chosen], chosen.start
        return Readings(tokens, self.states[start : start + len(tokens) + 1], self.doubt[chosen])

    def __iter__(self) -> Iterator[Reading]:
        for index, (surprise, entropy) in enumerate(self.doubt.tolist()):
            before, after = self.states[index], self.states[index + 1]
            yield Reading(self.tokens[index], before, after, surprise, entropy)


def doubt(logits: Tensor, tokens: Tensor) -> Tensor:
    """logits [rows, vocabulary], tokens [rows] -> surprise and entropy, [rows, 2]"""
    # These kernels keep one row on one thread. Waking the others would cost more than the work.
    logits = logits.float()
    p, log_p = logits.softmax(dim=-1), logits.log_softmax(dim=-1)

    def measure() -> Tensor:
        own = log_p.gather(-1, tokens.to(logits.device)[:, None])
        return -torch.cat([own, torch.bmm(p[:, None], log_p[:, :, None])[:, 0]], dim=-1)

    if logits.is_cpu and math.isfinite((found := measure()).sum()):
        return found
    log_p.clamp_(min=-1e4)  # some models rule tokens out with -inf, and 0 * -inf is NaN
    return measure()


def overflow() -> GroundlingError:
    return GroundlingError(
        "The model's states overflowed, so there is no score. "
        "Load it in bfloat16 or float32 (--dtype)."
    )


def require_finite(*values: Tensor) -> None:
    if not all(value.isfinite().all() for value in values):
        raise overflow()
