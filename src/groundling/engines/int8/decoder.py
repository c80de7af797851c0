"""Llama's kind of transformer as one program of kernels: a pass is a single call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from groundling.engines.int8.kernels.attention import PAGE, attend, store_keys
from groundling.engines.int8.kernels.products import add, gate
from groundling.engines.int8.kernels.program import Program, Stage, address, aligned
from groundling.engines.int8.matrix import Array, Matrix, counts, workspace
from groundling.engines.readings import Layer


@dataclass(frozen=True)
class Shape:
    depth: int
    width: int
    inner: int  # of the feed-forward layers
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    epsilon: float  # of the norms
    has_head_norms: bool
    rotary_scale: float
    unrotated: Sequence[int] = ()  # the blocks without rotary positions, from 0


@dataclass(frozen=True)
class Batch:
    """The tokens of one pass. The wanted ones come first, as only they need the last block."""

    tokens: list[int]
    positions: list[int]
    wanted: int
    writes: Array  # as `store_keys` takes them
    tiles: Array  # as `attend` takes them
    wanted_tiles: int


class Decoder:
    """Runs a converted model. `arrays` has each matrix's fields as `NAME.FIELD`, by block."""

    def __init__(self, shape: Shape, arrays: Mapping[str, Array]) -> None:
        self.shape, self._arrays = shape, arrays
        self.page_size = shape.depth * shape.key_heads * 2 * shape.head_size * PAGE
        self._epsilon, self._program = np.array([shape.epsilon], np.float32), cache(self._build)

    def run(self, batch: Batch, layers: tuple[Layer, ...]) -> tuple[Array, Array]:
        """Run one pass. Return states [wanted, layers, width] and logits [wanted, vocabulary]."""
        shape, rows, wanted = self.shape, len(batch.tokens), batch.wanted
        heads = shape.heads * shape.head_size
        projected = max(2 * shape.inner, heads + 2 * shape.key_heads * shape.head_size)
        widest = max(shape.inner, shape.width, heads)
        stream, logits = self._embedded(batch.tokens), aligned(wanted, len(self._head.scales))
        states = np.zeros((wanted, len(layers), shape.width), np.float32)
        self._program(layers).run(
            {
                "stream": stream,
                "projected": aligned(rows, projected),
                "mixed": aligned(rows, widest),
                "states": states,
                "logits": logits,
                "turns": self._turns(batch.positions),
                "no turns": np.tile(self._no_turn, (rows, 1)) if shape.unrotated else 0,
                "writes": batch.writes,
                "write count": len(batch.writes),
                "tiles": batch.tiles,
                "rows tiles": len(batch.tiles),
                "wanted tiles": batch.wanted_tiles,
                **counts("rows", rows),
                **counts("wanted", wanted),
                **workspace(rows, widest),
            }
        )
        for column, layer in enumerate(layers):
            if layer in (shape.depth, "mean"):
                states[:, column] += self._normed(stream[:wanted])
                states[:, column] /= shape.depth if layer == "mean" else 1
        return states, logits[:, : shape.vocabulary]

    def _embedded(self, tokens: list[int]) -> Array:
        rows, stream = self._arrays["embedding"][tokens], aligned(len(tokens), self.shape.width)
        # numpy has no bfloat16, which is the upper half of a float32.
        stream[:] = (rows.astype(np.int32) << 16).view(np.float32) if rows.itemsize == 2 else rows
        return stream

    def _turns(self, positions: list[int]) -> Array:
        angles = np.array(positions, np.float32)[:, None] * self._arrays["frequencies"]
        turns = np.concatenate([each(angles, dtype=float) for each in (np.cos, np.sin)], axis=1)
        return (turns * self.shape.rotary_scale).astype(np.float32)

    @cached_property
    def _no_turn(self) -> Array:
        return np.repeat(np.array([1, 0], np.float32), self.shape.head_size // 2)

    def _normed(self, states: Array) -> Array:
        squares = np.square(states).mean(axis=1, keepdims=True)
        return states / np.sqrt(squares + self._epsilon) * self._arrays["norm"]

    @cached_property
    def _head(self) -> Matrix:
        return self._matrix("head", 0)

    def _matrix(self, name: str, block: int) -> Matrix:
        return Matrix(*(self._arrays[f"{name}.{field}"][block] for field in Matrix._fields))

    def _build(self, layers: Sequence[Layer]) -> Program:
        depth, width, stages = self.shape.depth, self.shape.width, list[Stage]()
        for block in range(1, depth + 1):
            stages += self._block(block - 1, "wanted" if block == depth else "rows")
            stages += (
                Stage(
                    add, ("wanted", 1), ["stream", width, "states", len(layers) * width, at * width]
                )
                for at, layer in enumerate(layers)
                if block < depth and layer in (block, "mean")
            )
        return Program(stages + self._head.stages("stream", "logits", "wanted", self._epsilon))

    def _block(self, block: int, rows: str) -> Iterator[Stage]:
        """Yield a block's stages. Every token stores its keys and values; only `rows` go on."""
        shape, epsilon, tiles = self.shape, self._epsilon, f"{rows} tiles"
        head_epsilon = address(epsilon) if shape.has_head_norms else 0
        norms = head_epsilon, *map(address, self._arrays["heads"][block])
        heads = np.array([shape.heads, shape.key_heads, shape.head_size, block, *norms])
        given = heads, "projected", "no turns" if block in shape.unrotated else "turns"
        yield from self._matrix("attention", block).stages("stream", "projected", "rows", epsilon)
        yield Stage(store_keys, ("write count", 1), [*given, "writes"])
        yield Stage(attend, (tiles, shape.key_heads), [*given, "tiles", tiles, "mixed"])
        yield from self._matrix("output", block).stages("mixed", "stream", rows, adds=True)
        yield from self._matrix("up", block).stages("stream", "projected", rows, epsilon)
        yield Stage(gate, (rows, 1), ["projected", shape.inner, "mixed"])
        yield from self._matrix("down", block).stages("mixed", "stream", rows, adds=True)
