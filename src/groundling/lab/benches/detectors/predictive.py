"""Predictive probability and predictive entropy, pooled over a span's tokens."""

from collections.abc import Callable

import torch
from torch import Tensor

from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.texts import Text

# The `pp` names pool the probability, so its maximum is the minimum of the surprisal.
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "pp-max": torch.min,
    "pp-min": torch.max,
    "pp-mean": torch.mean,
    "pe-max": torch.max,
    "pe-min": torch.min,
    "pe-mean": torch.mean,
}


class Predictive(Detector):
    layers = ()

    def score(self, text: Text) -> Values:
        values = text.surprisal if self.kind.startswith("pp") else text.entropy
        return [float(POOLINGS[self.kind](values[text.tokens(span)])) for span in text.spans]
