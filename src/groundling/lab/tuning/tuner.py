"""Tune a low-rank adapter on the verifier's upper blocks, and the heads on their states."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.functional import linear

from groundling.answer import VERDICTS
from groundling.engines.int8.matrix import Int8Linear
from groundling.lab.tuning.frozen import Frozen
from groundling.support.adapter import FACTORS, HEADS
from groundling.support.models.deberta import Linear, plain_linear
from groundling.support.models.loading import untuned_reader
from groundling.support.models.reader import Layout, Reading

RANK, BATCH = 8, 8
_RATE, _HEADS_RATE, _WARM_STEPS, _SLOWING_STEPS = 8e-4, 3e-4, 25, 400
_BLAME_LOSS, _RANK_LOSS, _PASSAGE_LOSS = 1.0, 0.3, 0.3
_HARD_LOSS, _LEAST_CHANCE = 0.5, 0.2  # of the verdict, and of a backward pass
_AVERAGED = 0.12  # the weights that are shipped are a moving mean over this share of the steps


class _Int8Product(torch.autograd.Function):
    """A frozen layer that multiplies in int8, both forward and backward."""

    @staticmethod
    def forward(context: Any, states: Tensor, forward: Linear, backward: Linear) -> Tensor:
        context.transposed = backward
        return forward(states).contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transposed(gradient), None, None


class Tuner:
    """The rate never falls to zero, so that training can be stopped or continued at any step."""

    def __init__(self, layout: Layout, device: torch.device, pace: float = 1.0) -> None:
        torch.manual_seed(0)
        self._layout, self._is_cpu, self._pace = layout, device.type == "cpu", pace
        self.weights: dict[str, Tensor] = {}
        self.reader = untuned_reader(layout, device, self._linear)
        factors, heads = [*self.weights.values()], self.reader.heads
        self.weights |= {HEADS + name: each for name, each in heads.named_parameters()}
        self.mean = {name: each.detach().clone() for name, each in self.weights.items()}
        trained = [w for name, w in heads.named_parameters() if not name.startswith("selector")]
        groups: list[dict[str, Any]] = [{"params": factors}, {"params": trained}]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.0)
        self._trained, self.steps, self._resumed = [*factors, *trained], 0, 0
        # An example to a core is quicker than all cores on one example.
        self._pool = ThreadPoolExecutor(torch.get_num_threads(), "", torch.set_num_threads, (1,))

    def _linear(self, name: str, weight: Tensor, bias: Tensor) -> Linear:
        base = Int8Linear.of(weight, bias) if self._is_cpu else plain_linear(name, weight, bias)
        if int(name.partition(".")[0]) < self._layout.blind:
            return base
        transposed = Int8Linear.of(weight.T, None) if self._is_cpu else None
        down = nn.Parameter(
            weight.new_empty(RANK, weight.shape[1]).normal_() * weight.shape[1] ** -0.5
        )
        up = nn.Parameter(weight.new_zeros(len(weight), RANK))
        self.weights |= {f"{FACTORS}{name}.down": down, f"{FACTORS}{name}.up": up}

        def tuned(states: Tensor) -> Tensor:
            product = _Int8Product.apply(states, base, transposed) if transposed else base(states)
            return product.addmm(linear(states, down), up.T)

        return tuned

    @torch.no_grad()
    def resume(self, tensors: Mapping[str, Tensor], steps: int) -> None:
        self.steps = self._resumed = steps
        torch.manual_seed(steps)
        for name, weight in self.weights.items():
            self.mean[name].copy_(weight.copy_(tensors[name]))

    def step(self, batch: Sequence[Frozen]) -> list[Tensor]:
        """Learn from a batch, and return the logits of its verdicts from before."""
        self.steps += 1
        warmth = min(1.0, (self.steps - self._resumed) / _WARM_STEPS)
        pace = self._pace * warmth * (1 + self.steps / _SLOWING_STEPS) ** -0.5
        for group, rate in zip(self._optimiser.param_groups, (_RATE, _HEADS_RATE), strict=True):
            group["lr"] = rate * pace
        draws = torch.rand(len(batch)).tolist()
        verdicts, found = zip(*self._pool.map(self._gradients, batch, draws), strict=True)
        for weight, *parts in zip(self._trained, *filter(None, found), strict=True):
            weight.grad = sum(parts, torch.zeros_like(weight)) / BATCH
        nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
        self._optimiser.step()
        for name, weight in self.weights.items():
            self.mean[name].lerp_(weight.detach(), min(1.0, 1 / (_AVERAGED * self.steps)))
        return [*verdicts]

    def _gradients(self, frozen: Frozen, draw: float) -> tuple[Tensor, Sequence[Tensor]]:
        """An example that is judged well mostly skips the backward pass, and else counts more."""
        (reading,) = self.reader.read([frozen.prepared])
        allowed = [VERDICTS.index(each) for each in sorted(frozen.example.allowed)]
        loss = -reading.verdicts.log_softmax(dim=0)[allowed].logsumexp(dim=0)
        chance = min(1.0, max(_LEAST_CHANCE, loss.item() / _HARD_LOSS))
        if draw > chance:
            return reading.verdicts.detach(), ()
        loss = (loss + self._side_losses(frozen, reading)) / chance
        found = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        return reading.verdicts.detach(), found

    def _side_losses(self, frozen: Frozen, reading: Reading) -> Tensor:
        """Return the loss on the words to blame and on the deciding passages."""
        example, loss = frozen.example, reading.verdicts.new_zeros(())
        if example.blamed or not example.is_wrong:
            offsets = self.reader.tokens(example.claim.text)[1]
            blamed = [
                any(a < end and start < b for a, b in example.blamed) for start, end in offsets
            ]
            loss = loss + _BLAME_LOSS * log_loss(reading.blame, reading.blame.new_tensor(blamed))
            if any(blamed):
                loss = loss - _RANK_LOSS * reading.blame.log_softmax(dim=0)[blamed].mean()
        if deciding := example.deciding_places:
            targets = reading.passages.new_tensor([at in deciding for at in frozen.places])
            loss = loss + _PASSAGE_LOSS * log_loss(reading.passages, targets)
        return loss
