"""Lay queries out for the decoder's passes. What they share is read once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from groundling.engines.base import KVCache, Output, Query, common_prefix
from groundling.engines.int8.decoder import Batch, Decoder
from groundling.engines.int8.kernels.attention import HEIGHTS
from groundling.engines.int8.kernels.program import address
from groundling.engines.int8.matrix import Array
from groundling.engines.int8.pages import Page, PagedTokens, Writes
from groundling.engines.interruption import checkpoint
from groundling.engines.readings import Layer


class _Segment(NamedTuple):
    """Consecutive tokens of one query."""

    first: int  # the first one's number in the pass
    start: int  # and its position
    tokens: list[int]
    pages: list[Page]
    is_wanted: bool


class PagedPasses:
    """Splits the queries of one `forward` into passes that fit the budget."""

    def __init__(self, decoder: Decoder, layers: Sequence[Layer], budget: int) -> None:
        self._decoder, self._layers, self._budget = decoder, tuple(layers), budget
        self._found: list[tuple[Array, Array]] = []
        self._segments: list[_Segment] = []
        self._size, self._writes = 0, Writes(decoder.page_size)

    def run(self, queries: Sequence[Query]) -> Output:
        """Run the queries in sorted order, in which each shares the most with the one before."""
        order = sorted(range(len(queries)), key=lambda number: queries[number].ids)
        caches: dict[int, PagedTokens] = {}
        rows, done, before = dict[int, range](), 0, PagedTokens([], [])
        for number in order:
            caches[number] = before = self._add(query := queries[number], before)
            rows[number] = range(done, done := done + query.last)
        self._flush()
        found = (
            self._found[0]
            if len(self._found) == 1
            else map(np.vstack, zip(*self._found, strict=True))
        )
        places = [row for number in range(len(queries)) for row in rows[number]]
        in_order = order == sorted(order)
        states, logits = (torch.from_numpy(each if in_order else each[places]) for each in found)
        return Output(states, logits, list[KVCache](caches[n] for n in range(len(queries))))

    def _add(self, query: Query, before: PagedTokens) -> PagedTokens:
        ids, first_wanted = query.ids, len(query.ids) - query.last
        start, pages = 0, list[Page]()
        for cache in query.cache, before:
            if isinstance(cache, PagedTokens) and start < first_wanted:
                shared = min(common_prefix(cache.ids, ids), first_wanted)
                start, pages = (shared, cache.pages) if shared > start else (start, pages)
        while start < len(ids):
            is_wanted = start >= first_wanted
            stop = min(len(ids) if is_wanted else first_wanted, start + self._budget - self._size)
            pages = self._writes.extend(pages, start, stop, self._size)
            self._segments.append(_Segment(self._size, start, ids[start:stop], pages, is_wanted))
            self._size, start = self._size + stop - start, stop
            if self._size == self._budget:
                self._flush()
        return PagedTokens(ids, pages)

    def _flush(self) -> None:
        if not self._size:
            return
        checkpoint()
        segments = sorted(self._segments, key=lambda each: not each.is_wanted)
        tables = np.array([page.address for each in segments for page in each.pages])
        self._found.append(self._decoder.run(self._batch(segments, address(tables)), self._layers))
        self._segments, self._size, self._writes = [], 0, Writes(self._decoder.page_size)

    def _batch(self, segments: list[_Segment], table: int) -> Batch:
        shape, tallest = self._decoder.shape, HEIGHTS[-1]
        group, rows, wanted, wanted_tiles = shape.heads // shape.key_heads, [0] * self._size, 0, 0
        tokens, positions, tiles = list[int](), list[int](), list[tuple[int, int, int, int]]()
        for first, start, own, pages, is_wanted in segments:
            row, end = len(tokens), len(tokens) + len(own)
            rows[first : first + len(own)] = range(row, end)
            tokens += own
            positions += range(start, start + len(own))
            pairs = range(row * group, end * group, tallest)
            tiles += ((at, min(tallest, pairs.stop - at), start - row, table) for at in pairs)
            table += 8 * len(pages)
            if is_wanted:
                wanted, wanted_tiles = end, len(tiles)
        writes = np.array(self._writes.listed(rows))
        return Batch(tokens, positions, wanted, writes, np.array(tiles), wanted_tiles)
