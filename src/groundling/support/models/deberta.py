"""DeBERTa's attention for short texts, with the same result in less time.

transformers projects all 512 relative positions in every pass, and holds each token against all
of them. For a short pair, that is as much work as the rest of the model.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


def speed_up(model: Any) -> bool:
    """Give a DeBERTa the faster attention, and return whether `read_packed` can run it.

    The positions are projected now, so later changes to the weights don't reach them.
    """
    config = model.config
    if config.model_type != "deberta-v2" or not getattr(config, "share_att_key", False):
        return False
    encoder = model.deberta.encoder
    if not (encoder.relative_attention and set(config.pos_att_type) == {"c2p", "p2c"}):
        return False
    for layer in encoder.layer:
        layer.attention.self = _Attention(layer.attention.self, encoder.get_rel_embedding())
    return encoder.conv is None


def read_packed(model: Any, texts: Sequence[dict[str, Tensor]]) -> tuple[list[Tensor], Tensor]:
    """Run texts end to end, without padding, so that none affects another's rounding.

    -> the states before each block and after the last, [all tokens, width]; logits [texts, classes]
    """
    encoder, sizes = model.deberta.encoder, [text["input_ids"].shape[1] for text in texts]
    parts = [model.deberta.embeddings(t["input_ids"], t.get("token_type_ids")) for t in texts]
    distances = encoder.get_rel_pos(max(parts, key=lambda part: part.shape[1]))
    hidden = [torch.cat(parts, dim=1)]
    for layer in encoder.layer:
        own = layer.attention.self
        each = zip(sizes, *(x.split(sizes, dim=1) for x in own.project(hidden[-1])), strict=True)
        mixed = torch.cat([own.mix(*given, distances[:, :n, :n]) for n, *given in each], dim=1)
        attended = layer.attention.output(mixed, hidden[-1])
        hidden.append(layer.output(layer.intermediate(attended), attended))
    logits = [model.classifier(model.pooler(last)) for last in hidden[-1].split(sizes, dim=1)]
    return [states[0] for states in hidden], torch.cat(logits)


class _Attention(nn.Module):
    @torch.no_grad()
    def __init__(self, own: Any, positions: Tensor) -> None:
        super().__init__()
        self.query_proj, self.key_proj = own.query_proj, own.key_proj
        self.value_proj = own.value_proj
        self._heads, self._span = own.num_attention_heads, own.pos_ebd_size
        self._scale = (3 * own.attention_head_size) ** -0.5
        self._as_queries, self._as_keys = (
            self._by_head(project(positions[: 2 * self._span]) * self._scale).contiguous()
            for project in (own.query_proj, own.key_proj)
        )

    def forward(
        self, states: Tensor, mask: Tensor, *_: Any, relative_pos: Tensor, **__: Any
    ) -> tuple[Tensor, None]:
        """Attend within a padded batch: states [batch, tokens, width], mask [batch, 1, n, n]."""
        return self.mix(*self.project(states), relative_pos, mask), None

    def project(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.query_proj(states), self.key_proj(states), self.value_proj(states)

    def mix(
        self, query: Tensor, key: Tensor, value: Tensor, apart: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        queries, keys, values = map(self._by_head, (query, key, value))
        distances = torch.cat([apart[0, 0, 1:].flip(0), apart[0, :, 0]])
        rows = (distances + self._span).clamp(0, 2 * self._span - 1)
        bias = _by_token(queries @ self._as_keys.index_select(1, rows.flip(0)).mT)
        bias = bias + _by_token(keys @ self._as_queries.index_select(1, rows).mT).mT
        if mask is not None:
            bias.masked_fill_(mask[:, :, :1] == 0, -torch.inf)
        mixed = scaled_dot_product_attention(queries, keys, values, bias, scale=self._scale)
        return mixed.transpose(1, 2).flatten(2)

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self._heads, -1)).transpose(-2, -3)


def _by_token(scores: Tensor) -> Tensor:
    """Reindex scores from distances, [..., n, 2n - 1], to tokens, [..., n, n]."""
    *batch, count, width = (scores := scores.contiguous()).shape
    return scores.as_strided(
        (*batch, count, count), (*scores.stride()[:-2], width - 1, 1), count - 1
    )
