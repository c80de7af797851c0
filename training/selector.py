"""Train the head that picks a claim's passages, on the passages that the labels call deciding."""

from collections.abc import Sequence
from random import Random

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from groundling.lab.tuning.example import ClaimExample
from groundling.support.models.reader import Reader

_EXAMPLES, _STEPS = 2500, 400


def train_selector(reader: Reader, examples: Sequence[ClaimExample]) -> None:
    labelled = [each for each in examples if each.deciding and not each.is_held_out]
    kept = sorted(Random(0).sample(range(len(labelled)), min(_EXAMPLES, len(labelled))))
    features, targets = [], []
    for example in (labelled[at] for at in kept):
        found = reader.candidates(example.claim, example.index)
        features.append(found.features)
        targets.append(
            torch.isin(torch.tensor(found.places), torch.tensor(example.deciding_places))
        )
    x, y = (torch.cat(each).float().to(reader.model.device) for each in (features, targets))
    optimiser = torch.optim.AdamW(reader.heads.selector.parameters(), 0.03)
    for _ in range(_STEPS):
        optimiser.zero_grad()
        log_loss(reader.heads.selector(x)[:, 0], y).backward()
        optimiser.step()


def selector_recall(
    reader: Reader, examples: Sequence[ClaimExample], rooms: Sequence[int]
) -> list[float]:
    """Return, for each room, the share of held-out claims that get all their deciding passages."""
    hits = []
    for each in (each for each in examples if each.deciding and each.is_held_out):
        found, wanted = reader.candidates(each.claim, each.index), {*each.deciding_places}
        hits.append([wanted <= reader.select(found, each.index, room).keys() for room in rooms])
    return [round(share, 3) for share in torch.tensor(hits).float().mean(dim=0).tolist()]
