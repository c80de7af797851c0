"""Train and calibrate the head for another model's text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from groundling.lab.fitting.train.levels import calibration_for, figures_by_source, mean_auroc
from groundling.lab.fitting.train.traffic import Traffic
from groundling.lab.stats import Floats
from groundling.probes.heads import Head


def best_observer(
    traffic: Traffic, portable: Head, rivals: Sequence[tuple[Head, Floats]], name: str, rate: float
) -> tuple[Head, dict[str, object]]:
    """Return the head that ranks other writers' sentences best, calibrated on them.

    `rivals` are the other heads, with their held-out scores. The figures come with it.
    """
    every, before = traffic.weights >= 0, traffic.scores(portable.network).double().numpy()
    choices = (portable, before), *rivals
    head, scores = max(choices, key=lambda pair: mean_auroc(traffic, pair[1], every))
    calibration = calibration_for(traffic, scores, every, head.calibrated, name, rate)
    sets = figures_by_source(traffic, scores, before, np.zeros(len(every), int), calibration)
    named = {key.replace("validation ", "observing "): found for key, found in sets.items()}
    return replace(head, calibration=calibration), named
