"""The figures of a set of scores, for many weightings of its rows at once.

A bootstrap draw is a weighting, and so is a sample that stands for a larger log. One sort serves
them all.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from groundling.stats import Flags, Floats, in_bins

Figures = dict[str, Floats]  # each [weightings]

FALSE_ALARMS = 0.1
_DRAWS, _DRAWS_AT_ONCE = 1000, 100
_COVERAGES = [tenth / 10 for tenth in range(1, 11)]


def ranking(scores: Floats, wrong: Flags, weights: Floats, trapezoid: bool = False) -> Figures:
    """weights [weightings, rows]. A figure that needs a class that is absent is NaN.

    PR-AUC is average precision. The trapezoid, which HELM's authors use, flatters tied scores.
    """
    caught, false = _flagged(scores, wrong, weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        recall, alarms = caught / caught[:, -1:], false / false[:, -1:]
        precision = np.nan_to_num(caught / (caught + false), nan=1.0)
        average = (np.diff(recall) * precision[:, 1:]).sum(axis=1)
        return {
            "auroc": np.trapezoid(recall, alarms),
            "pr_auc": np.trapezoid(precision, recall) if trapezoid else average,
            "recall_at_10": (recall * (alarms <= FALSE_ALARMS + 1e-9)).max(axis=1),
            "best_f1": (2 * caught / (caught + false + caught[:, -1:])).max(axis=1),
        }


def _flagged(scores: Floats, wrong: Flags, weights: Floats) -> tuple[Floats, Floats]:
    """The wrong and the right weight above each threshold, from none to all."""
    order = np.argsort(-scores)
    starts = np.flatnonzero(np.r_[True, np.diff(scores[order]) != 0])
    caught, false = (
        np.pad(np.add.reduceat((weights * side)[:, order], starts, axis=1), ((0, 0), (1, 0)))
        for side in (wrong, ~wrong)
    )
    return caught.cumsum(axis=1), false.cumsum(axis=1)


def pearson(scores: Floats, target: Floats, weights: Floats) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = weights / weights.sum(axis=1, keepdims=True)
        x, y = (values - (shares @ values)[:, None] for values in (scores - scores[0], target))
        spread = np.sqrt((shares * x * x).sum(axis=1) * (shares * y * y).sum(axis=1))
        return (shares * x * y).sum(axis=1) / np.where(spread > 0, spread, np.nan)


def reliability(risks: Floats, wrong: Flags) -> list[dict[str, float]]:
    return [
        {
            "risk": float(risks[rows].mean()),
            "wrong": float(wrong[rows].mean()),
            "of": int(rows.sum()),
        }
        for rows in in_bins(risks).T
        if rows.any()
    ]


def coverage(scores: Floats, wrong: Flags) -> list[dict[str, float]]:
    """The accuracy of the least risky share of the rows. Rows that tie are kept in proportion."""
    (bad,), (good,) = _flagged(-scores, wrong, np.ones((1, len(scores))))
    kept = np.array(_COVERAGES) * len(scores)
    accuracies = (np.interp(kept, bad + good, good) / kept).tolist()
    return [{"coverage": c, "accuracy": a} for c, a in zip(_COVERAGES, accuracies, strict=True)]


def resample(measure: Callable[[Floats], Figures], groups: Sequence[str]) -> Figures:
    """Each figure on all rows, and then on each draw of whole groups.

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
    """One of `resample`'s figures, with its 95 % interval; None where it is undefined."""
    if np.isnan(values[0]):
        return None
    low, high = np.nanquantile(values[1:], [0.025, 0.975]).round(4).tolist()
    return {"value": round(float(values[0]), 4), "interval": [low, high]}


def auroc_difference(
    first: Floats, second: Floats, wrong: Flags, groups: Sequence[str]
) -> dict[str, Any] | None:
    def measure(weights: Floats) -> Figures:
        ours, theirs = (ranking(scores, wrong, weights)["auroc"] for scores in (first, second))
        return {"auroc": ours - theirs}

    return estimate(resample(measure, groups)["auroc"])
