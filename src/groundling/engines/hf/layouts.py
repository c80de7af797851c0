"""Ways to lay many prompts out for one pass.

The prompts' tokens form a tree. It is laid out as one sequence, with a mask that lets each token
see its ancestors alone, so a shared prefix is neither read nor stored twice. Models whose attention
can't take such a mask get a padded batch, which is slower and just as exact.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, DynamicLayer

from groundling.engines.engine import Ask, Engine
from groundling.engines.hf.engine import LanguageModel, TransformersModel
from groundling.engines.hf.hooks import forward_at
from groundling.engines.readings import Layer

_CHUNK = 256  # tokens of the tree a pass
_PADDED_ROWS = 16


def layouts(
    model: LanguageModel, prompts: Sequence[list[int]], layers: Sequence[Layer], growth: int
) -> Iterator[tuple[slice, "Layout"]]:
    """The rows that go together, and how they are laid out."""
    make: Callable[[], Layout]
    if isinstance(model, Engine):
        size, make = model.rows, partial(Held, model, layers)
    elif can_pack(model, max(map(len, prompts)) + growth):
        size, make = len(prompts), partial(Tree, model, layers)
    else:
        size, make = 1 if model.is_recurrent else _PADDED_ROWS, partial(Padded, model, layers)
    for start in range(0, len(prompts), size):
        yield slice(start, start + size), make()


def can_pack(model: LanguageModel, longest: int) -> bool:
    """Does attention depend on nothing but the mask and the position ids, up to this length?"""
    if isinstance(model, Engine):
        return False
    config = model.config
    return (
        model.takes_positions
        and model.only_attends
        and (model.rescaled_at is None or longest <= model.rescaled_at)
        and config._attn_implementation in ("sdpa", "eager")
        and not getattr(config, "alibi", False)
        and not hasattr(config, "attention_layers")  # GPT-Neo masks by place in the sequence
        and longest <= (getattr(config, "sliding_window", None) or longest)
    )


def additive_mask(sees: Tensor, dtype: torch.dtype) -> Tensor:
    """sees [queries, keys] bool -> [1, 1, queries, keys]

    Additive, since eager attention would add a boolean mask to its scores without complaint.
    """
    mask = torch.zeros(sees.shape, dtype=dtype).masked_fill_(~sees, torch.finfo(dtype).min)
    return mask[None, None]


class Tree:
    """All branches in one sequence."""

    def __init__(self, model: TransformersModel, layers: Sequence[Layer]) -> None:
        self._model, self._layers, self._cache = model, layers, DynamicCache()

    def start(
        self, prompts: Sequence[list[int]], counts: Sequence[int] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The states and logits at each prompt's last token, or its last `counts` tokens."""
        nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> place in the sequence
        tips = []
        for prompt, count in zip(prompts, counts or [1] * len(prompts), strict=True):
            path = [-1]
            for token in prompt:
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
            tips += path[-count:]
        sees = torch.eye(len(nodes), dtype=torch.bool)
        for (parent, _), node in nodes.items():
            if parent >= 0:
                sees[node] |= sees[parent]
        tokens = torch.tensor([token for _, token in nodes])
        wanted = torch.zeros(len(nodes), dtype=torch.bool)
        wanted[tips] = True

        chunks = [slice(start, start + _CHUNK) for start in range(0, len(nodes), _CHUNK)]
        found = [self._read(tokens[c], sees[c, : c.stop], wanted[c]) for c in chunks]
        states, logits = (torch.cat(parts) for parts in zip(*found, strict=True))
        self._sees = sees[tips]  # [branches, sequence]
        order = (wanted.cumsum(dim=0) - 1)[tips]
        return states[order], logits[order.to(logits.device)]

    def step(self, going: list[int], tokens: Tensor) -> tuple[Tensor, Tensor]:
        sees = self._sees[going]
        needed = sees.any(dim=0)
        if needed.float().mean() < 0.7:  # forget what only finished branches could see
            sees = sees[:, needed]
            for layer in self._cache.layers:
                assert isinstance(layer, DynamicLayer)
                assert layer.keys is not None and layer.values is not None
                keep = needed.to(layer.keys.device)
                layer.keys, layer.values = layer.keys[:, :, keep], layer.values[:, :, keep]
        self._sees = torch.cat([sees, torch.eye(len(going), dtype=torch.bool)], dim=1)
        return self._read(tokens, self._sees, torch.ones(len(going), dtype=torch.bool))

    def _read(self, tokens: Tensor, sees: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        states, logits, _ = forward_at(
            self._model,
            self._layers,
            wanted[None],
            input_ids=tokens[None],
            position_ids=sees.sum(dim=1)[None] - 1,
            attention_mask=additive_mask(sees, self._model.dtype),
            cache=self._cache,
            use_cache=True,
        )
        return states.cpu(), logits


class Padded:
    """A row for each branch, padded on the left."""

    def __init__(self, model: TransformersModel, layers: Sequence[Layer]) -> None:
        self._model, self._layers = model, layers

    def start(self, prompts: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        rows = [torch.tensor(prompt) for prompt in prompts]
        ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
        self._mask = (ids >= 0).long()
        return self._read(ids.clamp(min=0), None)

    def step(self, going: list[int], tokens: Tensor) -> tuple[Tensor, Tensor]:
        if len(going) < len(self._mask):
            self._cache.reorder_cache(torch.tensor(going))
        self._mask = torch.nn.functional.pad(self._mask[going], (0, 1), value=1)
        return self._read(tokens[:, None], self._cache)

    def _read(self, ids: Tensor, cache: object) -> tuple[Tensor, Tensor]:
        wanted = torch.zeros_like(ids, dtype=torch.bool)
        wanted[:, -1] = True
        inputs = {"input_ids": ids, "cache": cache, "use_cache": True}
        if not self._model.is_recurrent:
            inputs["attention_mask"] = self._mask
        if self._model.takes_positions:
            inputs["position_ids"] = (self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        states, logits, self._cache = forward_at(self._model, self._layers, wanted, **inputs)
        return states.cpu(), logits


class Held:
    """A sequence for each branch, in an engine that shares their prefixes itself."""

    def __init__(self, model: Engine, layers: Sequence[Layer]) -> None:
        self._model, self._layers = model, layers

    def start(self, prompts: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        return self._read([Ask(prompt) for prompt in prompts])

    def step(self, going: list[int], tokens: Tensor) -> tuple[Tensor, Tensor]:
        rows = zip(going, tokens.tolist(), strict=True)
        return self._read([Ask([*self._ids[row], new], 1, self._held[row]) for row, new in rows])

    def _read(self, asks: list[Ask]) -> tuple[Tensor, Tensor]:
        self._ids, self._held = [ask.ids for ask in asks], list[object]()
        states, logits, self._held = self._model.read(asks, self._layers)
        return states, logits


Layout = Tree | Padded | Held
