"""Classification metrics, confidence intervals and agreement between raters.

A bootstrap draw is a weighting of the rows, and so is a sample that stands for a larger log.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Figures = dict[str, Floats]  # each [weightings]
FEWEST_OF_A_CLASS = 10  # examples, to train or calibrate on
Z = 1.96  # standard errors, for a 95 % interval
_DRAWS, _DRAWS_AT_ONCE, _BINS = 1000, 100, 10


def auroc(scores: Floats, wrong: Flags) -> float:
    """Return the chance that a wrong example outscores a right one; a tie counts half."""
    return float(aurocs(scores, wrong, np.ones((1, len(scores))))[0])


def aurocs(scores: Floats, wrong: Flags, weights: Floats) -> Floats:
    """Return the AUROC for each row of `weights` [weightings, rows]; NaN if a class is absent."""
    caught, false = flagged_weights(scores, wrong, weights)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.trapezoid(caught, false) / (caught[:, -1] * false[:, -1]))


def flagged_weights(scores: Floats, wrong: Flags, weights: Floats) -> tuple[Floats, Floats]:
    """Return the cumulative wrong and right weight above each threshold, from highest to lowest."""
    order = np.argsort(-scores)
    starts = np.flatnonzero(np.r_[True, np.diff(scores[order]) != 0])
    caught, false = (
        np.pad(np.add.reduceat((weights * side)[:, order], starts, axis=1), ((0, 0), (1, 0)))
        for side in (wrong, ~wrong)
    )
    return caught.cumsum(axis=1), false.cumsum(axis=1)


def balanced_accuracy(probabilities: Floats, labels: Flags) -> float:
    """Return the mean of the two classes' accuracies."""
    hits = (probabilities > 0.5) == labels
    return float(hits[labels].mean() + hits[~labels].mean()) / 2


def macro_f1(probabilities: Floats, labels: Flags) -> float:
    said = probabilities > 0.5
    sides = (said, labels), (~said, ~labels)
    return float(sum((a & b).sum() / (a.sum() + b.sum()) for a, b in sides))


def calibration_error(risks: Floats, wrong: Flags) -> float:
    return float(calibration_errors(risks, wrong, np.ones((1, len(risks))))[0])


def calibration_errors(risks: Floats, wrong: Flags, weights: Floats) -> Floats:
    """Return the expected calibration error for each row of `weights` [weightings, rows]."""
    gaps = weights @ (in_bins(risks) * (risks - wrong)[:, None])
    return np.abs(gaps).sum(axis=1) / weights.sum(axis=1)


def in_bins(risks: Floats) -> Flags:
    """Return each risk's membership of equal-width bins, [rows, bins]."""
    return np.minimum((risks * _BINS).astype(int), _BINS - 1)[:, None] == np.arange(_BINS)


def has_both(wrong: Flags, at_least: int = 1) -> bool:
    return bool(min(wrong.sum(), (~wrong).sum()) >= at_least)


def resample(measure: Callable[[Floats], Figures], groups: Sequence[str]) -> Figures:
    """Bootstrap by group. Each figure's first value is on all rows, and the rest on the draws.

    The same groups give the same draws, so two detectors' figures can be subtracted.
    """
    names, member = np.unique(groups, return_inverse=True)
    random, even = np.random.default_rng(0), np.full(len(names), 1 / len(names))
    found = [measure(np.ones((1, len(groups))))]
    for _ in range(_DRAWS // _DRAWS_AT_ONCE):
        counts = random.multinomial(len(names), even, _DRAWS_AT_ONCE)
        found.append(measure(counts[:, member].astype(float)))
    return {name: np.concatenate([each[name] for each in found]) for name in found[0]}


def estimate(values: Floats) -> dict[str, Any] | None:
    """Return one of `resample`'s figures with its 95 % interval, or None if it is undefined."""
    if np.isnan(values[0]):
        return None
    low, high = np.nanquantile(values[1:], [0.025, 0.975]).round(4).tolist()
    return {"value": round(float(values[0]), 4), "interval": [low, high]}


def auroc_difference(
    first: Floats, second: Floats, wrong: Flags, groups: Sequence[str]
) -> dict[str, Any] | None:
    def measure(weights: Floats) -> Figures:
        ours, theirs = (aurocs(scores, wrong, weights) for scores in (first, second))
        return {"auroc": ours - theirs}

    return estimate(resample(measure, groups)["auroc"])


def interval(
    metric: Callable[[Floats, Flags], float], scores: Floats, wrong: Flags, groups: Sequence[str]
) -> list[float]:
    """Return a bootstrap 95 % interval for a metric that takes no weights."""

    def on(counts: Floats) -> float:
        rows = np.repeat(np.arange(len(counts)), counts.astype(int))
        return metric(scores[rows], wrong[rows]) if has_both(wrong[rows]) else math.nan

    drawn = resample(lambda weights: {"": np.array(list(map(on, weights)))}, groups)
    return (estimate(drawn[""]) or {})["interval"]


def mean_interval(values: Floats, groups: Sequence[str]) -> list[float]:
    drawn = resample(lambda weights: {"": weights @ values / weights.sum(axis=1)}, groups)
    return (estimate(drawn[""]) or {})["interval"]


def share(rows: Iterable[tuple[float, str]]) -> dict[str, Any] | None:
    """Return the mean of (hit, group) rows with a 95 % interval, or None if there are none.

    The interval is Wilson's, widened for the correlation within groups. Unlike a bootstrap's,
    it keeps its width at 0 % and 100 %.
    """
    if not (hits := list(rows)):
        return None
    mean, residuals = sum(hit for hit, _ in hits) / len(hits), defaultdict[str, float](float)
    for hit, group in hits:
        residuals[group] += hit - mean
    variance = sum(residual**2 for residual in residuals.values()) / len(hits) ** 2
    # The number of independent rows that would give this variance.
    size = min(len(hits), mean * (1 - mean) / variance) if variance > 1e-12 else len(residuals)
    centre, scale = mean + Z**2 / (2 * size), 1 + Z**2 / size
    half = Z * math.sqrt(mean * (1 - mean) / size + Z**2 / (4 * size**2))
    interval = max(0.0, (centre - half) / scale), min(1.0, (centre + half) / scale)
    return {"share": mean, "interval": interval, "of": len(hits)}


def agreement(items: Sequence[Sequence[Hashable]]) -> tuple[float, float | None]:
    """Return the share of pairs of ratings that agree, and Krippendorff's alpha.

    Every item needs two ratings or more. Alpha is undefined if all ratings are the same.
    """

    def disagreement(ratings: Sequence[Hashable]) -> float:
        alike = sum(count**2 for count in Counter(ratings).values())
        return (len(ratings) ** 2 - alike) / (len(ratings) - 1)

    pooled = [rating for ratings in items for rating in ratings]
    observed, expected = sum(map(disagreement, items)), disagreement(pooled)
    return 1 - observed / len(pooled), 1 - observed / expected if expected else None
