"""A model's states and probabilities for each token, in types that every engine shares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from groundling.defaults import TOP
from groundling.errors import GroundlingError

# A block's output, counted from 1, or the mean of all of them. The last block is read after the
# model's final norm.
Layer = int | Literal["mean"]

_NEVER = -1e4  # stands for -inf, with which some models rule tokens out: 0 * -inf is NaN
TopLogprobs = Sequence[tuple[str, float]]  # the likeliest tokens' text and log p, in order


@dataclass(frozen=True, slots=True)
class Step:
    """One token of an answer: all that the scorer reads, whatever wrote it."""

    index: int  # its place in what was written; -1 for the rest of a step that was split
    text: str
    surprisal: float  # -log p of the token, from the raw logits
    entropy: float  # of the distribution that it came from, in nats
    token: int = -1  # where the vocabulary is known
    # If there are states: the one that predicted it, and the one that has read it.
    before: Tensor | None = None  # [layers, width], float32, on the CPU
    after: Tensor | None = None
    without: float = math.nan  # its surprisal when the context is left out, if that was measured
    alternatives: TopLogprobs = ()  # as many as the client asked for
    steered: bool = False  # a guard changed which token was the likeliest
    top_logprobs: TopLogprobs = ()  # if the probe reads them
    seen: bool = True  # False if nothing is known of it but its text

    def states(self) -> tuple[Tensor, Tensor]:
        if self.before is None or self.after is None:
            raise GroundlingError("This probe reads the model's states, and there are none.")
        return self.before, self.after


def unseen(text: str) -> Step:
    """A step of which nothing is known but its text."""
    return Step(0, text, 0.0, 0.0, seen=False)


@dataclass(frozen=True)
class Readings:
    """Consecutive steps as tensors, with one state more than tokens: the prompt's last."""

    tokens: list[int]
    states: Tensor  # [tokens + 1, layers, width]
    uncertainty: Tensor  # [tokens, 2]: surprisal and entropy
    top_logprobs: Sequence[TopLogprobs] = ()  # for each token, if they were asked for

    @classmethod
    def join(cls, steps: Sequence[Step]) -> Self:
        return cls(
            [step.token for step in steps],
            torch.stack([steps[0].states()[0], *(step.states()[1] for step in steps)]),
            torch.tensor([[step.surprisal, step.entropy] for step in steps]),
            [step.top_logprobs for step in steps] if steps[0].top_logprobs else (),
        )

    def steps(self, pieces: Sequence[str], without: Sequence[float] = ()) -> list[Step]:
        rows = zip(
            pieces, self.uncertainty.tolist(), self.tokens, pairwise(self.states), strict=True
        )
        steps = [
            Step(
                at, piece, surprisal, entropy, token, *states, without[at] if without else math.nan
            )
            for at, (piece, (surprisal, entropy), token, states) in enumerate(rows)
        ]
        if not self.top_logprobs:
            return steps
        return [replace(s, top_logprobs=t) for s, t in zip(steps, self.top_logprobs, strict=True)]

    def in_float32(self) -> "Readings":
        return replace(self, states=self.states.float())

    def first(self, count: int | None) -> "Readings":
        """Return the first `count` tokens' readings, or all for None."""
        return self.part(slice(0, count))

    def part(self, chosen: slice) -> "Readings":
        tokens, start = self.tokens[chosen], chosen.start
        states = self.states[start : start + len(tokens) + 1]
        return Readings(tokens, states, self.uncertainty[chosen], self.top_logprobs[chosen])


def uncertainty(logits: Tensor, tokens: Tensor) -> Tensor:
    """Return each token's surprisal and the entropy of its distribution.

    logits [rows, vocabulary], tokens [rows] -> [rows, 2]
    """
    # These kernels keep one row on one thread. Waking the others would cost more than the work.
    logits = logits.float()
    p, log_p = logits.softmax(dim=-1), logits.log_softmax(dim=-1)

    def measure() -> Tensor:
        own = log_p.gather(-1, tokens.to(logits.device)[:, None])
        return -torch.cat([own, torch.bmm(p[:, None], log_p[:, :, None])[:, 0]], dim=-1)

    if logits.is_cpu and math.isfinite((found := measure()).sum()):
        return found
    log_p.clamp_(min=_NEVER)
    return measure()


class Spread(NamedTuple):
    """A summary of one row of logits: its likeliest tokens, its normaliser and its entropy."""

    tokens: list[int]  # the `TOP` likeliest
    log_p: list[float]
    log_total: float  # a logit less this is a log p
    entropy: float

    def surprisal(self, token: int, logits: Tensor) -> float:
        if token in self.tokens:
            return min(-self.log_p[self.tokens.index(token)], -_NEVER)
        return min(self.log_total - float(logits[token]), -_NEVER)

    def top_logprobs(self, text_of: Callable[[int], str]) -> TopLogprobs:
        return list(zip(map(text_of, self.tokens), self.log_p, strict=True))


def spreads(rows: Sequence[Tensor]) -> list[Spread]:
    """Summarise rows of logits, each [vocabulary].

    On a GPU this takes one transfer. On a CPU it uses NumPy, which is 4 times as fast as torch.
    """
    if rows[0].is_cpu:
        return list(map(_spread, rows))
    logits = torch.stack(list(rows))
    (peaks, first), log_p = logits.max(dim=-1), logits.log_softmax(dim=-1)
    values, tokens = log_p.topk(TOP)
    # Of two that tie, `topk` may put either first, and greedy decoding takes the earlier.
    tokens = torch.where(tokens == first[:, None], tokens[:, :1], tokens)
    tokens[:, 0] = first
    entropy = -(log_p.clamp_(min=_NEVER).exp() * log_p).sum(dim=-1)
    table = torch.column_stack([tokens, values, peaks - values[:, 0], entropy]).tolist()
    return [Spread([*map(int, row[:TOP])], row[TOP:-2], *row[-2:]) for row in table]


def _spread(logits: Tensor) -> Spread:
    """Summarise one row on the CPU, summing the likeliest tokens in double precision."""
    if not math.isfinite(peak := (row := logits.numpy()).item(first := int(row.argmax()))):
        raise overflow()
    rest, tokens, top = row - peak, [first], [0.0]
    for _ in range(TOP - 1):
        rest[tokens[-1]] = _NEVER
        tokens.append(int(rest.argmax()))
        top.append(rest.item(tokens[-1]))
    rest[tokens[-1]] = _NEVER
    if rest.min() < _NEVER:
        rest.clip(_NEVER, 0, out=rest)
    shares = np.exp(rest)
    total = float(np.einsum("i->", shares)) + sum(map(math.exp, top))
    weighted = float(shares @ rest) + sum(each * math.exp(each) for each in top)
    log_sum = math.log(total)
    return Spread(
        tokens, [each - log_sum for each in top], peak + log_sum, log_sum - weighted / total
    )


def top_tokens(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the likeliest tokens. logits [rows, vocabulary] -> log p, tokens [rows, TOP]"""
    values, tokens = logits.float().log_softmax(dim=-1).topk(TOP)
    return values, tokens


def top_logprobs(
    log_p: Tensor, tokens: Tensor, decode: Callable[[list[int]], str]
) -> list[TopLogprobs]:
    return [
        [(decode([token]), value) for token, value in zip(*row, strict=True)]
        for row in zip(tokens.tolist(), log_p.tolist(), strict=True)
    ]


def overflow() -> GroundlingError:
    return GroundlingError(
        "The model's states overflowed, so there is no score. "
        "Load it in bfloat16 or float32 (--dtype)."
    )


def require_finite(*values: Tensor) -> None:
    if not all(value.isfinite().all() for value in values):
        raise overflow()
