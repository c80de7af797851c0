"""The int8 engine's KV cache, in pages that sequences share.

A page only fills up, so what a cache holds stays valid. A sequence that leaves another in the
middle of a page goes on in a copy of it.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from groundling.engines.base import KVCache
from groundling.engines.int8.kernels.attention import PAGE
from groundling.engines.int8.kernels.program import address, aligned

_claiming = threading.Lock()


class Page:
    def __init__(self, size: int) -> None:
        self.data = aligned(size, dtype=np.float16)
        self.address, self.filled = address(self.data), 0


@dataclass(eq=False)
class PagedTokens(KVCache):
    pages: list[Page]

    @property
    def memory(self) -> Mapping[object, int]:
        return {page: page.data.nbytes for page in self.pages}


class Writes:
    """Where the keys and values of a pass's tokens go. A token that is shared goes to several."""

    def __init__(self, page_size: int) -> None:
        self._size = page_size
        self._due: dict[Page, list[tuple[int, int]]] = {}  # each token's slot, and its number

    def extend(self, pages: list[Page], start: int, stop: int, first: int) -> list[Page]:
        """Keep a sequence's first `start` tokens, add room up to `stop`, and return its pages.

        `first` is the number, in this pass, of the first new token.
        """
        pages = pages[: -(-start // PAGE)]
        for position in [start, *range(start - start % PAGE + PAGE, stop, PAGE)]:
            slot = position % PAGE
            end = min(PAGE, slot + stop - position)
            pages.append(self._claimed(pages.pop() if slot else Page(self._size), slot, end))
            number = first + position - start - slot
            self._due.setdefault(pages[-1], []).extend((n, number + n) for n in range(slot, end))
        return pages

    def _claimed(self, page: Page, slot: int, end: int) -> Page:
        with _claiming:
            if page.filled == slot:
                page.filled = end
                return page
        own = Page(self._size)
        own.data[:], own.filled = page.data, end
        self._due[own] = [each for each in self._due.get(page, ()) if each[0] < slot]
        return own

    def listed(self, rows: list[int]) -> list[tuple[int, int, int]]:
        """Return each write as the token's row, the page's address and the slot there."""
        due = self._due.items()
        return [(rows[number], page.address, slot) for page, own in due for slot, number in own]
