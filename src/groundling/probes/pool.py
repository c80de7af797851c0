"""Pool tokens' log-odds into their sentence's, a token at a time."""

import math

# The weight of the riskiest token among the claims. It stands in where nothing is claimed.
PEAK_WEIGHT = 0.01


class Pool:
    """The average of the highest log-odds and the mean over the tokens that claim something.

    The peak alone would grow with a sentence's length, and the mean alone hide one wrong name.
    """

    def __init__(self, per_token: bool) -> None:
        self._per_token = per_token  # if not, each token's log-odds are of the sentence so far
        self._peak, self._total, self._weight = -math.inf, 0.0, 0.0

    def push(self, logit: float, weight: float) -> float:
        """Add a token, and return the log-odds of the sentence so far."""
        self._peak = max(self._peak, logit)
        self._total, self._weight = self._total + weight * logit, self._weight + weight
        mean = (self._total + PEAK_WEIGHT * self._peak) / (self._weight + PEAK_WEIGHT)
        return (self._peak + mean) / 2 if self._per_token else logit
