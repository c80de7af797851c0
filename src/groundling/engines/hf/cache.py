"""The KV cache of a transformers model, which sequences may share, fork and cut back at any pass.

Keys and values lie in a store, and a sequence's cache names the columns that are its own. A store
only grows, so a cache stays valid whatever is read after it. A pass appends to its sequences' store
if that suits it, and else copies what it needs into a new one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from groundling.engines.base import KVCache

_MIN_IN_USE = 0.7  # below this share of a store, copying costs less than attending to the rest
_KEYS_AND_VALUES = "keys", "values"
_SPARE = 0.25  # of a block's columns, kept free for the next passes


class _GrowingLayer(DynamicLayer):
    """A cache layer that appends in place, since copying it would cost as much as a step."""

    _room: Sequence[Tensor] = ()

    def reserve(self, like: Sequence[Tensor], rows: int, columns: int) -> None:
        """Allocate `columns` and some to spare, for keys and values shaped as in `like`."""
        size = columns + int(_SPARE * columns) + 4
        self._room = [each.new_empty(rows, each.shape[1], size, each.shape[3]) for each in like]
        self.lazy_initialization(*like)
        self.keys, self.values = (each[:, :, :columns] for each in self._room)

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        start, keys, values = self.get_seq_length(), key_states, value_states
        end, earlier = start + keys.shape[2], self._room
        if not earlier or end > earlier[0].shape[2]:
            self.reserve((keys, values), len(keys), end)
            for room, old in zip(self._room, earlier, strict=False):
                room[:, :, :start] = old[:, :, :start]
        for room, new in zip(self._room, (keys, values), strict=True):
            room[:, :, start:end] = new
        self.keys, self.values = (each[:, :, :end] for each in self._room)
        return self.keys, self.values


class Store:
    """Each block's keys and values, [rows, heads, columns, size], with no sliding window."""

    def __init__(self, rows: int = 1, columns: int = 0) -> None:
        self.cache, self.rows, self.columns = DynamicCache(), rows, columns
        self.cache.layer_class_to_replicate = _GrowingLayer
        self.is_frozen = False  # several threads may read it

    @property
    def can_grow(self) -> bool:
        """Whether a pass may append: it isn't frozen, nor left uneven by a failed pass."""
        return not self.is_frozen and self.cache.get_seq_length() == self.columns


@dataclass(eq=False)
class StoredTokens(KVCache):
    store: Store
    row: int
    places: Tensor  # [tokens], rising

    def first(self, count: int) -> "StoredTokens":
        return StoredTokens(self.ids[:count], self.store, self.row, self.places[:count])

    def frozen(self) -> "StoredTokens":
        """Return a read-only copy in a store of its own."""
        part = _Part(self.store, self.row, self.places, 0, 0)
        store = _copied(Store(1, len(self.ids)), [part])
        store.is_frozen = True
        return StoredTokens(self.ids, store, 0, torch.arange(len(self.ids)))

    @property
    def memory(self) -> Mapping[object, int]:
        halves = (
            getattr(layer, name) for layer in self.store.cache.layers for name in _KEYS_AND_VALUES
        )
        return {self.store: sum(each.untyped_storage().nbytes() for each in halves)}


@dataclass(eq=False)
class RecurrentState(KVCache):
    """A recurrent model's own cache, such as Mamba's. It can be extended once, by one token."""

    cache: Any = None


def in_use(caches: Sequence[StoredTokens]) -> dict[tuple[Store, int], Tensor]:
    """Map each (store, row) to a mask of the columns that these caches use, [columns]."""
    places = defaultdict(list)
    for cache in caches:
        places[cache.store, cache.row].append(cache.places)
    return {
        (store, row): torch.zeros(store.columns, dtype=torch.bool).index_fill_(0, torch.cat(at), 1)
        for (store, row), at in places.items()
    }


def packed(caches: Sequence[StoredTokens]) -> tuple[Store, list[Tensor]]:
    """Gather caches into one row, keeping shared tokens shared. Return it and their columns."""
    if not (used := in_use(caches)):
        return Store(), []
    (store, _), wanted = next(iter(used.items()))
    if len(used) == store.rows == 1 and store.can_grow and wanted.float().mean() >= _MIN_IN_USE:
        return store, [cache.places for cache in caches]
    moved, parts, total = {}, [], 0
    for key, wanted in used.items():
        parts.append(_Part(*key, wanted.nonzero()[:, 0], 0, total))
        moved[key], total = total + wanted.cumsum(dim=0) - 1, total + int(wanted.sum())
    store = _copied(Store(1, total), parts)
    return store, [moved[cache.store, cache.row][cache.places] for cache in caches]


def padded(caches: Sequence[StoredTokens]) -> Store:
    """Gather caches into a store with a row for each, padded on the left."""
    store, width = caches[0].store, max(len(cache.ids) for cache in caches)
    if (store.rows, store.columns, store.can_grow) == (len(caches), width, True) and all(
        (cache.store, cache.row, int(cache.places[0])) == (store, row, width - len(cache.ids))
        for row, cache in enumerate(caches)
    ):
        return store
    parts = [_Part(c.store, c.row, c.places, n, width - len(c.ids)) for n, c in enumerate(caches)]
    return _copied(Store(len(caches), width), parts)


class _Part(NamedTuple):
    """Some columns of a store's row, and the row and column to which they go."""

    store: Store
    row: int
    places: Tensor
    to_row: int
    to_column: int


def _copied(target: Store, parts: list[_Part]) -> Store:
    runs = [_as_slice(part.places) for part in parts]
    for block, first in enumerate(parts[0].store.cache.layers):
        target.cache.layers.append(layer := _GrowingLayer())
        layer.reserve(
            [getattr(first, name) for name in _KEYS_AND_VALUES], target.rows, target.columns
        )
        for name in _KEYS_AND_VALUES:
            into = getattr(layer, name)
            for (store, row, places, to_row, start), run in zip(parts, runs, strict=True):
                if start and target.rows > 1:
                    into[to_row, :, :start] = 0  # a mask doesn't hide NaN
                found = getattr(store.cache.layers[block], name)[row, :, run]
                into[to_row, :, start : start + len(places)] = found
    return target


def _as_slice(places: Tensor) -> slice | Tensor:
    first, last = int(places[0]), int(places[-1])
    return slice(first, last + 1) if last - first + 1 == len(places) else places
