"""Clean, corrupted and restored runs of one prompt, many to a forward pass.

Attention is causal, so a run differs from the clean one only from the first corrupted token on,
and a restored run from the corrupted one only from its first restored token on. A packed pass
holds just those tails, in one sequence behind the cached prefix. Models that can't take its mask
get a batch with a whole row for each run. Either way the clean run is in the same pass, and hooks
copy its states across, so none is ever stored.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.hf.hooks import forward_at
from groundling.engines.hf.passes import additive_mask
from groundling.engines.hf.sites import Edit, editing, find_sites
from groundling.engines.readings import require_finite

_CORRUPTED = 1  # every pass has the clean run first, and then this one


@dataclass(frozen=True)
class Corruption:
    """The corrupted tail: the prompt's tokens from the first corrupted one on."""

    tokens: list[int]
    noise: Tensor | None = None  # [tail, embedding width], added to the embeddings


@dataclass(frozen=True)
class Restoration:
    """The states of one kind that get their clean values back."""

    kind: str
    mask: Tensor  # [layers, tail] bool

    @property
    def first(self) -> int:
        return int(self.mask.any(dim=0).int().argmax())


@dataclass(frozen=True)
class _Layout:
    """The inputs of one pass, and the position of each run in it."""

    inputs: dict[str, Any]
    origins: Tensor  # [runs], the index that each run's tail would start at in the flat states
    firsts: Tensor  # [runs], how many of its tail's first tokens each run leaves out


class Runs:
    """Reads the prompt once, and then any number of interventions from `start` on.

    `memory` bounds, in bytes, what a pass needs beyond the model and the prompt's own cache.
    """

    def __init__(self, model: TransformersEngine, ids: list[int], start: int, memory: int) -> None:
        self._model, self._ids, self._start = model, torch.tensor(ids), start
        self._tail, self._sites = len(ids) - start, find_sites(model.blocks)
        self.packed = model.can_pack(len(ids))
        self._budget = _tokens_within(model, len(ids), memory)
        self.clean = self._read_prompt().float().softmax(dim=-1).cpu()  # [vocabulary]
        require_finite(self.clean)

    def restore(
        self, corruption: Corruption, restorations: Sequence[Restoration], target: int
    ) -> tuple[float, Tensor]:
        """Return the target's probability in the corrupted run, and in each restored run."""
        found = [self._run(corruption, chunk, target) for chunk in self._chunks(restorations)]
        require_finite(*found)
        return float(found[0][0]), torch.cat([each[1:] for each in found])

    def _read_prompt(self) -> Tensor:
        ids, last = self._ids[None], torch.arange(len(self._ids))[None] == len(self._ids) - 1
        if not self.packed:
            return forward_at(self._model, [], last, input_ids=ids, use_cache=False)[1][0]
        self._cache = DynamicCache()
        for part, wanted in zip(
            ids.split(self._budget, 1), last.split(self._budget, 1), strict=True
        ):
            inputs = {"input_ids": part, "cache": self._cache, "use_cache": True}
            logits = forward_at(self._model, [], wanted, **inputs)[1]
        return logits[0]

    def _chunks(self, restorations: Sequence[Restoration]) -> Iterator[list[Restoration]]:
        """Group restorations into passes within the token budget, with at least one in each."""
        whole = self._tail if self.packed else len(self._ids)
        chunk: list[Restoration] = []
        used = 2 * whole
        for restoration in restorations:
            size = whole - restoration.first if self.packed else whole
            if chunk and used + size > self._budget:
                yield chunk
                chunk, used = [], 2 * whole
            chunk.append(restoration)
            used += size
        yield chunk

    def _run(self, corruption: Corruption, chunk: list[Restoration], target: int) -> Tensor:
        """Return the target's probability in the corrupted run, then in each run of the chunk."""
        tails = torch.stack([self._ids[self._start :], torch.tensor(corruption.tokens)])
        layout = self._pack(tails, chunk) if self.packed else self._batch(tails, len(chunk))
        edits = self._copies(layout, chunk)
        if corruption.noise is not None:
            kept = torch.arange(self._tail) >= layout.firsts[_CORRUPTED:, None]
            runs, places = kept.nonzero(as_tuple=True)
            rows = layout.origins[_CORRUPTED:][runs] + places
            embedding = self._model.module.get_input_embeddings()
            edits[embedding] = partial(_add, rows, corruption.noise[places])
        wanted = torch.zeros_like(layout.inputs["input_ids"], dtype=torch.bool)
        wanted.view(-1)[layout.origins[_CORRUPTED:] + self._tail - 1] = True
        with editing(edits):
            logits = forward_at(self._model, [], wanted, **layout.inputs)[1].float()
        return (logits[:, target] - logits.logsumexp(dim=-1)).exp().cpu()

    def _pack(self, tails: Tensor, chunk: list[Restoration]) -> _Layout:
        self._cache.crop(self._start - self._cache.get_seq_length())  # back to the prefix
        firsts = torch.tensor([0, 0, *(restoration.first for restoration in chunk)])
        runs, places = (torch.arange(self._tail) >= firsts[:, None]).nonzero(as_tuple=True)
        own = (runs == runs[:, None]) & (places <= places[:, None])
        borrowed = (runs == _CORRUPTED) & (places < firsts[runs, None])
        sees = nn.functional.pad(own | borrowed, (self._start, 0), value=True)
        inputs = {
            "input_ids": tails[runs.clamp(max=_CORRUPTED), places][None],
            "position_ids": self._start + places[None],
            "attention_mask": additive_mask(sees, self._model),
            "cache": self._cache,
            "use_cache": True,
        }
        return _Layout(inputs, (self._tail - firsts).cumsum(dim=0) - self._tail, firsts)

    def _batch(self, tails: Tensor, restored: int) -> _Layout:
        runs = torch.arange(2 + restored)
        ids = self._ids.repeat(len(runs), 1)
        ids[:, self._start :] = tails[runs.clamp(max=_CORRUPTED)]
        origins = runs * len(self._ids) + self._start
        return _Layout({"input_ids": ids, "use_cache": False}, origins, torch.zeros_like(runs))

    def _copies(self, layout: _Layout, chunk: list[Restoration]) -> dict[nn.Module, Edit]:
        """Return the edits that copy the clean run's states into the runs that restore them."""
        clean, _, *origins = layout.origins.tolist()
        pairs = defaultdict[nn.Module, list[tuple[int, int]]](list)
        for origin, restoration in zip(origins, chunk, strict=True):
            for layer, place in restoration.mask.nonzero().tolist():
                pairs[self._sites[restoration.kind][layer]].append((clean + place, origin + place))
        # One transfer to the device serves every site.
        everything = torch.tensor([*chain(*pairs.values())], device=self._model.device)
        parts = everything.split([len(rows) for rows in pairs.values()]) if pairs else []
        return {site: partial(_copy, *part.T) for site, part in zip(pairs, parts, strict=True)}


@torch.no_grad()
def embedding_std(model: TransformersEngine) -> tuple[float, int]:
    """Return the standard deviation of the input embeddings, and their width."""
    embedding = model.module.get_input_embeddings()
    size = len(embedding.weight)
    sample = embedding(torch.arange(0, size, size // 4096 + 1, device=model.device))
    return float(sample.float().std()), sample.shape[-1]


def _copy(sources: Tensor, targets: Tensor, states: Tensor) -> None:
    states.index_copy_(
        0, targets.to(states.device), states.index_select(0, sources.to(states.device))
    )


def _add(rows: Tensor, noise: Tensor, states: Tensor) -> None:
    states[rows.to(states.device)] += noise.to(states)


def _tokens_within(model: TransformersEngine, length: int, memory: int) -> int:
    """Return how many tokens fit a pass of `memory` bytes, by a generous float32 estimate."""
    config, most = model.config, model.budget
    scores = 3 * getattr(config, "num_attention_heads", 1) * (length + most)
    cache_and_mlp = (2 * model.depth + 24) * model.width
    return max(1, min(most, memory // (4 * (scores + cache_and_mlp + 2 * config.vocab_size))))
