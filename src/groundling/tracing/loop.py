"""Tracing as it is defined, one forward pass for each intervention.

It is the oracle of the tests and the baseline of the benchmark. As in the published code, a pass
is a batch of two, the clean prompt and the corrupted one, with logits at every token.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.hf.interventions import Corruption, Restoration
from groundling.engines.hf.sites import Edit, editing, find_sites


@torch.no_grad()
def restore_in_a_loop(
    model: TransformersEngine,
    ids: list[int],
    corruption: Corruption,
    restorations: Sequence[Restoration],
    target: int,
) -> tuple[float, Tensor]:
    """Return the target's probability in the corrupted run, and in each restored run."""
    start, sites = len(ids) - len(corruption.tokens), find_sites(model.blocks)
    batch = torch.tensor([ids, ids[:start] + corruption.tokens], device=model.device)

    def add_noise(states: Tensor) -> None:
        if corruption.noise is not None:
            states.view(2, len(ids), -1)[1, start:] += corruption.noise.to(states)

    def copy(tokens: Tensor, states: Tensor) -> None:
        clean, corrupted = states.view(2, len(ids), -1)[:, start:]
        corrupted[tokens] = clean[tokens]

    def run(restoration: Restoration | None) -> float:
        edits: dict[torch.nn.Module, Edit] = {model.module.get_input_embeddings(): add_noise}
        if restoration:
            for site, tokens in zip(sites[restoration.kind], restoration.mask, strict=True):
                edits[site] = partial(copy, tokens)
        with editing(edits):
            logits = model.module(batch, use_cache=False).logits
        return float(logits[1, -1].float().softmax(dim=-1)[target])

    return run(None), torch.tensor([run(restoration) for restoration in restorations])
