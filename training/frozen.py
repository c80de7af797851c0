"""Shards of examples after the verifier's frozen blocks, computed once and kept on disk."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from examples import Example
from groundling.answer import NO_CLAIM, NOT_STATED
from groundling.files.runs import digest
from groundling.files.saving import atomic_write
from groundling.support.models.reader import Prepared, Reader, Selected

SHARDS = 28
# Tokens of passages. Where the deciding ones are known, or none decides, a few are enough.
_ROOM_WITH_LABELS, _ROOM_WITHOUT = (56, 128), 168
_BATCH, _PARTS = 8, ("states", "priors", "sizes", "places")


class Frozen(NamedTuple):
    example: Example
    prepared: Prepared
    places: list[int]  # of its passages, in the example's index


def shards(examples: Sequence[Example]) -> list[list[Example]]:
    """Deal the examples into shards that are alike. A group stays whole, to share its evidence."""
    groups: dict[tuple[str, str], list[Example]] = {}
    for each in examples:
        groups.setdefault((each.part, each.group), []).append(each)
    found: list[list[Example]] = [[] for _ in range(SHARDS)]
    for key in sorted(groups, key=lambda key: (key[0], digest([key]))):
        min(found, key=len).extend(groups[key])
    return found


def frozen(reader: Reader, examples: Sequence[Example], folder: Path) -> list[Frozen]:
    claims = [(each.claim[:3], each.sources) for each in examples]
    path = folder / f"{digest([repr(reader.layout), claims])[:16]}.safetensors"
    if not path.exists():
        with atomic_write(path) as file:
            file.write(safetensors.torch.save(dict(_tensors(reader, examples))))
    stored, found = safetensors.torch.load_file(path, str(reader.model.device)), []
    for number, example in enumerate(examples):
        states, priors, counts, places = (stored[f"{number}.{part}"] for part in _PARTS)
        lead, *sizes = counts.tolist()
        found.append(
            Frozen(example, Prepared(states.float(), sizes, lead, priors), places.tolist())
        )
    return found


def _tensors(reader: Reader, examples: Sequence[Example]) -> Iterator[tuple[str, Tensor]]:
    draw = Random(0)
    for start in range(0, len(examples), _BATCH):
        batch = [_selected(reader, each, draw) for each in examples[start : start + _BATCH]]
        for number, (given, each) in enumerate(zip(batch, reader.prepare(batch), strict=True)):
            counts, places = torch.tensor([each.lead, *each.sizes]), torch.tensor([*given.chosen])
            names = (f"{start + number}.{part}" for part in _PARTS)
            yield from zip(names, (each.states.half(), each.priors, counts, places), strict=True)


def _selected(reader: Reader, example: Example, draw: Random) -> Selected:
    """The deciding passages are always among them, so that the label holds for what is read."""
    index, given = example.index, example.deciding_places
    found = reader.candidates(example.claim, index)
    is_labelled = given or example.allowed in ({NO_CLAIM}, {NOT_STATED})
    room = draw.randint(*_ROOM_WITH_LABELS) if is_labelled else _ROOM_WITHOUT
    return Selected(example.claim, index, found.sections, reader.select(found, index, room, given))
