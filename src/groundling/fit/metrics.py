"""How well scores separate wrong from right, and how well they mean what they say."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def auroc(scores: Floats, wrong: Flags) -> float:
    """The chance that a wrong example outscores a right one; a tie counts half."""
    right = np.sort(scores[~wrong])
    below = sum(np.searchsorted(right, scores[wrong], side).sum() for side in ("left", "right"))
    return float(below / (2 * len(right) * wrong.sum()))


def calibration_error(risks: Floats, wrong: Flags, bins: int = 10) -> float:
    """The mean gap between risk and error rate, over equal-width bins, weighted by their size."""
    bin_of = np.minimum((risks * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_of, weights=risks - wrong)).sum() / len(risks))


def has_both(wrong: Flags, at_least: int = 1) -> bool:
    return bool(min(wrong.sum(), (~wrong).sum()) >= at_least)


def interval(
    metric: Callable[[Floats, Flags], float],
    scores: Floats,
    wrong: Flags,
    groups: Sequence[str],
    draws: int = 1000,
) -> tuple[float, float]:
    """A 95 % bootstrap interval. Whole groups are drawn, as their examples are related."""
    names = np.array(groups)
    members = [np.flatnonzero(names == name) for name in np.unique(names)]
    random, values = np.random.default_rng(0), []
    for _ in range(draws):
        drawn = np.concatenate(
            [members[i] for i in random.integers(len(members), size=len(members))]
        )
        if has_both(wrong[drawn]):
            values.append(metric(scores[drawn], wrong[drawn]))
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
