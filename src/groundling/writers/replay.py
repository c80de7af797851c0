"""Read answers that exist already."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from groundling.engines.base import Attend, Engine, KVCache, Query, common_prefix
from groundling.engines.prefixes import Prefixes
from groundling.engines.readings import (
    Layer,
    Readings,
    TopLogprobs,
    require_finite,
    spreads,
    uncertainty,
)

Pair = tuple[list[int], list[int]]  # a prompt's tokens and its answer's


def replay(
    model: Engine,
    pairs: Sequence[Pair],
    layers: Sequence[Layer],
    top: bool = False,
    prefixes: Prefixes | None = None,
) -> Iterator[tuple[int, Readings]]:
    """Yield each pair's index and the readings of its answer, in any order.

    With `top`, they hold the likeliest tokens too.
    """
    cache = prefixes.find(min(pairs)[0]) if prefixes and pairs else None
    parts: list[tuple[Tensor, Tensor]] = []  # of the answer in hand
    tops: list[TopLogprobs] = []
    for batch in _batches(pairs, model.budget):
        states, logits, (*_, cache) = model.forward(
            [query._replace(cache=cache) for _, query, _ in batch], layers
        )
        following = (token for *_, tokens in batch for token in tokens)
        found = spreads(rows := logits.unbind())
        each = zip(found, following, rows, strict=True)
        uncertainties = torch.tensor(
            [[s.surprisal(token, row), s.entropy] for s, token, row in each]
        )
        edges = pairwise(accumulate((query.last for _, query, _ in batch), initial=0))
        for (index, query, _), (start, end) in zip(batch, edges, strict=True):
            parts.append((states[start:end], uncertainties[start:end]))
            if top:
                tops += (s.top_logprobs(model.tokenizer.text_of) for s in found[start:end])
            prompt, answer = pairs[index]
            if len(query.ids) == len(prompt) + len(answer):
                whole, doubted = map(torch.cat, zip(*parts, strict=True))
                yield index, Readings(answer, whole, doubted[:-1], tops[:-1])
                parts, tops = [], []
    if prefixes:
        prefixes.keep(cache)


def surprisals(model: Engine, pairs: Sequence[Pair]) -> list[Tensor]:
    """-log p of each token of each answer."""
    found = dict(replay(model, pairs, []))
    return [found[index].uncertainty[:, 0] for index in range(len(pairs))]


def _batches(pairs: Sequence[Pair], budget: int) -> Iterator[list[tuple[int, Query, list[int]]]]:
    """A pair's index, a query, and the token that follows each wanted one.

    They are sorted, so that each shares the most with the one before. A long answer takes several.
    """
    batch: list[tuple[int, Query, list[int]]] = []
    tokens, before = 0, list[int]()
    for index in sorted(range(len(pairs)), key=pairs.__getitem__):
        prompt, answer = pairs[index]
        ids = prompt + answer
        for start in range(len(prompt) - 1, len(ids), budget):
            stop = min(start + budget, len(ids))
            new = stop - min(common_prefix(before, ids), start)
            if batch and tokens + new > budget:
                yield batch
                batch, tokens = [], 0
            batch.append((index, Query(ids[:stop], stop - start), [*ids, 0][start + 1 : stop + 1]))
            tokens, before = tokens + new, ids[:stop]
    if batch:
        yield batch


class Inspector:
    """Reads one answer at a time, with its logits and attention, which `replay` leaves out."""

    def __init__(self, model: Engine) -> None:
        self.model = model
        self._cache: KVCache | None = None

    def read(
        self, prompt: list[int], answer: list[int], layers: Sequence[Layer], show: Attend | None
    ) -> tuple[Readings, Tensor]:
        """The answer's readings, and the logits that predicted its tokens."""
        model, query = self.model, Query(prompt + answer, len(answer) + 1, self._cache)
        states, logits, (self._cache,) = (
            model.attend(query, layers, show) if show else model.forward([query], layers)
        )
        uncertainties = uncertainty(logits[:-1], torch.tensor(answer)).cpu()
        require_finite(states, uncertainties)
        return Readings(answer, states, uncertainties), logits[:-1]
