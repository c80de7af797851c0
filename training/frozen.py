"""Shards of examples after the verifier's frozen blocks, computed once and kept on disk."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import safetensors.torch
import torch
from examples import Example
from torch import Tensor

from groundling.files.runs import digest
from groundling.files.saving import atomic_write
from groundling.support.models.reader import Prepared, Reader

SHARD_SIZE = 320
# Tokens of passages. Where the deciding ones are known, a few others beside them are enough.
_ROOM_WITH_LABELS, _ROOM_WITHOUT = (56, 128), 168
_BATCH = 8


class Frozen(NamedTuple):
    example: Example
    prepared: Prepared
    places: list[int]  # of its passages, in the example's index


def shards(examples: Sequence[Example]) -> list[list[Example]]:
    """Deal the examples into shards that are alike. A group stays whole, to share its evidence."""
    groups: dict[tuple[str, str], list[Example]] = {}
    for each in examples:
        groups.setdefault((each.part, each.group), []).append(each)
    found: list[list[Example]] = [[] for _ in range(max(1, len(examples) // SHARD_SIZE))]
    for key in sorted(groups, key=lambda key: (key[0], digest([key]))):
        min(found, key=len).extend(groups[key])
    return found


def frozen(reader: Reader, examples: Sequence[Example], folder: Path, as_in_use: bool) -> list[Frozen]:
    """With `as_in_use` the selector alone picks the passages; otherwise the labels help it."""
    claims = [(each.claim, each.sources) for each in examples]
    path = folder / f"{digest([repr(reader.layout), claims, as_in_use])[:16]}.safetensors"
    if not path.exists():
        tensors, draw = dict[str, Tensor](), Random(0)
        for start in range(0, len(examples), _BATCH):
            batch = [_selected(reader, e, draw, as_in_use) for e in examples[start : start + _BATCH]]
            for number, (given, each) in enumerate(zip(batch, reader.prepare(batch), strict=True), start):
                tensors[f"{number}.states"], tensors[f"{number}.priors"] = each.states.half(), each.priors
                tensors[f"{number}.sizes"] = torch.tensor([each.lead, *each.sizes])
                tensors[f"{number}.places"] = torch.tensor([*given[3]])
        with atomic_write(path) as file:
            file.write(safetensors.torch.save(tensors))
    stored, found = safetensors.torch.load_file(path, str(reader.model.device)), []
    for number, example in enumerate(examples):
        lead, *sizes = stored[f"{number}.sizes"].tolist()
        prepared = Prepared(stored[f"{number}.states"].float(), sizes, lead, stored[f"{number}.priors"])
        found.append(Frozen(example, prepared, stored[f"{number}.places"].tolist()))
    return found


def _selected(reader: Reader, example: Example, draw: Random, as_in_use: bool) -> tuple:
    index, found = example.index, reader.candidates(example.claim, example.index)
    given, room = [], reader.layout.room
    if not as_in_use:
        given = example.deciding_places
        is_labelled = given or example.key is None
        room = draw.randint(*_ROOM_WITH_LABELS) if is_labelled else _ROOM_WITHOUT
    return example.claim, index, found.sections, reader.select(found, index, room, given)
