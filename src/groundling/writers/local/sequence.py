"""Sequences, and the one loop that decodes them.

The loop runs no model. It yields what it needs read, so its caller can batch that with other work.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from torch import Tensor

from groundling.engines.base import Engine, KVCache, Query
from groundling.engines.readings import Layer, Spread, Step, TopLogprobs, overflow, spreads

S = TypeVar("S", bound="TokenSequence")
T = TypeVar("T")


class ForwardRequest:
    """The state and logits at the last of these tokens, once it is `done`."""

    state: Tensor  # [layers, width], on the CPU
    logits: Tensor  # [vocabulary]

    def __init__(self, ids: list[int], cache: KVCache | None = None) -> None:
        self.ids, self.cache, self.done = ids, cache, False


class NextToken(NamedTuple):
    token: int
    alternatives: TopLogprobs = ()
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
            ForwardRequest(prompt + self.written, caches[min(row, len(caches) - 1)])
            for row, prompt in enumerate(prompts)
        ]

    @abstractmethod
    def choose(self, spread: Spread) -> NextToken | None:
        """It is called at the start and after each step, with its reads done. None ends it."""

    def _advance(self, found: Sequence[Spread]) -> None:
        if self._unread:
            self.steps.append(replace(self._unread, after=self.reads[0].state))
        if not (chosen := self.choose(found[0])):
            self.finished = True
            return
        (token, alternatives, steered, top), entropy = chosen, found[0].entropy
        surprisals = (s.surprisal(token, r.logits) for s, r in zip(found, self.reads, strict=True))
        surprisal, without, state = (
            next(surprisals),
            next(surprisals, math.nan),
            self.reads[0].state,
        )
        text, place = self._pieces.push(token), len(self.steps)
        self._unread = Step(
            place, text, surprisal, entropy, token, state, None, without, alternatives, steered, top
        )
        self.written.append(token)
        self.reads = [ForwardRequest([*read.ids, token], read.cache) for read in self.reads]


def decode(
    sequences: Sequence[S], pauses: Callable[[S], object] = lambda _: False
) -> Iterator[list[ForwardRequest]]:
    """Advance the sequences together, a token at a time, until each has finished or `pauses`."""
    while going := [each for each in sequences if not (each.finished or pauses(each))]:
        yield (reads := [read for each in going for read in each.reads])
        found = spreads([read.logits for read in reads])
        # A sum is finite only if all its terms are.
        sums = (
            s.log_total + float(r.state.numpy().sum()) for s, r in zip(found, reads, strict=True)
        )
        if not math.isfinite(sum(sums)):
            raise overflow()
        row = 0
        for each in going:
            each._advance(found[row : (row := row + len(each.prompts))])


def fill(
    model: Engine,
    layers: Sequence[Layer],
    reads: Sequence[ForwardRequest],
    ends: Sequence[int] = (),
) -> None:
    """One call of the engine. With `ends`, each is read only so far for now."""
    ends = ends or [len(read.ids) for read in reads]
    queries = [Query(read.ids[:end], 1, read.cache) for read, end in zip(reads, ends, strict=True)]
    states, logits, caches = model.forward(queries, layers)
    for row, (read, end) in enumerate(zip(reads, ends, strict=True)):
        read.state, read.logits, read.cache = states[row], logits[row], caches[row]
        read.done = end == len(read.ids)


def run(
    model: Engine, layers: Sequence[Layer], work: Iterable[list[ForwardRequest] | T]
) -> Iterator[T]:
    """Do the reads that the work asks for at once, and pass on whatever else it yields."""
    for item in work:
        if isinstance(item, list):
            fill(model, layers, item)
        else:
            yield item
