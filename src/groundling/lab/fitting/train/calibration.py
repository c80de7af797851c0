"""Turn a head's held-out scores into risks, and set the alarm levels."""

import numpy as np

from groundling.lab.stats import Flags, Floats
from groundling.probes.heads import ANSWER_LENGTHS, Calibration, hazard

_SIMULATED_ANSWERS = 20_000


def calibrate(
    name: str, logits: Floats, wrong: Flags, false_alarm_rate: float, margin: float = 1.0
) -> Calibration:
    """Fit a calibration to out-of-fold `logits`.

    `margin` scales the false-alarm rate down, for examples that are easier than real ones.
    """
    slope, intercept = platt(logits, wrong)
    right = _sigmoid(slope * logits[~wrong] + intercept)
    levels = alarm_levels(right, false_alarm_rate * margin)
    return Calibration(name, slope, intercept, false_alarm_rate, *levels)


def alarm_levels(
    right: Floats, rate: float, weights: Floats | None = None
) -> tuple[float, list[float]]:
    """Return the thresholds for a sentence and for answers, from the risks of right sentences."""
    if weights is None:
        threshold, odds = np.quantile(right, 1 - rate, method="higher"), None
    else:
        threshold = np.quantile(right, 1 - rate, weights=weights, method="inverted_cdf")
        odds = weights / weights.sum()
    # Right answers of each length are put together from right sentences.
    shape, hazards = (_SIMULATED_ANSWERS, ANSWER_LENGTHS[-1]), [hazard(risk) for risk in right]
    totals = np.random.default_rng(0).choice(hazards, shape, p=odds).cumsum(axis=1)
    levels = np.quantile(totals[:, np.array(ANSWER_LENGTHS) - 1], 1 - rate, axis=0)
    return float(threshold), levels.tolist()


def platt(logits: Floats, wrong: Flags, shares: Floats | None = None) -> tuple[float, float]:
    """Return the slope and intercept of Platt scaling, with softened targets to keep them finite.

    The slope is kept positive, so that an uninformative head isn't inverted.
    """
    targets = soft_targets(wrong)
    shares = np.full(len(logits), 1 / len(logits)) if shares is None else shares / shares.sum()
    centre = shares @ logits
    scale = np.sqrt(shares @ (logits - centre) ** 2) + 1e-9
    inputs = np.stack([(logits - centre) / scale, np.ones_like(logits)], axis=1)
    weights = np.zeros(2)
    for _ in range(500):  # Newton's steps under the curvature's upper bound, which can't overshoot
        gradient = inputs.T @ (shares * (_sigmoid(inputs @ weights) - targets))
        weights -= 4 * gradient
        weights[0] = max(weights[0], 1e-3)
    slope = weights[0] / scale
    return float(slope), float(weights[1] - slope * centre)


def soft_targets(wrong: Flags) -> Floats:
    """Return Platt's targets: each label moved away from 0 or 1, the more so in a small class."""
    return np.where(wrong, (wrong.sum() + 1) / (wrong.sum() + 2), 1 / ((~wrong).sum() + 2))


def _sigmoid(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logits / 2)
