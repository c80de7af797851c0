"""Compare the scores as they were with the recalibrated ones, on the same labels."""

from collections.abc import Sequence

import numpy as np

from groundling.json_values import Row
from groundling.lab.labels.recalibration import LabelledRisks
from groundling.lab.stats import Figures, Floats, aurocs, calibration_errors, estimate, resample

Scores = Sequence[tuple[float, bool]]  # each answer's risk, and whether it is flagged


def compare(before: Scores, after: Scores, labelled: LabelledRisks, rate: float) -> Row:
    """Return the figures of both, what clearly got better or worse, and whether to switch."""
    old, new = _bootstrap(before, labelled), _bootstrap(after, labelled)
    gains = {
        "recall": new["recall"] - old["recall"],
        "false_alarms": old["false_alarms"] - new["false_alarms"],
        "brier": old["brier"] - new["brier"],
    }
    better = [name for name, gain in gains.items() if _is_clearly_positive(gain)]
    worse = [name for name, gain in gains.items() if _is_clearly_positive(-gain)]
    informative = _is_clearly_positive(new["auroc"] - 0.5)
    return {
        "before": {name: estimate(values) for name, values in old.items()},
        "after": {name: estimate(values) for name, values in new.items()},
        "better": better,
        "worse": worse,
        "recommended": informative and _is_gain(better, worse, old["false_alarms"][0] > rate),
    }


def _is_gain(better: list[str], worse: list[str], was_over_rate: bool) -> bool:
    """Return whether the gains outweigh the losses. Flags decide, and risks only if they tie.

    Recall may cost false alarms up to the chosen rate, and getting down to it may cost recall.
    """
    if "recall" in better:
        return True
    if "recall" in worse:
        return "false_alarms" in better and bool(was_over_rate)
    if "false_alarms" in better + worse:
        return "false_alarms" in better
    return "brier" in better


def _is_clearly_positive(draws: Floats) -> bool:
    """Return whether a bootstrapped figure's 95 % interval lies above 0."""
    found = estimate(draws)
    return found is not None and found["interval"][0] > 0


def _bootstrap(scores: Scores, labelled: LabelledRisks) -> Figures:
    """Return each figure on the labels and on each draw, weighted back to the whole log."""
    risks, flagged = map(np.array, zip(*scores, strict=True))
    wrong = labelled.wrong

    def measure(counts: Floats) -> Figures:
        weights, everything = counts * labelled.weights, np.ones_like(wrong)
        shares = {
            "wrong": (wrong, everything),
            "flagged": (flagged, everything),
            "precision": (wrong, flagged),
            "recall": (flagged, wrong),
            "false_alarms": (flagged, ~wrong),
        }
        with np.errstate(invalid="ignore"):
            figures = {k: weights @ (hit & of) / (weights @ of) for k, (hit, of) in shares.items()}
        return figures | {
            "auroc": aurocs(risks, wrong, weights),
            "calibration_error": calibration_errors(risks, wrong, weights),
            "brier": weights @ (risks - wrong) ** 2 / weights.sum(axis=1),
        }

    return resample(measure, list(map(str, range(len(wrong)))))
