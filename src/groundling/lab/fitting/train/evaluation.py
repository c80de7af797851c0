"""Evaluate a probe on held-out examples, against token probability, entropy and length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from groundling.lab.fitting.datasets.examples import Labelled
from groundling.lab.stats import Floats, auroc, calibration_error, has_both, interval
from groundling.probes.heads import Calibration


def evaluate(
    labelled: Sequence[Labelled], logits: Floats, calibration: Calibration
) -> dict[str, Any] | None:
    """Return the metrics for one set, or None if it lacks a class."""
    wrong = np.array([example.wrong for example, _ in labelled], dtype=bool)
    if not has_both(wrong):
        return None
    risks = np.array([calibration.risk(logit) for logit in logits])
    groups = [example.group for example, _ in labelled]
    means = np.array([found.uncertainty.mean(dim=0).tolist() for _, found in labelled])
    peaks = np.array([found.uncertainty.amax(dim=0).tolist() for _, found in labelled])
    lengths = np.array([len(found.tokens) for _, found in labelled], dtype=float)
    flagged = risks > calibration.threshold
    figures = {
        "wrong": wrong.mean(),
        "auroc": auroc(logits, wrong),
        # Each baseline gets the better of its two poolings.
        "probability_auroc": max(auroc(means[:, 0], wrong), auroc(peaks[:, 0], wrong)),
        "entropy_auroc": max(auroc(means[:, 1], wrong), auroc(peaks[:, 1], wrong)),
        "length_auroc": auroc(lengths, wrong),
        "calibration_error": calibration_error(risks, wrong),
        "false_alarms": flagged[~wrong].mean(),
        "recall": flagged[wrong].mean(),
    }
    return {
        "examples": len(labelled),
        **{name: round(float(value), 4) for name, value in figures.items()},
        "auroc_interval": interval(auroc, logits, wrong, groups),
    }
