"""Recognise a quantised copy of a model by its states, since its weights differ."""

import math
from collections.abc import Sequence

import torch

from groundling.engines.base import Engine, Query

_TEXT = (
    "The lighthouse at Porthcawl was built in 1860, of cast iron. Its keeper, Mrs Okonkwo, asked: "
    "what is 17 times 3? Nobody in Lisbon or Kyoto could say why the tide had turned so early."
)
_TOKENS, _COLUMNS = 24, 16
MAX_DRIFT = 0.2  # Q4_K_M has 0.15 on the default model; Q2_K, and its base model, 0.3


def sample_states(model: Engine, block: int) -> tuple[float, ...]:
    """Return a few values of a block's states over a fixed text."""
    ids = model.tokenizer.encode_answer(_TEXT)[0][: model.window]
    states = model.forward([Query(ids, min(_TOKENS, len(ids)))], [block]).states[:, 0]
    chosen = states[:, :: max(model.width // _COLUMNS, 1)]
    return tuple(float(f"{value:.4g}") for value in chosen.flatten().tolist())


def drift(model: Engine, block: int, sample: Sequence[float]) -> float:
    """Return the relative distance from `sample` to the model's states; infinite if unknown."""
    if not (sample and model.shows(block)):
        return math.inf
    own = sample_states(model, block)
    if len(own) != len(sample):
        return math.inf
    ours, theirs = torch.tensor(own), torch.tensor(sample)
    return float((ours - theirs).norm() / theirs.norm())
