"""DeBERTa's attention for short texts, with the same result in less time.

transformers projects all 512 relative positions in every pass, and holds each token against all
of them. For a short pair, that is as much work as the rest of the model.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


def speed_up(model: Any) -> None:
    """Other models stay as they are. Later changes to its weights don't reach the positions."""
    config = model.config
    if config.model_type != "deberta-v2" or not getattr(config, "share_att_key", False):
        return
    encoder = model.deberta.encoder
    if encoder.relative_attention and set(config.pos_att_type) == {"c2p", "p2c"}:
        for layer in encoder.layer:
            layer.attention.self = _Attention(layer.attention.self, encoder.get_rel_embedding())


class _Attention(nn.Module):
    @torch.no_grad()
    def __init__(self, own: Any, positions: Tensor) -> None:
        super().__init__()
        self.query_proj, self.key_proj = own.query_proj, own.key_proj
        self.value_proj = own.value_proj
        self._heads, self._span = own.num_attention_heads, own.pos_ebd_size
        self._scale = (3 * own.attention_head_size) ** -0.5
        self._as_queries, self._as_keys = (
            self._by_head(project(positions[: 2 * self._span])) * self._scale
            for project in (own.query_proj, own.key_proj)
        )

    def forward(
        self, states: Tensor, mask: Tensor, *_: Any, relative_pos: Tensor, **__: Any
    ) -> tuple[Tensor, None]:
        """states [batch, tokens, width], mask [batch, 1, tokens, tokens]"""
        projections = self.query_proj, self.key_proj, self.value_proj
        queries, keys, values = (self._by_head(project(states)) for project in projections)
        distances = torch.cat([relative_pos[0, 0, 1:].flip(0), relative_pos[0, :, 0]])
        rows = (distances + self._span).clamp(0, 2 * self._span - 1)
        bias = _by_token(queries @ self._as_keys[:, rows.flip(0)].mT)
        bias = bias + _by_token(keys @ self._as_queries[:, rows].mT).mT
        bias.masked_fill_(mask[:, :, :1] == 0, -torch.inf)
        mixed = scaled_dot_product_attention(queries, keys, values, bias, scale=self._scale)
        return mixed.transpose(1, 2).flatten(2), None

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self._heads, -1)).transpose(-2, -3)


def _by_token(scores: Tensor) -> Tensor:
    """From a column for each distance, [..., n, 2n - 1], to one for each token, [..., n, n]."""
    *batch, count, width = (scores := scores.contiguous()).shape
    return scores.as_strided(
        (*batch, count, count), (*scores.stride()[:-2], width - 1, 1), count - 1
    )
