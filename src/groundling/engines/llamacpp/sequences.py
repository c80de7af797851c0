"""Track the sequences in llama.cpp's cache, so that no token is read twice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import torch

from groundling.engines.base import KVCache, Output, Query
from groundling.engines.llamacpp.context import BATCH, CacheFull, LlamaContext, Node
from groundling.engines.llamacpp.weights import Weights
from groundling.engines.readings import Layer

CELLS = 2048  # to begin with; a model's whole window could take more memory than its weights


@dataclass(eq=False)
class Slot(KVCache):
    """A sequence in the cache. It only grows, so all who share it still find their tokens."""

    number: int
    bytes_per_token: int

    @property
    def memory(self) -> Mapping[object, int]:
        return {self: len(self.ids) * self.bytes_per_token}


class Sequences:
    """The cache's sequences. Without `shares`, as for recurrent models, none can be forked."""

    def __init__(self, weights: Weights, rows: int, shares: bool) -> None:
        self._weights, self._shares, self._cells = weights, shares, CELLS
        self._numbers = 2 * rows  # each query may copy from one, and need another
        self._slots = WeakValueDictionary[int, Slot]()  # the least recently used first
        self._filled: set[int] = set()

    def read(self, queries: Sequence[Query], layers: Sequence[Layer]) -> Output:
        """Run at most `rows` queries. If the cache fills, start again with one twice the size."""
        while True:
            try:
                if max(len(query.ids) for query in queries) > self._cells:
                    raise CacheFull
                return self._read(queries, layers)
            except CacheFull:
                self._cells *= 2
                self._reset()
            except BaseException:
                self._reset()  # it is unknown how far the pass got
                raise

    @cached_property
    def _context(self) -> LlamaContext:
        return LlamaContext(self._weights, self._cells, self._numbers)

    def _reset(self) -> None:
        vars(self).pop("_context", None)
        self._slots.clear()
        self._filled.clear()

    def _read(self, queries: Sequence[Query], layers: Sequence[Layer]) -> Output:
        for number in self._filled.difference(self._slots):
            self._free(number)
        sources = [self._touch(query.cache) for query in queries]
        slots: list[Slot] = []
        nodes: dict[tuple[object, int], Node] = {}  # by what comes before it, and its token
        wanted: list[Node] = []
        for query, source in zip(queries, sources, strict=True):
            slot, known = self._place(query, source, slots)
            slots.append(slot)
            parent: object = (source if known else None, known) if self._shares else slot
            for position, token in enumerate(query.ids[known:], known):
                node = nodes.setdefault((parent, token), Node(token, position))
                node.sequences.append(slot.number)
                parent = id(node)
                if position >= len(query.ids) - query.last:
                    node.wanted = True
                    wanted.append(node)
        states, logits = self._decode(list(nodes.values()), wanted, layers)
        for slot, query in zip(slots, queries, strict=True):
            slot.ids = query.ids
        return Output(states, logits, [*slots])

    def _decode(
        self, nodes: list[Node], wanted: list[Node], layers: Sequence[Layer]
    ) -> list[torch.Tensor]:
        chunks = [nodes[start : start + BATCH] for start in range(0, len(nodes), BATCH)]
        found = [self._context.decode(chunk, layers) for chunk in chunks]
        both = found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        rows = {id(node): row for row, node in enumerate(node for node in nodes if node.wanted)}
        order = [rows[id(node)] for node in wanted]
        in_order = order == list(range(len(rows)))
        return [torch.from_numpy(each if in_order else each[order]) for each in both]

    def _touch(self, slot: object) -> Slot | None:
        """Mark a slot as recently used and return it, or None if it has been evicted."""
        if not isinstance(slot, Slot) or self._slots.get(slot.number) is not slot:
            return None
        self._slots[slot.number] = self._slots.pop(slot.number)
        return slot

    def _place(self, query: Query, source: Slot | None, taken: list[Slot]) -> tuple[Slot, int]:
        """Return a slot for the query, and how many of the query's tokens it holds already."""
        known = query.cached if source else 0
        if source and known == len(source.ids) and source not in taken:
            return source, known
        if len(self._filled) == self._numbers:
            self._free(next(iter(self._filled.difference(self._slots) or self._slots)))
        number = next(n for n in range(self._numbers) if n not in self._filled)
        slot = Slot([], number, self._context.bytes_per_token)
        self._slots[slot.number] = slot
        self._filled.add(slot.number)
        if not (source and known and self._shares):
            return slot, 0
        self._context.copy(source.number, slot.number, known)
        return slot, known

    def _free(self, number: int) -> None:
        self._context.forget(number)
        self._slots.pop(number, None)
        self._filled.remove(number)
