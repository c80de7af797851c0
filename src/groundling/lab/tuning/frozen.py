"""Examples after the verifier's frozen blocks, computed once and kept on disk."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import safetensors.torch
import torch

from groundling.answer import NO_CLAIM, NOT_STATED
from groundling.files.runs import digest
from groundling.files.saving import atomic_write
from groundling.lab.tuning.example import ClaimExample
from groundling.support.models.reader import Prepared, Reader, Selected

# Tokens of passages. Where the deciding ones are known, or none decides, a few are enough.
_ROOM_WITH_LABELS, _ROOM_WITHOUT = (56, 128), 168
_BATCH, _PARTS = 8, ("states", "priors", "sizes", "places")


class Frozen(NamedTuple):
    example: ClaimExample
    prepared: Prepared
    places: list[int]  # of its passages, in the example's index


def frozen(
    reader: Reader, examples: Sequence[ClaimExample], folder: Path, room: int = _ROOM_WITHOUT
) -> list[Frozen]:
    """Each example has a file of its own, so a change to the data keeps the work on the rest."""
    folder.mkdir(exist_ok=True)
    layout, draw = reader.layout, Random(0)
    keys = (digest([layout.model, layout.blind, e.claim[:3], e.sources]) for e in examples)
    placed = [(e, folder / f"{k[:16]}.safetensors") for e, k in zip(examples, keys, strict=True)]
    missing = [(example, path) for example, path in placed if not path.exists()]
    for start in range(0, len(missing), _BATCH):
        batch = {
            path: _selected(reader, e, draw, room) for e, path in missing[start : start + _BATCH]
        }
        for path, prepared in zip(batch, reader.prepare([*batch.values()]), strict=True):
            _store(prepared, [*batch[path].chosen], path)
    return [_stored(example, path, reader.model.device) for example, path in placed]


def _store(prepared: Prepared, places: list[int], path: Path) -> None:
    counts = torch.tensor([prepared.lead, *prepared.sizes])
    tensors = prepared.states.half(), prepared.priors, counts, torch.tensor(places)
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(dict(zip(_PARTS, tensors, strict=True))))


def _stored(example: ClaimExample, path: Path, device: torch.device) -> Frozen:
    tensors = safetensors.torch.load_file(path, str(device))
    states, priors, counts, places = (tensors[part] for part in _PARTS)
    lead, *sizes = counts.tolist()
    return Frozen(example, Prepared(states.float(), sizes, lead, priors), places.tolist())


def _selected(reader: Reader, example: ClaimExample, draw: Random, room: int) -> Selected:
    """The deciding passages are always among them, so that the label holds for what is read."""
    index, given = example.index, example.deciding_places
    found = reader.candidates(example.claim, index)
    is_labelled = given or example.allowed in ({NO_CLAIM}, {NOT_STATED})
    room = draw.randint(*_ROOM_WITH_LABELS) if is_labelled else room
    return Selected(example.claim, index, found.sections, reader.select(found, index, room, given))
