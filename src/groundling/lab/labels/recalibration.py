"""Fit a probe's calibration again, to labels of whole answers, from the risks that it gave them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from groundling.answer import DIGITS, Sentence
from groundling.lab.fitting.train.calibration import alarm_levels, soft_targets
from groundling.lab.fitting.train.heads import minimise
from groundling.lab.labels.scored import MIN_RISK
from groundling.lab.stats import Flags, Floats
from groundling.probes.heads import Calibration, hazard, sigmoid
from groundling.scoring.verdict import answer_verdict

_PENALTY = 0.1  # L2 on the change, in labels' worth; it decides where the labels don't
_MIN_LONG_ANSWERS = 10  # right answers of several sentences, to set their level by
_MIN_THRESHOLD = 0.01  # a sentence that is 99 % likely to be right is never flagged


@dataclass(frozen=True)
class LabelledRisks:
    sentences: Sequence[Sequence[float]]  # each answer's risks; 0 where nothing is claimed
    wrong: Flags
    weights: Floats  # how many answers of the log each stands for

    def select(self, rows: Flags) -> "LabelledRisks":
        chosen = [self.sentences[row] for row in np.flatnonzero(rows).tolist()]
        return LabelledRisks(chosen, self.wrong[rows], self.weights[rows])


@dataclass(frozen=True)
class Recalibration:
    """A straight line from the old log-odds to the new, and the calibration that results."""

    scale: float
    shift: float
    calibration: Calibration

    def risk(self, old: float) -> float:
        """Return a sentence's new risk. One that claims nothing keeps its 0."""
        if old == 0:
            return 0.0
        return round(sigmoid(self.scale * _log_odds(old) + self.shift), DIGITS)

    def score(self, sentences: Sequence[float]) -> tuple[float, bool]:
        """Return an answer's new risk and whether it is flagged, from its sentences' old risks."""
        rescored = [Sentence("", 0, 0, self.risk(old), False) for old in sentences]
        return answer_verdict(rescored, self.calibration, self.calibration, None)

    def applied_to(self, old: Calibration) -> Calibration:
        """Return another head's calibration, moved by the same line and with the same levels."""
        slope, intercept = self.scale * old.slope, self.scale * old.intercept + self.shift
        return replace(self.calibration, slope=slope, intercept=intercept)


def recalibrate(old: Calibration, name: str, labelled: LabelledRisks) -> Recalibration:
    """Fit the line, and set levels that flag at most `old.false_alarm_rate` of right answers."""
    line = Recalibration(*_fit_line(labelled), old)
    right, wrong = labelled.select(~labelled.wrong), labelled.select(labelled.wrong)
    answers = [list(map(line.risk, risks)) for risks in right.sentences]
    risks, weights = np.concatenate(answers), np.repeat(right.weights, list(map(len, answers)))
    threshold, levels = alarm_levels(risks, old.false_alarm_rate, weights)
    new = replace(line.applied_to(old), name=name, threshold=threshold, answer_hazards=levels)
    new = _fitted_to_long(new, answers, right.weights)
    peaks = np.array([line.risk(max(each)) for each in wrong.sentences])
    level = max(_between_classes(threshold, risks, peaks), _MIN_THRESHOLD)
    return replace(line, calibration=_raised_to(new, level))


def _fit_line(labelled: LabelledRisks) -> tuple[float, float]:
    """Return the likeliest scale and shift, if an answer is wrong when any of its sentences is.

    Platt's softened targets keep labels that separate perfectly from driving risks to 0 and 1.
    """
    claims = [[risk for risk in risks if risk > 0] for risks in labelled.sentences]
    logits = torch.tensor([_log_odds(risk) for risks in claims for risk in risks]).double()
    owner = torch.repeat_interleave(torch.tensor(list(map(len, claims))))
    weights = torch.tensor(labelled.weights / labelled.weights.mean())
    targets = torch.tensor(soft_targets(labelled.wrong))
    line = torch.zeros(2, dtype=torch.float64, requires_grad=True)  # log scale, shift

    def loss() -> Tensor:
        each = softplus(line[0].exp() * logits + line[1])
        hazards = torch.zeros_like(weights).index_add(0, owner, each) + 1e-12
        log_wrong = (-(-hazards).expm1()).log()
        losses = (1 - targets) * hazards - targets * log_wrong
        return weights @ losses + _PENALTY * line @ line

    minimise(loss, [line], steps=100)
    log_scale, shift = line.tolist()
    return math.exp(log_scale), shift


def _fitted_to_long(new: Calibration, answers: list[list[float]], weights: Floats) -> Calibration:
    """Scale the levels for answers to real right answers, whose sentences aren't independent."""
    answers = [list(filter(None, risks)) for risks in answers]  # only claims count
    long = [row for row, risks in enumerate(answers) if len(risks) > 1]
    if len(long) < _MIN_LONG_ANSWERS or not all(new.answer_hazards):
        return new
    ratios = [sum(map(hazard, answers[row])) / new.level(len(answers[row])) for row in long]
    share = 1 - new.false_alarm_rate
    factor = float(np.quantile(ratios, share, weights=weights[long], method="inverted_cdf"))
    return replace(new, answer_hazards=[level * factor for level in new.answer_hazards])


def _between_classes(level: float, right: Floats, wrong: Floats) -> float:
    """Return the middle of the gap under the lowest wrong risk that `level` catches.

    A level there catches the same wrong answers, and flags no more right ones.
    """
    if not (caught := wrong[wrong > level]).size:
        return level
    return float(right[right < caught.min()].max() + caught.min()) / 2


def _raised_to(calibration: Calibration, threshold: float) -> Calibration:
    """Raise the level for a sentence, and those for answers by the same hazard."""
    margin = hazard(threshold) - hazard(calibration.threshold)
    levels = [level + margin for level in calibration.answer_hazards]
    return replace(calibration, threshold=threshold, answer_hazards=levels)


def _log_odds(risk: float) -> float:
    risk = min(risk, 1 - MIN_RISK)  # a stored 1 was rounded
    return math.log(risk / (1 - risk))
