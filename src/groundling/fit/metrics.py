"""How well scores separate wrong from right, and how well they mean what they say."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from groundling.stats import Rows, bootstrap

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
) -> tuple[float, float]:
    def on(rows: Rows) -> float | None:
        return metric(scores[rows], wrong[rows]) if has_both(wrong[rows]) else None

    return bootstrap(on, groups)
