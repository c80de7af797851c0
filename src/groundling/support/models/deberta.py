"""DeBERTa-v3, run a few blocks at a time on texts that lie end to end.

It reads the weights itself, because the verifier joins and drops tokens between blocks, which
transformers can't do. That also loads several times faster.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

from groundling.engines.interruption import checkpoint

Linear = Callable[[Tensor], Tensor]
# Makes a linear layer from its name, such as `12.up`, its weight and its bias.
LinearMaker = Callable[[str, Tensor, Tensor], Linear]

_PARTS = {
    "mix": [f"attention.self.{part}_proj" for part in ("query", "key", "value")],
    "out": ["attention.output.dense"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
}
_EPSILON = 1e-7
_BUCKETS, _FARTHEST = 256, 512  # of relative positions, on each side


class Text(NamedTuple):
    states: Tensor  # [tokens, width]
    mask: Tensor | None = None  # [tokens, tokens]: true where a row's token may not see a column's
    past: Tensor | None = None  # the keys and values before it, [blocks, tokens, 2 * width]
    kept: Tensor | None = None  # receives its own keys and values, in the same shape


def plain_linear(_: str, weight: Tensor, bias: Tensor) -> Linear:
    return lambda states: linear(states, weight, bias)


class Deberta:
    """An NLI model of two classes, of which the first is entailment."""

    def __init__(
        self, config: Path, weights: Path, device: torch.device, make: LinearMaker = plain_linear
    ) -> None:
        settings, file = json.loads(config.read_bytes()), safe_open(weights, framework="pt")
        self.width: int = settings["hidden_size"]
        self.device = device

        def read(name: str) -> tuple[Tensor, Tensor]:
            weight, bias = (file.get_tensor(f"{name}.{part}") for part in ("weight", "bias"))
            return weight.to(device, torch.float32), bias.to(device, torch.float32)

        self._words = file.get_tensor("deberta.embeddings.word_embeddings.weight")
        self._norm = read("deberta.embeddings.LayerNorm")
        self._pooler, self._classifier = read("pooler.dense"), read("classifier")
        positions = file.get_tensor("deberta.encoder.rel_embeddings.weight")
        positions = _normed(positions.to(device, torch.float32), read("deberta.encoder.LayerNorm"))
        self.blocks = []
        for number in range(settings["num_hidden_layers"]):
            prefix = f"deberta.encoder.layer.{number}"
            parts = {key: [read(f"{prefix}.{n}") for n in names] for key, names in _PARTS.items()}
            linears = {
                key: make(f"{number}.{key}", *map(_stacked, zip(*each, strict=True)))
                for key, each in parts.items()
            }
            norms = [read(f"{prefix}.{part}.LayerNorm") for part in ("attention.output", "output")]
            projected = [linear(positions, *part) for part in parts["mix"][:2]]
            self.blocks.append(Block(linears, norms, projected, settings["num_attention_heads"]))

    def embed(self, ids: Sequence[int]) -> Tensor:
        return _normed(self._words[list(ids)].to(self.device, torch.float32), self._norm)

    def run(self, texts: Sequence[Text], blocks: range) -> list[Tensor]:
        """Pass the texts through these blocks, and return each one's states."""
        sizes, states = [len(each.states) for each in texts], torch.cat([t.states for t in texts])
        for number in blocks:
            checkpoint()
            states = self.blocks[number](states, texts, number)
        return list(states.split(sizes))

    def doubt(self, first: Tensor) -> Tensor:
        """Return the model's own log-odds against entailment, from its first token's state."""
        logits = linear(gelu(linear(first, *self._pooler)), *self._classifier)
        return logits[..., 1] - logits[..., 0]


class Block:
    def __init__(
        self,
        linears: Mapping[str, Linear],
        norms: Sequence[tuple[Tensor, Tensor]],
        positions: Sequence[Tensor],
        heads: int,
    ) -> None:
        """`positions` has the relative positions as queries, and as keys."""
        self._linears, self._norms, self._heads = linears, norms, heads
        self._scale = (3 * positions[0].shape[1] / heads) ** -0.5
        self._as_queries, self._as_keys = (
            self._by_head(each * self._scale).contiguous() for each in positions
        )

    def __call__(self, states: Tensor, texts: Sequence[Text], number: int) -> Tensor:
        linears, sizes = self._linears, [len(each.states) for each in texts]
        parts = zip(linears["mix"](states).split(sizes), texts, strict=True)
        mixed = torch.cat([self._attend(projected, text, number) for projected, text in parts])
        states = _normed(states + linears["out"](mixed), self._norms[0])
        return _normed(states + linears["down"](gelu(linears["up"](states))), self._norms[1])

    def _attend(self, projected: Tensor, text: Text, number: int) -> Tensor:
        asked, known = projected.tensor_split([projected.shape[1] // 3], dim=1)
        if text.kept is not None:
            text.kept[number] = known
        if text.past is not None:
            known = torch.cat([text.past[number].float(), known])
        queries, keys, values = map(self._by_head, (asked, *known.chunk(2, dim=1)))
        rows = _position_rows(len(asked), len(known), known.device)
        bias = _by_token(queries @ self._as_keys.index_select(1, rows[1:].flip(0)).mT)
        bias = bias + _by_token(keys @ self._as_queries.index_select(1, rows[:-1]).mT).mT
        if text.mask is not None:
            bias.masked_fill_(text.mask, -torch.inf)
        batch = queries[None], keys[None], values[None], bias[None]
        return scaled_dot_product_attention(*batch, scale=self._scale)[0].transpose(0, 1).flatten(1)

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self._heads, -1)).transpose(0, 1)


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts)) if len(parts) > 1 else parts[0]


def _normed(states: Tensor, norm: tuple[Tensor, Tensor]) -> Tensor:
    return layer_norm(states, states.shape[-1:], *norm, _EPSILON)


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
