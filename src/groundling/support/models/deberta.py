"""DeBERTa-v3, run a few blocks at a time on texts that lie end to end.

It reads the weights itself, because the verifier joins and drops tokens between blocks, which
transformers can't do. That also loads several times faster.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

from groundling.engines.interruption import checkpoint

T = TypeVar("T")
Linear = Callable[[Tensor], Tensor]
# Makes a linear layer from its name, such as `12.up`, its weight and its bias.
LinearMaker = Callable[[str, Tensor, Tensor], Linear]

_PARTS = {
    "mix": [f"attention.self.{part}_proj" for part in ("query", "key", "value")],
    "out": ["attention.output.dense"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
}
_AFFINE = "weight", "bias"
_EPSILON, _HEAD_SIZE = 1e-7, 64
_SCALE = (3 * _HEAD_SIZE) ** -0.5
_BUCKETS, _FARTHEST = 256, 512  # of relative positions, on each side


class BlockInput(NamedTuple):
    states: Tensor  # [tokens, width]
    mask: Tensor | None = None  # [tokens, tokens]: true where a row's token may not see a column's
    past: Tensor | None = None  # the keys and values before it, [blocks, tokens, 2 * width]
    kept: Tensor | None = None  # receives its own keys and values, in the same shape


def plain_linear(_: str, weight: Tensor, bias: Tensor) -> Linear:
    return lambda states: linear(states, weight, bias)


def read_weights(
    weights: Path, device: torch.device, make: Callable[[str, Tensor, Tensor], T]
) -> tuple[dict[str, Tensor], dict[str, T]]:
    """Return the small tensors, and the blocks' linear layers as `make` makes them.

    The relative positions are projected here, once, so an adapter doesn't change them.
    """
    file, tensors, linears = safe_open(weights, framework="pt"), dict[str, Tensor](), {}

    def read(name: str) -> list[Tensor]:
        return [file.get_tensor(f"{name}.{part}").to(device, torch.float32) for part in _AFFINE]

    def keep(name: str, source: str) -> None:
        tensors.update(zip((f"{name}.{part}" for part in _AFFINE), read(source), strict=True))

    keep("norm", "deberta.embeddings.LayerNorm")
    keep("pooler", "pooler.dense")
    keep("classifier", "classifier")
    positions = file.get_tensor("deberta.encoder.rel_embeddings.weight").to(device, torch.float32)
    positions = _normed(positions, read("deberta.encoder.LayerNorm"))
    for number in range(sum(name.endswith("query_proj.bias") for name in file.keys())):  # noqa: SIM118
        prefix = f"deberta.encoder.layer.{number}"
        parts = {key: [read(f"{prefix}.{name}") for name in names] for key, names in _PARTS.items()}
        for key, each in parts.items():
            weight, bias = map(torch.cat, zip(*each, strict=True))
            linears[f"{number}.{key}"] = make(f"{number}.{key}", weight, bias)
        keep(f"{number}.attended", f"{prefix}.attention.output.LayerNorm")
        keep(f"{number}.norm", f"{prefix}.output.LayerNorm")
        projected = (_by_head(linear(positions, *part)) * _SCALE for part in parts["mix"][:2])
        tensors[f"{number}.positions"] = torch.stack([*projected])
    return tensors, linears


class Deberta:
    """An NLI model whose first class is entailment."""

    def __init__(
        self, weights: Path, tensors: Mapping[str, Tensor], linears: Mapping[str, Linear]
    ) -> None:
        """The last two are what `read_weights` gave. The words' vectors stay mapped from disk."""
        file = safe_open(weights, framework="pt")
        self._words = file.get_tensor("deberta.embeddings.word_embeddings.weight")
        self._norm, self._pooler, self._classifier = (
            _affine(tensors, name) for name in ("norm", "pooler", "classifier")
        )
        self.width, self.device = self._words.shape[1], self._norm[0].device
        self.blocks = [Block(n, tensors, linears) for n in range(len(linears) // len(_PARTS))]

    def embed(self, ids: Sequence[int]) -> Tensor:
        return _normed(self._words[list(ids)].to(self.device, torch.float32), self._norm)

    def run(self, texts: Sequence[BlockInput], blocks: range) -> list[Tensor]:
        """Pass the texts through these blocks, and return each one's states."""
        sizes, states = [len(each.states) for each in texts], torch.cat([t.states for t in texts])
        for number in blocks:
            checkpoint()
            states = self.blocks[number](states, texts)
        return list(states.split(sizes))

    def doubt(self, first: Tensor) -> Tensor:
        """Return the model's own log-odds against entailment, from its first token's state."""
        logits = linear(gelu(linear(first, *self._pooler)), *self._classifier)
        return logits[..., 1:].logsumexp(dim=-1) - logits[..., 0]


class Block:
    def __init__(
        self, number: int, tensors: Mapping[str, Tensor], linears: Mapping[str, Linear]
    ) -> None:
        self._number, self._linears = number, {key: linears[f"{number}.{key}"] for key in _PARTS}
        self._norms = [_affine(tensors, f"{number}.{name}") for name in ("attended", "norm")]
        self._as_queries, self._as_keys = tensors[f"{number}.positions"]

    def __call__(self, states: Tensor, texts: Sequence[BlockInput]) -> Tensor:
        linears, sizes = self._linears, [len(each.states) for each in texts]
        parts = zip(linears["mix"](states).split(sizes), texts, strict=True)
        mixed = torch.cat([self._attend(projected, text) for projected, text in parts])
        states = _normed(states + linears["out"](mixed), self._norms[0])
        return _normed(states + linears["down"](gelu(linears["up"](states))), self._norms[1])

    def _attend(self, projected: Tensor, text: BlockInput) -> Tensor:
        asked, known = projected.tensor_split([projected.shape[1] // 3], dim=1)
        if text.kept is not None:
            text.kept[self._number] = known
        if text.past is not None:
            known = torch.cat([text.past[self._number].float(), known])
        queries, keys, values = map(_by_head, (asked, *known.chunk(2, dim=1)))
        rows = _position_rows(len(asked), len(known), known.device)
        bias = _by_token(queries @ self._as_keys.index_select(1, rows[1:].flip(0)).mT)
        bias = bias + _by_token(keys @ self._as_queries.index_select(1, rows[:-1]).mT).mT
        if text.mask is not None:
            bias.masked_fill_(text.mask, -torch.inf)
        batch = queries[None], keys[None], values[None], bias[None]
        return scaled_dot_product_attention(*batch, scale=_SCALE)[0].transpose(0, 1).flatten(1)


def _by_head(states: Tensor) -> Tensor:
    return states.unflatten(-1, (-1, _HEAD_SIZE)).transpose(0, 1)


def _affine(tensors: Mapping[str, Tensor], name: str) -> list[Tensor]:
    return [tensors[f"{name}.{part}"] for part in _AFFINE]


def _normed(states: Tensor, norm: Sequence[Tensor]) -> Tensor:
    return layer_norm(states, states.shape[-1:], norm[0], norm[1], _EPSILON)


@lru_cache(1024)
def _position_rows(queries: int, keys: int, device: torch.device) -> Tensor:
    """Return the bucket of each distance from `-queries` to `keys`. Far ones share buckets."""
    distances, near = torch.arange(-queries, keys + 1), _BUCKETS // 2
    stretch = (distances.abs().clamp(min=near) / near).log() / math.log((_FARTHEST - 1) / near)
    far = ((stretch * (near - 1)).ceil().long() + near) * distances.sign()
    buckets = torch.where(distances.abs() <= near, distances, far)
    return (buckets + _BUCKETS).clamp(0, 2 * _BUCKETS - 1).to(device)


def _by_token(scores: Tensor) -> Tensor:
    """Reindex scores from distances, [heads, n, n + m], to tokens, [heads, n, m]."""
    heads, count, width = scores.shape
    return scores.flatten(1)[:, count:].view(heads, count, width - 1)[..., : width - count]
