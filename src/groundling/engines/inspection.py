"""Read an answer with its logits and attention, which `replay` leaves out to be fast."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from groundling.engines.engine import Ask, Engine, common_prefix
from groundling.engines.hf.engine import LanguageModel, TransformersModel, require_transformers
from groundling.engines.hf.hooks import forward_at
from groundling.engines.hf.sites import find_attention
from groundling.engines.readings import Layer, Readings, doubt, require_finite
from groundling.engines.replay import token_budget
from groundling.errors import ModelError

# Is shown each block's weights in turn: [heads, the prompt's last token and the answer's, all]
Attend = Callable[[Tensor], object]


class Inspector:
    """What a prompt has in common with the one before it isn't read again."""

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._cache = model, DynamicCache()
        self._held: list[int] = []
        self._hold: object = None  # an engine's, in place of those two

    def read(
        self, prompt: list[int], answer: list[int], layers: Sequence[Layer], attend: Attend | None
    ) -> tuple[Readings, Tensor]:
        """The answer's readings, and the logits that predicted its tokens."""
        ids, count, model = prompt + answer, len(answer) + 1, self._model
        if isinstance(model, Engine) and not attend:
            states, logits, (self._hold,) = model.read([Ask(ids, count, self._hold)], layers)
        else:
            model = require_transformers(model, "Attention")
            start = 0 if model.is_recurrent else self._prefill(model, prompt[:-1])
            with _attending(model, attend, count):
                states, logits = self._forward(model, ids, start, layers, count)
            self._held = ids
        doubts = doubt(logits[:-1], torch.tensor(answer))
        require_finite(states, doubts)
        return Readings(answer, states.cpu(), doubts.cpu()), logits[:-1]

    def _prefill(self, model: TransformersModel, ids: list[int]) -> int:
        """Bring the cache to within one pass of the end of `ids`, and return its length."""
        held, self._held = self._held, []  # if a pass fails, the next starts afresh
        if not (start := common_prefix(held, ids)):
            self._cache = DynamicCache()
        elif start < len(held):
            self._cache.crop(start - len(held))
        step = token_budget(model)
        while len(ids) - start > step:
            self._forward(model, ids[: start + step], start, [], 1)
            start += step
        return start

    def _forward(
        self,
        model: TransformersModel,
        ids: list[int],
        start: int,
        layers: Sequence[Layer],
        count: int,
    ) -> tuple[Tensor, Tensor]:
        tokens = torch.tensor([ids])
        wanted = torch.arange(start, len(ids))[None] >= len(ids) - count
        cache = None if model.is_recurrent else self._cache
        return forward_at(
            model,
            layers,
            wanted,
            input_ids=tokens[:, start:],
            attention_mask=torch.ones_like(tokens),
            cache=cache,
            use_cache=cache is not None,
        )[:2]


@contextmanager
def _attending(model: TransformersModel, attend: Attend | None, queries: int) -> Iterator[None]:
    """Hooks see one block's weights at a time, where `output_attentions` would keep them all."""
    if attend is None:
        yield
        return
    hidden = ModelError(f"{model.name} doesn't show attention weights for every block.")

    def show(_module: Any, _inputs: Any, output: Any) -> None:
        if not (isinstance(output, tuple) and isinstance(output[1], Tensor)):
            raise hidden
        attend(output[1][0, :, -queries:].float())

    if not (modules := find_attention(model)):
        raise hidden
    with ExitStack() as cleanup:
        config = model.config
        cleanup.callback(setattr, config, "_attn_implementation", config._attn_implementation)
        config._attn_implementation = "eager"  # fused kernels never form the weights
        for module in modules:
            cleanup.enter_context(module.register_forward_hook(show))
        yield
