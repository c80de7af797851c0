"""Metrics of a set of scores, computed for many weightings of its rows at once."""

import numpy as np

from groundling.lab.stats import Figures, Flags, Floats, aurocs, flagged_weights, in_bins

FALSE_ALARMS = 0.1
_COVERAGES = [tenth / 10 for tenth in range(1, 11)]


def ranking(scores: Floats, wrong: Flags, weights: Floats, trapezoid: bool = False) -> Figures:
    """Return the ranking metrics for each row of `weights`, [weightings, rows].

    A metric is NaN if a class that it needs is absent. PR-AUC is average precision, unless
    `trapezoid` is set: HELM's authors use that, but it flatters tied scores.
    """
    caught, false = flagged_weights(scores, wrong, weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        recall, alarms = caught / caught[:, -1:], false / false[:, -1:]
        precision = np.nan_to_num(caught / (caught + false), nan=1.0)
        average = (np.diff(recall) * precision[:, 1:]).sum(axis=1)
        return {
            "auroc": aurocs(scores, wrong, weights),
            "pr_auc": np.trapezoid(precision, recall) if trapezoid else average,
            "recall_at_10": (recall * (alarms <= FALSE_ALARMS + 1e-9)).max(axis=1),
            "best_f1": (2 * caught / (caught + false + caught[:, -1:])).max(axis=1),
        }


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
    """Return the accuracy of the least risky 10 %, 20 %, ... of the rows. Ties count pro rata."""
    (bad,), (good,) = flagged_weights(-scores, wrong, np.ones((1, len(scores))))
    kept = np.array(_COVERAGES) * len(scores)
    accuracies = (np.interp(kept, bad + good, good) / kept).tolist()
    return [{"coverage": c, "accuracy": a} for c, a in zip(_COVERAGES, accuracies, strict=True)]
