"""Sequences, and the one loop that decodes them.

The loop runs no model. It yields what it needs read, so its caller can batch that with other work.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from groundling.engines.base import Engine, KVCache, Query
from groundling.engines.readings import Layer, Step, TopLogprobs, doubt, overflow

S = TypeVar("S", bound="TokenSequence")
T = TypeVar("T")


class Read:
    """The state and logits at the last of these tokens, once it is `done`."""

    state: Tensor  # [layers, width], on the CPU
    logits: Tensor  # [vocabulary]

    def __init__(self, ids: list[int], cache: KVCache | None = None) -> None:
        self.ids, self.cache, self.done = ids, cache, False


class NextToken(NamedTuple):
    token: int
    alternatives: Sequence[tuple[int, float]] = ()
    steered: bool = False
    top_logprobs: TopLogprobs = ()


class TokenSequence(ABC):
    """A prompt, and the steps written after it. Any second prompt is that without its context.

    A token becomes a step once the model has read it, so even the last has its state.
    """

    def __init__(
        self,
        model: Engine,
        prompts: Sequence[list[int]],
        caches: Sequence[KVCache | None] = (None,),
        kept: Sequence[Step] = (),
    ) -> None:
        self.model, self.prompts, self.steps, self.finished = model, prompts, list(kept), False
        self.written = [step.token for step in kept]
        self._pieces = model.tokenizer.detokenizer(prompts[0])
        for token in self.written:
            self._pieces.push(token)
        self._unread: Step | None = None
        self.reads = [
            Read(prompt + self.written, caches[min(row, len(caches) - 1)])
            for row, prompt in enumerate(prompts)
        ]

    @abstractmethod
    def choose(self, likeliest: int) -> NextToken | None:
        """It is called at the start and after each step, with its reads done. None ends it."""

    def _settle(self, likeliest: int) -> NextToken | None:
        if self._unread:
            self.steps.append(replace(self._unread, after=self.reads[0].state))
        if not (chosen := self.choose(likeliest)):
            self.finished = True
        return chosen

    def _append(self, chosen: NextToken, doubts: list[list[float]]) -> None:
        (token, alternatives, steered, top), (surprisal, entropy) = chosen, doubts[0]
        without, state = doubts[1][0] if len(doubts) > 1 else math.nan, self.reads[0].state
        text, place = self._pieces.push(token), len(self.steps)
        self._unread = Step(
            place, text, surprisal, entropy, token, state, None, without, alternatives, steered, top
        )
        self.written.append(token)
        self.reads = [Read([*read.ids, token], read.cache) for read in self.reads]


def decode(
    sequences: Sequence[S], pauses: Callable[[S], object] = lambda _: False
) -> Iterator[list[Read]]:
    """Advance the sequences together, a token at a time, until each has finished or `pauses`."""
    while going := [each for each in sequences if not (each.finished or pauses(each))]:
        yield (reads := [read for each in going for read in each.reads])
        logits = torch.stack([read.logits for read in reads])
        peaks, likeliest = logits.max(dim=-1)
        # A sum is finite only if all its terms are, and the highest logit is NaN if any is.
        if not math.isfinite(float(peaks.sum()) + float(sum(read.state.sum() for read in reads))):
            raise overflow()
        tokens, row, chosen = likeliest.tolist(), 0, []
        for each in going:
            rows = slice(row, row := row + len(each.prompts))
            if choice := each._settle(tokens[rows.start]):
                tokens[rows] = [choice.token] * len(each.prompts)
                chosen.append((each, choice, rows))
        doubts = doubt(logits, torch.tensor(tokens)).tolist()
        for each, choice, rows in chosen:
            each._append(choice, doubts[rows])


def fill(
    model: Engine, layers: Sequence[Layer], reads: Sequence[Read], ends: Sequence[int] = ()
) -> None:
    """One call of the engine. With `ends`, each is read only so far for now."""
    ends = ends or [len(read.ids) for read in reads]
    queries = [Query(read.ids[:end], 1, read.cache) for read, end in zip(reads, ends, strict=True)]
    states, all_logits, caches = model.forward(queries, layers)
    for read, end, state, logits, cache in zip(
        reads, ends, states, all_logits, caches, strict=True
    ):
        read.state, read.logits, read.cache = state, logits, cache
        read.done = end == len(read.ids)


def run(model: Engine, layers: Sequence[Layer], work: Iterable[list[Read] | T]) -> Iterator[T]:
    """Do the reads that the work asks for at once, and pass on whatever else it yields."""
    for item in work:
        if isinstance(item, list):
            fill(model, layers, item)
        else:
            yield item
