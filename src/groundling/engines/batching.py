"""Read many sequences at once, each of which may join, leave, fork or go back at any pass.

A sequence asks for a `Read` of all its tokens, and names an earlier `Past` to build on. What the
two have in common isn't read again. A past never changes, so forking and rolling back are free.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, DynamicLayer

from groundling.engines.engine import Ask, Engine, common_prefix
from groundling.engines.hf.engine import LanguageModel, TransformersModel
from groundling.engines.hf.hooks import forward_at
from groundling.engines.readings import Layer

Stored = list[tuple[Tensor, Tensor]]  # each block's keys and values: [rows, heads, tokens, size]

_MOST_PADDING = 4096  # tokens in a batch; beyond that, a second pass costs less than the copying


@dataclass(eq=False)
class Past:
    """Tokens that were read: a row of a batch's keys and values, which is padded on the left."""

    ids: list[int]
    stored: Stored = field(default_factory=list)
    row: int = 0
    cache: Any = None  # or an engine's hold on them, or a cache that can go on only once

    def first(self, tokens: int) -> Stored:
        start = self.stored[0][0].shape[2] - len(self.ids)
        part = slice(self.row, self.row + 1), slice(None), slice(start, start + tokens)
        return [(keys[part], values[part]) for keys, values in self.stored]


class Read:
    """A request for the states and logits at the last of these tokens."""

    state: Tensor  # [layers, width], on the CPU
    logits: Tensor  # [vocabulary]

    def __init__(self, ids: list[int], past: Past | None = None) -> None:
        self.ids, self.past = ids, past or Past([])
        goes_on = ids[:-1] == self.past.ids
        self.known = len(ids) - 1 if goes_on else common_prefix(ids[:-1], self.past.ids)
        self.turn = -1  # when it last had a chunk read

    @property
    def left(self) -> int:
        return len(self.ids) - self.known


class Reader:
    """`chunk` bounds the tokens of prompts in one step, and so how long the others wait."""

    def __init__(self, model: LanguageModel, layers: Sequence[Layer], chunk: int) -> None:
        self._model, self._layers, self._chunk = model, layers, chunk
        self._turns = count()

    def finish(self, reads: Sequence[Read]) -> None:
        while any(read.left for read in reads):
            self.step(reads)

    def step(self, reads: Sequence[Read]) -> None:
        """A token of each that lacks only one, and a chunk of the others, which take turns."""
        model = self._model
        if not (isinstance(model, Engine) or (model.only_attends and model.rescaled_at is None)):
            for read in reads:
                if read.left:
                    self._read_alone(model, read)
            return
        longer = sorted((read for read in reads if read.left > 1), key=lambda read: read.turn)
        for batch in _batches([read for read in reads if read.left == 1]):
            self._read(batch, 1)
        room = self._chunk
        for read in longer:
            if read.left <= room or read is longer[0]:
                tokens, read.turn = min(read.left, room), next(self._turns)
                self._read([read], tokens)
                room -= tokens

    def _read(self, reads: list[Read], tokens: int) -> None:
        if isinstance(self._model, Engine):
            asks = [Ask(read.ids[: read.known + tokens], 1, read.past.cache) for read in reads]
            found = self._model.read(asks, self._layers)
            for read, ask, state, row, held in zip(reads, asks, *found, strict=True):
                read.known, read.past = len(ask.ids), Past(ask.ids, cache=held)
                read.state, read.logits = state, row
            return
        known = torch.tensor([read.known for read in reads])[:, None]
        ids = torch.tensor([read.ids[read.known : read.known + tokens] for read in reads])
        wanted, width = torch.zeros_like(ids, dtype=torch.bool), int(known.max())
        wanted[:, -1] = True
        inputs = {"attention_mask": (torch.arange(width + tokens) >= width - known).long()}
        if self._model.takes_positions:
            inputs["position_ids"] = known + torch.arange(tokens)
        states, logits, cache = forward_at(
            self._model,
            self._layers,
            wanted,
            input_ids=ids,
            cache=_cache_of(_gathered(reads)),
            use_cache=True,
            **inputs,
        )
        stored = [(layer.keys, layer.values) for layer in cache.layers]
        for row, (read, state) in enumerate(zip(reads, states.cpu(), strict=True)):
            read.known += tokens
            read.past = Past(read.ids[: read.known], stored, row)
            read.state, read.logits = state, logits[row].float()

    def _read_alone(self, model: TransformersModel, read: Read) -> None:
        """With the model's own kind of cache, which is rebuilt unless the read just goes on."""
        past, cache = read.past, None
        if read.ids[:-1] == past.ids and len(past.ids) != model.rescaled_at:
            cache, past.cache = past.cache, None
        ids = torch.tensor([read.ids if cache is None else read.ids[-1:]])
        wanted = torch.arange(ids.shape[1])[None] == ids.shape[1] - 1
        states, logits, cache = forward_at(
            model, self._layers, wanted, input_ids=ids, cache=cache, use_cache=True
        )
        read.known, read.past = len(read.ids), Past(read.ids, cache=cache)
        read.state, read.logits = states[0].cpu(), logits[0].float()


def _batches(reads: list[Read]) -> Iterator[list[Read]]:
    """Of like lengths. A sequence of one token has no past to pad."""
    batch: list[Read] = []
    padding = 0
    for read in sorted(reads, key=lambda read: -read.known):
        padding += batch[0].known - read.known if batch else 0
        if batch and (padding > _MOST_PADDING or not read.known):
            yield batch
            batch, padding = [], 0
        batch.append(read)
    if batch:
        yield batch


def _gathered(reads: list[Read]) -> Stored:
    """The reads' pasts as one batch. If they were that batch a pass ago, nothing is copied."""
    stored, width = reads[0].past.stored, reads[0].known
    if not width:
        return []
    if (len(reads), width) == (stored[0][0].shape[0], stored[0][0].shape[2]) and all(
        read.past.stored is stored and (read.past.row, len(read.past.ids)) == (row, read.known)
        for row, read in enumerate(reads)
    ):
        return stored

    def joined(rows: Sequence[Tensor]) -> Tensor:
        return torch.cat([pad(row, (0, 0, width - row.shape[2], 0)) for row in rows])

    blocks = zip(*(read.past.first(read.known) for read in reads), strict=True)
    return [(joined([k for k, _ in rows]), joined([v for _, v in rows])) for rows in blocks]


def _cache_of(stored: Stored) -> DynamicCache:
    """It keeps every token even where attention slides, and it replaces tensors as it grows."""
    cache = DynamicCache()
    for keys, values in stored:
        layer = DynamicLayer()
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
        cache.layers.append(layer)
    return cache
