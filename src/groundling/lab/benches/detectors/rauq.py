"""RAUQ (Vazhentsev et al.): confidence, propagated by the attention to the previous token."""

import math

import torch
from torch import Tensor

from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.texts import Text

# The weight of a token's own probability, as the authors' code sets it.
_CHAT, _BASE = 0.5, 0.2


class Rauq(Detector):
    layers, attention = (), True

    def score(self, text: Text) -> Values:
        previous, surprisal = text.read.attention["previous"], text.surprisal
        depth, own = previous.shape[1], _CHAT if self.harness.model.tokenizer.is_chat else _BASE
        middle = previous[:, depth // 3 : math.ceil(depth * 2 / 3) + 1]
        uncertainty = -confidence(surprisal.double().neg().exp(), middle.double(), own).log()
        return [1 + float(uncertainty[text.tokens(span)].mean(dim=0).max()) for span in text.spans]


def confidence(probability: Tensor, previous: Tensor, own: float) -> Tensor:
    """Return each token's recurrent confidence in each block.

    Each block uses the head that attends most to the previous token over this answer.

    probability [tokens], previous [tokens, blocks, heads] -> [tokens, blocks]
    """
    heads = previous[1:].sum(dim=0).argmax(dim=-1)
    weights = previous[:, torch.arange(len(heads)), heads]
    rows = [probability[0].expand(len(heads))]
    for p, weight in zip(probability[1:], weights[1:], strict=True):
        rows.append(own * p + (1 - own) * weight * rows[-1])
    return torch.stack(rows)
