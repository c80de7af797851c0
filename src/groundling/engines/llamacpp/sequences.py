"""Which tokens llama.cpp's cache holds for whom, so that none is read twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import torch

from groundling.engines.engine import Ask, Found, common_prefix
from groundling.engines.llamacpp.context import BATCH, CacheFull, Context, Node
from groundling.engines.llamacpp.weights import Weights
from groundling.engines.readings import Layer

CELLS = 2048  # to begin with; a model's whole window could take more memory than its weights


@dataclass(eq=False)
class Hold:
    """A sequence in the cache. It only grows, so all who share it still find their tokens."""

    number: int
    ids: list[int] = field(default_factory=list)


class Sequences:
    """A recurrent state can't be cut back or shared, so without `shares` it can only go on."""

    def __init__(self, weights: Weights, rows: int, shares: bool) -> None:
        self._weights, self._shares, self._cells = weights, shares, CELLS
        self._numbers = 2 * rows  # each ask may copy from one, and need another
        self._holds = WeakValueDictionary[int, Hold]()  # the least recently used first
        self._filled: set[int] = set()

    def read(self, asks: Sequence[Ask], layers: Sequence[Layer]) -> Found:
        """At most `rows` asks. Where the cache is too small, one twice as large starts afresh."""
        while True:
            try:
                if max(len(ask.ids) for ask in asks) > self._cells:
                    raise CacheFull
                return self._read(asks, layers)
            except CacheFull:
                self._cells *= 2
                self._reset()
            except BaseException:
                self._reset()  # it is unknown how far the pass got
                raise

    @cached_property
    def _context(self) -> Context:
        return Context(self._weights, self._cells, self._numbers)

    def _reset(self) -> None:
        vars(self).pop("_context", None)
        self._holds.clear()
        self._filled.clear()

    def _read(self, asks: Sequence[Ask], layers: Sequence[Layer]) -> Found:
        for number in self._filled.difference(self._holds):
            self._free(number)
        sources = [self._touch(ask.after) for ask in asks]
        holds: list[Hold] = []
        nodes: dict[tuple[object, int], Node] = {}  # by what comes before it, and its token
        wanted: list[Node] = []
        for ask, source in zip(asks, sources, strict=True):
            hold, known = self._place(ask, source, holds)
            holds.append(hold)
            parent: object = (source if known else None, known) if self._shares else hold
            for position, token in enumerate(ask.ids[known:], known):
                node = nodes.setdefault((parent, token), Node(token, position))
                node.sequences.append(hold.number)
                parent = id(node)
                if position >= len(ask.ids) - ask.last:
                    node.wanted = True
                    wanted.append(node)
        states, logits = self._decode(list(nodes.values()), wanted, layers)
        for hold, ask in zip(holds, asks, strict=True):
            hold.ids = ask.ids
        return Found(states, logits, [*holds])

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

    def _touch(self, hold: object) -> Hold | None:
        """The hold, if the cache still has its tokens."""
        if not isinstance(hold, Hold) or self._holds.get(hold.number) is not hold:
            return None
        self._holds[hold.number] = self._holds.pop(hold.number)
        return hold

    def _place(self, ask: Ask, source: Hold | None, taken: list[Hold]) -> tuple[Hold, int]:
        """The sequence for an ask, and how many of its tokens that has."""
        known = min(common_prefix(source.ids, ask.ids), len(ask.ids) - ask.last) if source else 0
        if source and known == len(source.ids) and source not in taken:
            return source, known
        if len(self._filled) == self._numbers:
            self._free(next(iter(self._filled.difference(self._holds) or self._holds)))
        hold = Hold(next(n for n in range(self._numbers) if n not in self._filled))
        self._holds[hold.number] = hold
        self._filled.add(hold.number)
        if not (source and known and self._shares):
            return hold, 0
        self._context.copy(source.number, hold.number, known)
        return hold, known

    def _free(self, number: int) -> None:
        self._context.forget(number)
        self._holds.pop(number, None)
        self._filled.remove(number)
