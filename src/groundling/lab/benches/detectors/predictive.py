"""Predictive probability and predictive entropy, pooled over a span's tokens."""

from collections.abc import Callable

import torch
from torch import Tensor

from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.texts import Text

_SURPRISAL, _ENTROPY = 0, 1
# The names pool the probability, so the highest one is the least surprisal.
POOLINGS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "pp-max": (_SURPRISAL, torch.min),
    "pp-min": (_SURPRISAL, torch.max),
    "pp-mean": (_SURPRISAL, torch.mean),
    "pe-max": (_ENTROPY, torch.max),
    "pe-min": (_ENTROPY, torch.min),
    "pe-mean": (_ENTROPY, torch.mean),
}


class Predictive(Detector):
    layers = ()

    def score(self, text: Text) -> Values:
        (column, pool), uncertainty = POOLINGS[self.kind], text.read.readings.uncertainty
        return [float(pool(uncertainty[text.tokens(span), column])) for span in text.spans]
