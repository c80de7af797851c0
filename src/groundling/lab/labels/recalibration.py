"""Fit a probe's calibration again, to labels of whole answers, from the risks that it gave them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from groundling.answer import DIGITS, Answer
from groundling.lab.fitting.train.calibration import alarm_levels
from groundling.lab.stats import Flags, Floats
from groundling.probes.heads import Calibration, answer_risk, hazard, sigmoid

_PULL = 0.1  # towards no change, in labels' worth; it keeps a perfect separation finite
_FEWEST_LONG = 10  # right answers of several sentences, to set their level by


@dataclass(frozen=True)
class Judged:
    sentences: Sequence[Sequence[float]]  # each answer's risks
    wrong: Flags
    weights: Floats  # how many answers of the log each stands for

    def of(self, rows: Flags) -> "Judged":
        chosen = [self.sentences[row] for row in np.flatnonzero(rows).tolist()]
        return Judged(chosen, self.wrong[rows], self.weights[rows])


@dataclass(frozen=True)
class Recalibration:
    """A straight line from the old log-odds to the new, and the calibration that results."""

    scale: float
    shift: float
    calibration: Calibration

    def risk(self, old: float) -> float:
        return round(sigmoid(self.scale * _log_odds(old) + self.shift), DIGITS)

    def of(self, old: Calibration) -> Calibration:
        """The same line and levels, for any head of the probe."""
        slope, intercept = self.scale * old.slope, self.scale * old.intercept + self.shift
        return replace(self.calibration, slope=slope, intercept=intercept)

    def answer(self, old: Answer) -> Answer:
        """What the new probe would have given, but for the rounding of the stored risks."""
        risks, new = [self.risk(sentence.risk) for sentence in old.sentences], self.calibration
        return replace(
            old,
            risk=round(answer_risk(risks), DIGITS),
            flagged=new.flags_answer(risks),
            calibration=new.name,
            sentences=tuple(
                replace(sentence, risk=risk, flagged=risk > new.threshold)
                for sentence, risk in zip(old.sentences, risks, strict=True)
            ),
            tokens=tuple(replace(token, risk=self.risk(token.risk)) for token in old.tokens),
        )


def recalibrate(old: Calibration, name: str, judged: Judged) -> Recalibration:
    line = Recalibration(*_fit_line(judged), old)
    right = judged.of(~judged.wrong)
    answers = [list(map(line.risk, risks)) for risks in right.sentences]
    weights = np.repeat(right.weights, list(map(len, answers)))
    threshold, levels = alarm_levels(np.concatenate(answers), old.false_alarm_rate, weights)
    new = replace(line.of(old), name=name, threshold=threshold, answer_hazards=levels)
    return replace(line, calibration=_fitted_to_long(new, answers, right.weights))


def _fit_line(judged: Judged) -> tuple[float, float]:
    """The most likely one, if an answer is wrong when any of its sentences is."""
    logits = torch.tensor([_log_odds(r) for risks in judged.sentences for r in risks]).double()
    owner = torch.repeat_interleave(torch.tensor(list(map(len, judged.sentences))))
    weights, wrong = (
        torch.tensor(judged.weights / judged.weights.mean()),
        torch.tensor(judged.wrong),
    )
    line = torch.zeros(2, dtype=torch.float64, requires_grad=True)  # log scale, shift
    optimiser = torch.optim.LBFGS([line], max_iter=100, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        each = softplus(line[0].exp() * logits + line[1])
        hazards = torch.zeros_like(weights).index_add(0, owner, each) + 1e-12
        losses = torch.where(wrong, -(-(-hazards).expm1()).log(), hazards)
        (loss := weights @ losses + _PULL * line @ line).backward()
        return loss.detach()

    optimiser.step(objective)
    log_scale, shift = line.tolist()
    return math.exp(log_scale), shift


def _fitted_to_long(new: Calibration, answers: list[list[float]], weights: Floats) -> Calibration:
    """The levels assume that an answer's sentences are unrelated. Real answers correct that."""
    long = [row for row, risks in enumerate(answers) if len(risks) > 1]
    if len(long) < _FEWEST_LONG or not all(new.answer_hazards):
        return new
    ratios = [sum(map(hazard, answers[row])) / new.level(len(answers[row])) for row in long]
    share = 1 - new.false_alarm_rate
    factor = float(np.quantile(ratios, share, weights=weights[long], method="inverted_cdf"))
    return replace(new, answer_hazards=[level * factor for level in new.answer_hazards])


def _log_odds(risk: float) -> float:
    least = 10**-DIGITS / 2  # a stored 0 or 1 was rounded
    risk = min(max(risk, least), 1 - least)
    return math.log(risk / (1 - risk))
