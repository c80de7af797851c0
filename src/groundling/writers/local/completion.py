"""Continue many prompts at once, without scores: for `fit`, the quiz and the bench."""

from collections.abc import Callable, Iterator, Sequence
from random import Random

import torch
from torch import Tensor

from groundling.engines.base import Engine, Query, prefix_groups
from groundling.engines.readings import Layer, Spread, require_finite
from groundling.writers.local.sequence import NextToken, TokenSequence, decode, fill

GROUP = 2048  # tokens; attention over a packed group grows with its square


class Branch(TokenSequence):
    """One prompt's continuation. It is greedy, unless it has a seed or a script."""

    def __init__(
        self, model: Engine, index: int, prompt: list[int], is_done: Callable[["Branch"], bool]
    ) -> None:
        super().__init__(model, [prompt])
        self.index, self._is_done, self._ends = index, is_done, model.end_tokens
        self.ended = False  # the model wrote an end token, or the script is over
        self.random: Random | None = None  # it samples at temperature 1, with numbers of its own
        self.script: Sequence[int] = ()  # tokens that it reads in place of its own
        self.keeps_top = False  # its steps hold the likeliest tokens

    def choose(self, spread: Spread) -> NextToken | None:
        token, count = spread.tokens[0], len(self.steps)
        if count < len(self.script):
            token = self.script[count]
        elif self.random:
            totals = self.reads[0].logits.softmax(dim=-1).cumsum(dim=-1)
            token = int(torch.searchsorted(totals, totals[-1] * self.random.random()))
        self.ended = token in self._ends or 0 < len(self.script) == count
        if self._is_done(self) or self.ended:
            self.reads = []  # which frees its cache
            return None
        if not self.keeps_top:
            return NextToken(token)
        return NextToken(token, top_logprobs=spread.top_logprobs(self.model.tokenizer.text_of))


def continue_prompts(
    model: Engine,
    prompts: Sequence[list[int]],
    layers: Sequence[Layer],
    max_tokens: int,
    is_done: Callable[[Branch], bool],
    seeds: Sequence[str] = (),
    scripts: Sequence[Sequence[int]] = (),
    top: bool = False,
) -> list[Branch]:
    """`is_done` sees a branch at the start and after each token. An empty seed is none."""
    branches = [
        Branch(model, index, prompt, lambda b: is_done(b) or len(b.steps) == max_tokens)
        for index, prompt in enumerate(prompts)
    ]
    for branch in branches:
        branch.keeps_top = top
    for branch, seed in zip(branches, seeds, strict=False):
        branch.random = Random(seed) if seed else None
    for branch, script in zip(branches, scripts, strict=False):
        branch.script = script
    size = model.batch_size(max(map(len, prompts), default=0) + max_tokens)
    for start in range(0, len(branches), size):
        for reads in decode(branches[start : start + size]):
            fill(model, layers, reads)
    return branches


def complete(
    model: Engine,
    prompts: Sequence[list[int]],
    max_tokens: int,
    is_enough: Callable[[int, str], bool],
) -> list[str]:
    """Greedy text for each prompt. `is_enough` sees a prompt's index and its text so far."""
    texts = [""] * len(prompts)
    for group in prefix_groups(prompts, GROUP, max_tokens // 4):

        def is_done(branch: Branch, first: int = group.start) -> bool:
            index = first + branch.index
            texts[index] += branch.steps[-1].text if branch.steps else ""
            return is_enough(index, texts[index])

        continue_prompts(model, prompts[group], [], max_tokens, is_done)
    return texts


def next_token_log_probabilities(model: Engine, prompts: Sequence[list[int]]) -> Iterator[Tensor]:
    """For each prompt in turn: [vocabulary]"""
    for group in prefix_groups(prompts, GROUP):
        logits = model.forward(list(map(Query, prompts[group])), []).logits.cpu()
        require_finite(logits.amax(dim=-1))
        yield from logits.log_softmax(dim=-1)
