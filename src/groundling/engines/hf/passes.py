"""Lay queries out for forward passes of a transformers model. Every layout is exact.

Packed, their tokens form a tree in one row, with a mask that lets each token see its ancestors
alone, so a shared prefix is neither read nor stored twice. Padded, each has a row. A model with a
running state gets neither, as that can't be shared or cut back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from groundling.engines.base import KVCache, Output, Query, joined
from groundling.engines.hf.cache import RecurrentState, Store, StoredTokens, in_use, packed, padded
from groundling.engines.hf.hooks import forward_at
from groundling.engines.readings import Layer

if TYPE_CHECKING:
    from groundling.engines.hf.engine import TransformersEngine

# A packed token attends to every column, so padded rows are faster until they take this many times
# as many columns. On a CPU, packing costs more as the rows get many.
_MAX_WASTE, _MAX_WASTE_MANY_ROWS, _MANY_ROWS = 1.5, 3, 32
_MAX_PADDING = 4096  # tokens in a batch; beyond that, a second pass costs less than the copying


@dataclass(frozen=True)
class _Job:
    number: int  # among the queries
    query: Query
    known: int  # tokens that needn't be read

    @property
    def new(self) -> list[int]:
        return self.query.ids[self.known :]

    @property
    def past(self) -> StoredTokens:
        assert isinstance(self.query.cache, StoredTokens)
        return self.query.cache.first(self.known)


class Passes:
    """Runs the queries of one `forward` call, in as few passes as it can."""

    def __init__(self, model: "TransformersEngine", layers: Sequence[Layer], budget: int) -> None:
        self._model, self._layers, self._budget = model, layers, budget

    def run(self, queries: Sequence[Query]) -> Output:
        jobs = [
            _Job(number, query, query.cached if self._reuses(query) else 0)
            for number, query in enumerate(queries)
        ]
        batches = [
            batch
            for _, alike in groupby(sorted(jobs, key=self._kind), self._kind)
            for batch in self._read(list(alike))
        ]
        found = joined([output for _, output in batches])
        done = [job for batch, _ in batches for job in batch]
        if (numbers := [job.number for job in done]) == sorted(numbers):
            return found
        sizes = [job.query.last for job in done]
        rows = zip(found.states.split(sizes), found.logits.split(sizes), found.caches, strict=True)
        placed = dict(zip(numbers, rows, strict=True))
        return joined([Output(*placed[n][:2], [placed[n][2]]) for n in range(len(jobs))])

    def _reuses(self, query: Query) -> bool:
        return isinstance(query.cache, StoredTokens) and self._model.keeps_columns(len(query.ids))

    def _kind(self, job: _Job) -> tuple[bool, bool, bool]:
        """Return a job's batching key. Prefill and decoding are kept in separate passes."""
        model, length = self._model, len(job.query.ids)
        decodes = 0 < job.known == length - 1
        return model.keeps_columns(length), model.can_pack(length), decodes

    def _read(self, jobs: list[_Job]) -> Iterator[tuple[list[_Job], Output]]:
        keeps_columns, can_pack, decodes = self._kind(jobs[0])
        if not keeps_columns:
            yield from (([job], self._recurrent(job.query)) for job in jobs if job.query.last == 1)
            for batch in self._batches_by_length([job for job in jobs if job.query.last > 1]):
                yield batch, self._uncached(batch)
        elif can_pack and len(jobs) > 1 and not (decodes and _padding_is_faster(jobs, self._model)):
            found = self._packed(jobs)
            if not found.logits.amax(dim=-1).isfinite().all():  # no mask holds an overflow back
                found = joined([self._padded([_Job(0, job.query, 0)]) for job in jobs])
            yield jobs, found
        else:
            yield from ((batch, self._padded(batch)) for batch in self._batches_by_length(jobs))

    def _batches_by_length(self, jobs: list[_Job]) -> Iterator[list[_Job]]:
        batch: list[_Job] = []
        for job in sorted(jobs, key=lambda job: (not job.known, -len(job.new), -job.known)):
            if batch and not self._fit_one_batch([*batch, job]):
                yield batch
                batch = []
            batch.append(job)
        if batch:
            yield batch

    def _fit_one_batch(self, jobs: list[_Job]) -> bool:
        known, new = [job.known for job in jobs], len(jobs[0].new)
        length, model = max(known) + new, self._model
        return (
            len(jobs) * new <= self._budget
            and len(jobs) * max(known) - sum(known) <= _MAX_PADDING
            and all(known) == any(known)
            and model.fits(length)
            and model.keeps_columns(length) == model.keeps_columns(len(jobs[0].query.ids))
        )

    def _packed(self, jobs: list[_Job]) -> Output:
        store, places = packed([job.past for job in jobs if job.known])
        base, earlier = store.columns, iter(places)
        nodes: dict[tuple[int, int], int] = {}  # (the parent's column, a token) -> its column
        tree: list[tuple[int, int, int]] = []  # a node's token, its position, a job that has it
        paths = []
        for owner, job in enumerate(jobs):
            past = next(earlier) if job.known else torch.zeros(0, dtype=torch.long)
            path = [int(past[-1]) if job.known else -1]
            for position, token in enumerate(job.new, job.known):
                path.append(nodes.setdefault((path[-1], token), base + len(nodes)))
                if len(nodes) > len(tree):
                    tree.append((token, position, owner))
            paths.append(torch.cat([past, torch.tensor(path[1:])]))
        tokens, positions, owners = torch.tensor(tree).T
        columns = torch.arange(base + len(tree))
        on_path = torch.zeros(len(jobs), len(columns), dtype=torch.bool)
        for row, whole in zip(on_path, paths, strict=True):
            row[whole] = True
        tips = torch.cat([p[-job.query.last :] for p, job in zip(paths, jobs, strict=True)]) - base
        wanted = torch.zeros(len(tree), dtype=torch.bool).index_fill_(0, tips, 1)

        def inputs(chunk: slice) -> dict[str, Tensor]:
            own = columns[base:][chunk, None]
            seen = columns[: int(own[-1]) + 1]
            mask = additive_mask(on_path[owners[chunk], : len(seen)] & (seen <= own), self._model)
            return {"position_ids": positions[None, chunk], "attention_mask": mask}

        states, logits = self._in_chunks(store, tokens[None], wanted[None], inputs)
        if not torch.equal(order := (wanted.cumsum(dim=0) - 1)[tips], torch.arange(len(states))):
            states, logits = states[order], logits[order.to(logits.device)]
        rows = zip(jobs, paths, strict=True)
        return Output(
            states, logits, [StoredTokens(job.query.ids, store, 0, at) for job, at in rows]
        )

    def _padded(self, jobs: list[_Job]) -> Output:
        store = padded([job.past for job in jobs]) if jobs[0].known else Store(len(jobs))
        (ids, wanted), base = _right_padded(jobs), store.columns
        known = torch.tensor([[job.known] for job in jobs])
        columns = torch.arange(base + ids.shape[1])
        mask = (columns >= base - known).long()

        def inputs(chunk: slice) -> dict[str, Tensor]:
            found = {"attention_mask": mask[:, : base + chunk.stop]}
            if self._model.takes_positions:
                found["position_ids"] = known + columns[: ids.shape[1]][chunk]
            return found

        caches: list[KVCache] = [
            StoredTokens(job.query.ids, store, row, columns[base - job.known : base + len(job.new)])
            for row, job in enumerate(jobs)
        ]
        states, logits = self._in_chunks(store, ids, wanted, inputs)
        return Output(states, logits, caches)

    def _in_chunks(self, store: Store, ids: Tensor, wanted: Tensor, inputs: Any) -> list[Tensor]:
        """Run a pass in chunks of the token budget, which only a single row can exceed."""
        found = []
        for start in range(0, ids.shape[1], self._budget):
            chunk = slice(start, start + self._budget)
            found.append(self._pass(ids[:, chunk], wanted[:, chunk], store.cache, **inputs(chunk)))
        store.columns += ids.shape[1]
        states, logits, _ = zip(*found, strict=True)
        return [torch.cat(parts) if len(parts) > 1 else parts[0] for parts in (states, logits)]

    def _recurrent(self, query: Query) -> Output:
        past, ids, cache = query.cache, query.ids, None
        if isinstance(past, RecurrentState) and past.cache is not None and past.ids == ids[:-1]:
            ids, cache, past.cache = ids[-1:], past.cache, None
        last = torch.arange(len(ids))[None] == len(ids) - 1
        states, logits, cache = self._pass(torch.tensor([ids]), last, cache)
        return Output(states, logits, [RecurrentState(query.ids, cache)])

    def _uncached(self, jobs: list[_Job]) -> Output:
        states, logits, _ = self._pass(*_right_padded(jobs), None, use_cache=False)
        return Output(states, logits, [KVCache([]) for _ in jobs])

    def _pass(
        self, ids: Tensor, wanted: Tensor, cache: Any, use_cache: bool = True, **inputs: Any
    ) -> tuple[Tensor, Tensor, Any]:
        inputs |= {"input_ids": ids, "cache": cache, "use_cache": use_cache}
        states, logits, cache = forward_at(self._model, self._layers, wanted, **inputs)
        return states.cpu(), logits.float(), cache


def additive_mask(sees: Tensor, model: "TransformersEngine") -> Tensor:
    """Convert a boolean mask [queries, keys] to an additive one, [1, 1, queries, keys].

    Eager attention would silently add a boolean mask to its scores.
    """
    mask = torch.zeros(sees.shape, dtype=(dtype := model.module.dtype))
    return mask.masked_fill_(~sees, torch.finfo(dtype).min)[None, None]


def _padding_is_faster(jobs: list[_Job], model: "TransformersEngine") -> bool:
    many = len(jobs) >= _MANY_ROWS and model.device.type == "cpu"
    columns = sum(int(used.sum()) for used in in_use([job.past for job in jobs]).values())
    cells = len(jobs) * max(job.known for job in jobs)
    return cells <= (_MAX_WASTE_MANY_ROWS if many else _MAX_WASTE) * columns


def _right_padded(jobs: list[_Job]) -> tuple[Tensor, Tensor]:
    """Return the new tokens, padded on the right, and a mask of those whose output is wanted."""
    ids = pad_sequence([torch.tensor(job.new) for job in jobs], batch_first=True)
    ends, last = torch.tensor([[len(job.new), job.query.last] for job in jobs]).T[..., None]
    places = torch.arange(ids.shape[1])
    return ids, (places >= ends - last) & (places < ends)
