"""Causal attention with rotary positions, over keys and values that lie in pages.

A page holds `PAGE` consecutive positions in float16: [blocks, key heads, 2, size * PAGE], the keys
by dimension and the values by position. A token's projections are [queries, keys, values].
"""

from typing import NamedTuple

from groundling.engines.int8.kernels.cpu import target
from groundling.engines.int8.kernels.language import (
    LANES,
    Pointer,
    Register,
    Variable,
    constant,
    exp,
    floats,
    fma,
    indices,
    integers,
    loop,
    maximum,
    minimum,
    pointer,
    scratch,
    select,
    when,
    zeros,
)
from groundling.engines.int8.kernels.products import branch_by_height, root_mean_square

PAGE = LANES
HEIGHTS = 1, 3, 6  # of a tile: the query heads of consecutive tokens that share a key head
_SPAN = 4 * PAGE  # keys between two updates of the running softmax
_LOWEST = -1e30


class Heads(NamedTuple):
    """What an `attention` argument points to."""

    queries: Register
    keys: Register
    size: Register
    block: Register
    epsilon: Register  # an address, if queries and keys have norms
    query_gains: Register  # with the scores' scale
    key_gains: Register

    @classmethod
    def at(cls, address: Register) -> "Heads":
        return cls(*(integers(address)[n] for n in range(len(cls._fields))))

    def projection(self, projections: Register, row: Register, head: Register) -> Pointer:
        return floats(projections) + (row * (self.queries + self.keys * 2) + head) * self.size

    def in_page(self, page: Register, head: Register, half: int) -> Pointer:
        offset = ((self.block * self.keys + head) * 2 + half) * self.size * PAGE
        return pointer("half", page) + offset

    def rotate(self, given: Pointer, gains: Register, turns: Pointer, out: Pointer) -> None:
        """Normalise a head and rotate it by position. `turns` has the cosines, then the sines."""
        norm, half = Variable(constant(1, "float")), self.size // 2
        with when(self.epsilon > 0):
            norm.value /= root_mean_square(given, self.size, floats(self.epsilon)[0])
        for at in loop(half, LANES):
            places = at, at + half
            x, y = (given.vector(n) * floats(gains).vector(n) * norm.value for n in places)
            cos, sin = map(turns.vector, places)
            out[at], out[at + half] = x * cos - y * sin, y * cos + x * sin


def store_keys(
    task: Register, attention: Register, projections: Register, turns: Register, writes: Register
) -> None:
    """Put a token's keys and values in a page. writes [tasks, 3]: its row, the page, its slot"""
    heads = Heads.at(attention)
    row, page, slot = (integers(writes)[task * 3 + n] for n in range(3))
    key = scratch(heads.size)
    for head in loop(heads.keys):
        given = heads.projection(projections, row, heads.queries + head)
        heads.rotate(given, heads.key_gains, floats(turns) + row * heads.size, key)
        keys, values = (heads.in_page(page, head, half) for half in (0, 1))
        for at in loop(heads.size, LANES):
            part = key.vector(at).cast("fptrunc", "half")
            for lane in range(LANES):
                keys[(at + lane) * PAGE + slot] = part.lane(lane)
            value = given.vector(heads.keys * heads.size + at)
            values[slot * heads.size + at] = value.cast("fptrunc", "half")


def attend(
    task: Register,
    attention: Register,
    projections: Register,
    turns: Register,
    tiles: Register,
    count: Register,
    out: Register,
) -> None:
    """Attend from one tile to one key head, summing in the order of positions.

    tiles [count, 4]: the first of its (token, query head) pairs, how many they are, its tokens'
    position less their row, and the address of their pages' addresses
    """
    heads, tallest = Heads.at(attention), HEIGHTS[-1]
    size, group, head = heads.size, heads.queries // heads.keys, task // count
    first, rows, shift, table = (integers(tiles)[task % count * 4 + n] for n in range(4))
    queries, mixed = scratch(size * tallest), scratch(size * tallest)
    scores = scratch(constant(tallest * _SPAN, "i64"))
    peaks, totals = (scratch(constant(tallest * LANES, "i64")) for _ in range(2))

    def place(n: Register) -> tuple[Register, Register]:
        pair = first + minimum(n, rows - 1)
        return pair // group, head * group + pair % group

    for n in loop(tallest):
        row, own = place(n)
        given = heads.projection(projections, row, own)
        heads.rotate(given, heads.query_gains, floats(turns) + row * size, queries + n * size)
        peaks[n], totals[n * LANES] = constant(_LOWEST, "float"), zeros()
        for at in loop(size, LANES):
            mixed[n * size + at] = zeros()
    length = place(rows)[0] + shift + 1
    for height in branch_by_height(rows, HEIGHTS):
        for start in loop(length, _SPAN):
            pages = _Pages(heads, head, integers(table), start, length)
            pages.score(queries, height, scores)
            for n in loop(height):
                seen = place(n)[0] + shift + 1 - start
                running = peaks + n, totals + n * LANES, mixed + n * size
                _update_softmax(scores + n * _SPAN, seen, *running, size)
            pages.mix(scores, height, mixed)
    for n in loop(rows):
        row, own = place(n)
        into, total = floats(out) + (row * heads.queries + own) * size, totals.vector(n * LANES)
        for at in loop(size, LANES):
            into[at] = mixed.vector(n * size + at) / total.total()


class _Pages(NamedTuple):
    """A span of a sequence's keys and values, for one head."""

    heads: Heads
    head: Register
    table: Pointer
    start: Register
    length: Register

    def _page(self, position: Register, half: int) -> Pointer:
        page = self.table[minimum(position, self.length - 1) // PAGE]
        return self.heads.in_page(page, self.head, half)

    def score(self, queries: Pointer, height: int, scores: Pointer) -> None:
        size, vectors = self.heads.size, target.get().vectors
        for key in loop(_SPAN, vectors * PAGE):
            pages = [self._page(self.start + key + m * PAGE, 0) for m in range(vectors)]
            sums = [[Variable(zeros()) for _ in pages] for _ in range(height)]
            for at in loop(size):
                keys = [page.vector(at * PAGE).cast("fpext", "float") for page in pages]
                for page in pages if height < HEIGHTS[-1] else ():  # few rows wait for memory
                    page.prefetch((size + at) * PAGE)
                _accumulate(sums, [queries[size * n + at] for n in range(height)], keys)
            for n, row in enumerate(sums):
                for m, found in enumerate(row):
                    scores[key + (n * _SPAN + m * PAGE)] = found.value

    def mix(self, weights: Pointer, height: int, mixed: Pointer) -> None:
        size, vectors = self.heads.size, target.get().vectors
        end = minimum(self.length - self.start, _SPAN)
        for at in loop(size, vectors * LANES):
            places = [at + m * LANES for m in range(vectors)]
            sums = [[Variable(mixed.vector(size * n + p)) for p in places] for n in range(height)]
            for key in loop(end, PAGE):
                page = self._page(self.start + key, 1)
                for slot in loop(minimum(end - key, PAGE)):
                    values = [page.vector(slot * size + p).cast("fpext", "float") for p in places]
                    shares = [weights[key + slot + n * _SPAN] for n in range(height)]
                    _accumulate(sums, shares, values)
            for n, row in enumerate(sums):
                for place, found in zip(places, row, strict=True):
                    mixed[size * n + place] = found.value


def _accumulate(
    sums: list[list[Variable]], factors: list[Register], vectors: list[Register]
) -> None:
    for row, factor in zip(sums, factors, strict=True):
        for found, vector in zip(row, vectors, strict=True):
            found.value = fma(vector, factor, found.value)


def _update_softmax(
    scores: Pointer, seen: Register, peak: Pointer, total: Pointer, mixed: Pointer, size: Register
) -> None:
    """Turn a row's first `seen` scores into weights, and rescale its sums to their highest."""
    places = range(0, _SPAN, LANES)
    masks = [indices(range(at, at + LANES)) < seen.cast("trunc", "i32") for at in places]
    parts = [
        select(mask, scores.vector(at), _LOWEST) for mask, at in zip(masks, places, strict=True)
    ]
    highest = maximum(maximum(maximum(*parts[:2]), maximum(*parts[2:])).reduced(maximum), peak[0])
    with when(highest > peak[0]):
        fading, peak[0] = exp((peak[0] - highest).spread()), highest
        total[0] = total.vector(0) * fading
        for at in loop(size, LANES):
            mixed[at] = mixed.vector(at) * fading
    weights = [
        select(mask, exp(part - highest), 0) for mask, part in zip(masks, parts, strict=True)
    ]
    for place, weight in zip(places, weights, strict=True):
        scores[place] = weight
    total[0] = sum(weights, total.vector(0))
