"""Decode many prompts together, reading what they have in common only once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from groundling.engines.hf.engine import LanguageModel, TransformersModel
from groundling.engines.hf.layouts import Layout, Tree, layouts
from groundling.engines.readings import Layer, Reading, doubt, require_finite
from groundling.engines.replay import Pair


@dataclass
class Branch:
    """A prompt's continuation so far."""

    index: int
    readings: list[Reading] = field(default_factory=list)
    likeliest: list[int] = field(default_factory=list)  # the next token's top four
    ended: bool = False  # the model wrote an end token
    random: Random | None = None  # it samples at temperature 1; without this, it is greedy
    script: Sequence[int] = ()  # tokens that it reads in place of its own, and then it ends


def decode_branches(
    model: LanguageModel,
    prompts: Sequence[list[int]],
    layers: Sequence[Layer],
    max_tokens: int,
    is_done: Callable[[Branch], bool],
    seeds: Sequence[str] = (),
    scripts: Sequence[Sequence[int]] = (),
) -> list[Branch]:
    """Continue each prompt greedily, or by sampling where each is given a seed.

    `is_done` sees a branch at the start and after each token.
    """
    branches = [Branch(i, random=Random(seeds[i]) if seeds else None) for i in range(len(prompts))]
    for branch, script in zip(branches, scripts, strict=False):
        branch.script = script
    if not prompts:
        return branches
    for rows, layout in layouts(model, prompts, layers, max_tokens):
        _decode(model, layout, prompts[rows], branches[rows], max_tokens, is_done)
    return branches


def next_logits(model: LanguageModel, prompts: Sequence[list[int]]) -> Tensor:
    """What follows each prompt: [prompts, vocabulary]"""
    parts = layouts(model, prompts, [], 0)
    logits = torch.cat([layout.start(prompts[rows])[1] for rows, layout in parts])
    require_finite(logits.amax(dim=-1))
    return logits.float().cpu()


def packed_surprises(model: LanguageModel, pairs: Sequence[Pair]) -> list[Tensor]:
    """-log p of each token of each answer, for a model that `can_pack`."""
    assert isinstance(model, TransformersModel)
    counts = [len(answer) for _, answer in pairs]
    logits = Tree(model, []).start([prompt + answer[:-1] for prompt, answer in pairs], counts)[1]
    tokens = torch.tensor([token for _, answer in pairs for token in answer], device=logits.device)
    return list(cross_entropy(logits.float(), tokens, reduction="none").cpu().split(counts))


def _decode(
    model: LanguageModel,
    layout: Layout,
    prompts: Sequence[list[int]],
    active: list[Branch],
    max_tokens: int,
    is_done: Callable[[Branch], bool],
) -> None:
    ends = model.end_tokens
    states, logits = layout.start(prompts)
    while True:
        require_finite(states, logits.amax(dim=-1))
        tokens = _choose(logits, active)
        for row, branch in enumerate(active):
            if len(branch.readings) < len(branch.script):
                tokens[row] = branch.script[len(branch.readings)]
        doubts, likeliest = doubt(logits, tokens).tolist(), logits.topk(4).indices.tolist()
        going = []
        for row, (branch, token) in enumerate(zip(active, tokens.tolist(), strict=True)):
            branch.likeliest = likeliest[row]
            branch.ended = token in ends or 0 < len(branch.script) == len(branch.readings)
            if not (is_done(branch) or branch.ended or len(branch.readings) == max_tokens):
                going.append(row)
        if not going:
            return
        before, chosen = states, tokens[going].cpu()
        states, logits = layout.step(going, chosen)
        active = [active[row] for row in going]
        for branch, row, token, after in zip(active, going, chosen.tolist(), states, strict=True):
            branch.readings.append(Reading(token, before[row], after, *doubts[row]))


def _choose(logits: Tensor, branches: list[Branch]) -> Tensor:
    """Each branch draws its own numbers, so its text doesn't depend on what it is batched with."""
    draws = [[branch.random.random()] for branch in branches if branch.random]
    if not draws:
        return logits.argmax(dim=-1)
    totals = logits.float().softmax(dim=-1).cumsum(dim=-1)
    return torch.searchsorted(totals, totals[:, -1:] * torch.tensor(draws).to(totals))[:, 0]
