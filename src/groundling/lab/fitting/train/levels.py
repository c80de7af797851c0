"""Calibrate held-out scores for real traffic, and find the languages in which they hold."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from groundling.lab.fitting.datasets.descriptions import DESCRIPTIONS
from groundling.lab.fitting.train.calibration import alarm_levels, platt
from groundling.lab.fitting.train.evaluation import evaluate
from groundling.lab.fitting.train.splits import TEST
from groundling.lab.fitting.train.traffic import SMALLTALK, Traffic
from groundling.lab.stats import FEWEST_OF_A_CLASS, Flags, Floats, auroc, has_both, interval
from groundling.probes.heads import Calibration

logger = logging.getLogger(__name__)

MIN_PER_CLASS = 20  # examples, to calibrate on
_FEWEST_FOR_A_LEVEL = 10  # right sentences
_HIGHEST_FOR_LONG = 0.8  # a risk; a right sentence above it was a lucky guess


def mean_auroc(traffic: Traffic, scores: Floats, among: Flags) -> float:
    """Return the AUROC averaged over the calibration sources, weighted by their sizes."""
    kinds = np.unique(traffic.sources[traffic.weights > 0])
    parts = [among & (traffic.sources == name) for name in kinds]
    parts = [part for part in parts if has_both(traffic.wrong[part])]
    found = sum(part.sum() * auroc(scores[part], traffic.wrong[part]) for part in parts)
    return float(found / sum(part.sum() for part in parts)) if parts else 0.5


def shown_languages(traffic: Traffic, scores: Floats) -> list[str]:
    """Return the main language, and each other one in which the scores clearly beat chance."""
    codes, counts = np.unique(traffic.languages, return_counts=True)
    groups = np.array([example.group for example in traffic.examples])

    def is_shown(rows: Flags) -> bool:
        if not has_both(wrong := traffic.wrong[rows], MIN_PER_CLASS):
            return False
        return interval(auroc, scores[rows], wrong, groups[rows].tolist())[0] > 0.5

    main = codes[counts.argmax()]
    return [str(code) for code in codes if code == main or is_shown(traffic.languages == code)]


def calibration_for(
    traffic: Traffic, scores: Floats, among: Flags, start: Calibration, name: str, rate: float
) -> Calibration:
    """Fit a calibration to the sentences `among`. `start` holds where they are too few."""
    among = among & (traffic.weights > 0)
    slope, intercept = start.slope, start.intercept
    if has_both(traffic.wrong[among], MIN_PER_CLASS):
        slope, intercept = platt(scores[among], traffic.wrong[among], traffic.weights[among])
    risks = 1 / (1 + np.exp(-(slope * scores + intercept)))
    if (among & ~traffic.wrong & (traffic.sources != SMALLTALK)).sum() < FEWEST_OF_A_CLASS:
        logger.warning("Too few answers are right to calibrate by, so the portable levels hold.")
        return replace(start, name=name)
    weights = np.where(among, traffic.weights, 0)
    levels = alarm_levels_for(traffic.sources, traffic.wrong, weights, risks, rate)
    return Calibration(name, slope, intercept, rate, *levels)


def alarm_levels_for(
    sources: np.ndarray, wrong: Flags, weights: Floats, risks: Floats, rate: float
) -> tuple[float, list[float]]:
    """Return the thresholds, set on the right sentences other than smalltalk.

    Long and short answers each keep to the rate, so the higher of their levels holds. But long
    ones raise it only so far, or a weak model's guesses would hide its errors.
    Smalltalk has such low risks that it would push all the false alarms onto factual sentences.
    """
    right, is_long = (weights > 0) & ~wrong & (sources != SMALLTALK), sources == DESCRIPTIONS
    long, short = right & is_long, right & ~is_long
    if min(long.sum(), short.sum()) < _FEWEST_FOR_A_LEVEL:
        return alarm_levels(risks[right], rate, weights[right])
    return max(
        alarm_levels(risks[short], rate, weights[short]),
        alarm_levels(risks[long].clip(max=_HIGHEST_FOR_LONG), rate, weights[long]),
    )


def figures_by_source(
    traffic: Traffic, scores: Floats, portable: Floats, folds: np.ndarray, calibration: Calibration
) -> dict[str, Any]:
    """Evaluate the scores on each source and split, beside the portable head's."""
    sets = {}
    for split, members in ("validation", folds != TEST), ("test", folds == TEST):
        for source in dict.fromkeys(traffic.sources[members].tolist()):
            rows = np.flatnonzero(members & (traffic.sources == source)).tolist()
            labelled = [traffic.labelled[row] for row in rows]
            if found := evaluate(labelled, scores[rows], calibration):
                before = round(auroc(portable[rows], traffic.wrong[rows]), 4)
                sets[f"{split} {source}"] = {**found, "portable_auroc": before}
    return sets
