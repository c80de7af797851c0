"""Lookback Lens (Chuang et al.): how much each head attends to the prompt, not the answer."""

from typing import Any

import numpy as np

from groundling.lab.benches.detectors.learner import Learner, sklearn
from groundling.lab.benches.texts import Text
from groundling.lab.stats import Floats


class Lookback(Learner):
    layers, attention, context = (), True, True

    def score(self, text: Text) -> Floats:
        ratios = text.read.attention["lookback"].flatten(1).float()
        return np.stack([ratios[text.tokens(span)].mean(dim=0).numpy() for span in text.spans])

    def classifier(self) -> Any:
        return sklearn.linear_model.LogisticRegression(max_iter=1000)
