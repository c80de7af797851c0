"""The KV cache of a transformers model, which sequences may share, fork and cut back at any pass.

Keys and values lie in a store, and a sequence's cache names the columns that are its own. A store
only grows, so a cache stays valid whatever is read after it. A pass appends to its sequences' store
if that suits it, and else copies what it needs into a new one.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, DynamicLayer

from groundling.engines.base import KVCache

_IN_USE = 0.7  # below this share of a store, copying costs less than attending to the rest


class Store:
    """Each block's keys and values: [rows, heads, columns, size]. Even a sliding one keeps all."""

    def __init__(self, rows: int = 1, columns: int = 0) -> None:
        self.cache, self.rows, self.columns = DynamicCache(), rows, columns

    @property
    def can_grow(self) -> bool:
        """A pass that fails leaves more columns in some blocks than in others."""
        return self.cache.get_seq_length() == self.columns


@dataclass(eq=False)
class StoredTokens(KVCache):
    store: Store
    row: int
    places: Tensor  # [tokens], rising

    def first(self, count: int) -> "StoredTokens":
        return StoredTokens(self.ids[:count], self.store, self.row, self.places[:count])


@dataclass(eq=False)
class RunningState(KVCache):
    """A cache of the model's own kind, as Mamba's. It can go on once, by one token."""

    cache: Any = None


def in_use(caches: Sequence[StoredTokens]) -> dict[tuple[Store, int], Tensor]:
    """For each row that they lie in, which of its columns they name: [columns] bool"""
    places = defaultdict(list)
    for cache in caches:
        places[cache.store, cache.row].append(cache.places)
    return {
        (store, row): torch.zeros(store.columns, dtype=torch.bool).index_fill_(0, torch.cat(at), 1)
        for (store, row), at in places.items()
    }


def packed(caches: Sequence[StoredTokens]) -> tuple[Store, list[Tensor]]:
    """A store of one row, in which shared tokens stay shared, and each cache's places there."""
    if not (used := in_use(caches)):
        return Store(), []
    (store, _), wanted = next(iter(used.items()))
    if len(used) == store.rows == 1 and store.can_grow and wanted.float().mean() >= _IN_USE:
        return store, [cache.places for cache in caches]
    moved, total = {}, 0
    for key, wanted in used.items():
        moved[key], total = total + wanted.cumsum(dim=0) - 1, total + int(wanted.sum())
    parts = [(*key, wanted.nonzero()[:, 0]) for key, wanted in used.items()]
    store = _copied(Store(1, total), parts, lambda rows: torch.cat(rows, dim=2))
    return store, [moved[cache.store, cache.row][cache.places] for cache in caches]


def padded(caches: Sequence[StoredTokens]) -> Store:
    """A store with a row for each, padded on the left."""
    store, width = caches[0].store, max(len(cache.ids) for cache in caches)
    if (store.rows, store.columns, store.can_grow) == (len(caches), width, True) and all(
        (cache.store, cache.row, int(cache.places[0])) == (store, row, width - len(cache.ids))
        for row, cache in enumerate(caches)
    ):
        return store

    def stacked(rows: list[Tensor]) -> Tensor:
        return torch.cat([pad(row, (0, 0, width - row.shape[2], 0)) for row in rows])

    return _copied(Store(len(caches), width), [(c.store, c.row, c.places) for c in caches], stacked)


def _copied(
    target: Store, parts: list[tuple[Store, int, Tensor]], join: Callable[[list[Tensor]], Tensor]
) -> Store:
    def gathered(block: int, name: str) -> Tensor:
        rows = [(getattr(s.cache.layers[block], name)[row, None], at) for s, row, at in parts]
        return join([row.index_select(2, at.to(row.device)) for row, at in rows])

    for block in range(len(parts[0][0].cache.layers)):
        layer, keys, values = DynamicLayer(), gathered(block, "keys"), gathered(block, "values")
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
        target.cache.layers.append(layer)
    return target
