"""Read answers that exist already, in batches."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from groundling.engines.engine import Ask, Engine
from groundling.engines.hf.engine import LanguageModel, TransformersModel
from groundling.engines.hf.hooks import forward_at
from groundling.engines.readings import Layer, Readings, doubt

Pair = tuple[list[int], list[int]]  # a prompt's tokens and its answer's

# Tokens a pass. A CPU gains nothing from more, and the logits grow with it.
_CPU_BUDGET, _ACCELERATOR_BUDGET = 512, 4096


def replay(
    model: LanguageModel, pairs: Sequence[Pair], layers: Sequence[Layer]
) -> Iterator[tuple[int, Readings]]:
    """Yield each pair's index and the readings of its answer, in any order."""
    budget = token_budget(model)
    if isinstance(model, Engine):
        yield from _in_turn(model, pairs, layers, budget)
        return
    for batch in _batches([len(prompt) + len(answer) for prompt, answer in pairs], budget):
        readings = _read(model, [pairs[index] for index in batch], layers, budget)
        yield from zip(batch, readings, strict=True)


def token_budget(model: LanguageModel) -> int:
    return _CPU_BUDGET if model.device.type == "cpu" else _ACCELERATOR_BUDGET


def _in_turn(
    model: Engine, pairs: Sequence[Pair], layers: Sequence[Layer], budget: int
) -> Iterator[tuple[int, Readings]]:
    """In sorted order, so that each starts from what it has in common with the last."""
    held = None
    for index in sorted(range(len(pairs)), key=pairs.__getitem__):
        prompt, answer = pairs[index]
        ids, states, doubts = prompt + answer, [], []
        following = torch.tensor([*ids[1:], 0])
        for start in range(len(prompt) - 1, len(ids), budget):
            stop = min(start + budget, len(ids))
            found, logits, (held,) = model.read([Ask(ids[:stop], stop - start, held)], layers)
            states.append(found)
            doubts.append(doubt(logits, following[start:stop]))
        yield index, Readings(answer, torch.cat(states), torch.cat(doubts)[:-1])


def _batches(lengths: list[int], budget: int) -> Iterator[list[int]]:
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def _read(
    model: TransformersModel, pairs: list[Pair], layers: Sequence[Layer], budget: int
) -> Iterator[Readings]:
    # Padding goes on the right, where causal attention never sees it and no position shifts.
    ids = pad_sequence(
        [torch.tensor(prompt + answer) for prompt, answer in pairs], batch_first=True
    )
    wanted = torch.zeros_like(ids, dtype=torch.bool)
    for row, (prompt, answer) in enumerate(pairs):
        wanted[row, len(prompt) - 1 : len(prompt) + len(answer)] = True
    following = ids.roll(-1, dims=1)

    # Only a row that is alone in its batch can exceed the budget, so chunks keep the rows in order.
    length = ids.shape[1]
    step = length if model.is_recurrent else budget
    cache = None
    states: list[Tensor] = []
    doubts: list[Tensor] = []
    for start in range(0, length, step):
        chunk = slice(start, start + step)
        found, logits, cache = forward_at(
            model,
            layers,
            wanted[:, chunk],
            input_ids=ids[:, chunk],
            attention_mask=torch.ones_like(ids[:, : chunk.stop]),
            cache=cache,
            use_cache=length > step,
        )
        states.append(found.cpu())
        doubts.append(doubt(logits, following[:, chunk][wanted[:, chunk]]).cpu())

    sizes = wanted.sum(dim=1).tolist()
    rows = zip(pairs, torch.cat(states).split(sizes), torch.cat(doubts).split(sizes), strict=True)
    for (_, answer), row_states, row_doubt in rows:
        yield Readings(answer, row_states, row_doubt[:-1])
