"""Compute each detector's metrics for each set, part and level."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from groundling.json_values import Row
from groundling.lab.benches import metrics
from groundling.lab.benches.detectors.base import BASELINE, Detector
from groundling.lab.benches.lines import ResultLine
from groundling.lab.benches.pace import Pace
from groundling.lab.stats import (
    Figures,
    Floats,
    auroc_difference,
    calibration_errors,
    estimate,
    has_both,
    resample,
)

TOGETHER = "together"
_MIN_COVERAGE = 0.9  # of the lines; a baseline that scored fewer can't be called the best


@dataclass(frozen=True)
class Evaluator:
    model: str
    detectors: Sequence[Detector]
    pace: Pace
    trapezoid: bool

    def results(self, lines: Sequence[ResultLine]) -> list[Row]:
        """Return the metrics of each slice of the lines.

        If the slow detectors saw only a subset, all detectors are compared on that subset, and
        the quick ones on all lines as well.
        """
        scopes = [("all", lines, self.detectors)]
        if not all(line.in_subset for line in lines):
            subset = [line for line in lines if line.in_subset]
            quick = [each for each in self.detectors if not each.slow]
            scopes = [("all", lines, quick), ("subset", subset, self.detectors)]
        return [
            {"scope": scope, **about, **self._result(chosen, detectors)}
            for scope, within, detectors in scopes
            for about, chosen in _slices(within)
        ]

    def _result(self, lines: list[ResultLine], detectors: Sequence[Detector]) -> Row:
        wrong = np.array([line.piece.wrong for line in lines])
        wrote = {line.item.case.is_by(self.model) for line in lines}
        found = {each.name: self._figures(lines, each) for each in detectors}
        found = {name: figures for name, figures in found.items() if figures}
        baselines = [
            each.name
            for each in detectors
            if each.role == BASELINE
            and found.get(each.name, {}).get("auroc")
            and found[each.name]["scored"] >= _MIN_COVERAGE * len(lines)
        ]
        best = max(baselines, key=lambda name: found[name]["auroc"]["value"], default=None)
        for name, figures in found.items():
            if figures.get("auroc"):
                figures["difference"] = _difference(lines, name, best) if best else None
        return {
            "scored_by": "both" if len(wrote) > 1 else "writer" if True in wrote else "observer",
            "examples": len(lines),
            "groups": len({line.group for line in lines}),
            "wrong": int(wrong.sum()),
            "base_rate": round(float(wrong.mean()), 4),
            "problem": None if has_both(wrong) else f"All are {'wrong' if wrong[0] else 'right'}.",
            "best_baseline": best,
            "detectors": found if has_both(wrong) else {},
        }

    def _figures(self, lines: list[ResultLine], detector: Detector) -> Row:
        name = detector.name
        scored = [line for line in lines if name in line.scores]
        reasons = Counter(
            str(reason)
            for line in lines
            if (reason := line.failures.get(name) or line.untrained.get(name))
        )
        wrong = np.array([line.piece.wrong for line in scored], dtype=bool)
        if not (scored or reasons):
            return {}
        counts = {"scored": len(scored), "unscored": dict(reasons)}
        if not has_both(wrong):
            return counts
        scores = np.array([line.scores[name] for line in scored])
        target = np.array([line.piece.share or line.piece.wrong for line in scored], dtype=float)

        def measure(weights: Floats) -> Figures:
            figures = metrics.ranking(scores, wrong, weights, self.trapezoid)
            figures["pearson"] = metrics.pearson(scores, target, weights)
            if detector.probability:
                figures["calibration_error"] = calibration_errors(scores, wrong, weights)
            return figures

        drawn = resample(measure, [line.group for line in scored])
        return {
            **counts,
            "calibration_error": None,
            **{figure: estimate(values) for figure, values in drawn.items()},
            "coverage": metrics.coverage(scores, wrong),
            "reliability": metrics.reliability(scores, wrong) if detector.probability else None,
            **self._cost(scored, name),
        }

    def _cost(self, lines: list[ResultLine], name: str) -> Row:
        answers = {id(line.scored): line.scored for line in lines}.values()
        spent = sum(each.outcomes[name].seconds + each.outcomes[name].shared for each in answers)
        writing = sum(self.pace.seconds(len(a.text.prompt), len(a.text.ids)) for a in answers)
        return {"seconds": spent / len(answers), "cost": spent / writing}


def _slices(lines: Sequence[ResultLine]) -> Iterator[tuple[Row, list[ResultLine]]]:
    """Yield the slices to report at each level: each set, its parts, and all sets together."""
    for level in dict.fromkeys(line.piece.level for line in lines):
        alike = [line for line in lines if line.piece.level == level]
        for name in (names := list(dict.fromkeys(line.set for line in alike))):
            own = [line for line in alike if line.set == name]
            yield {"set": name, "part": None, "level": level}, own
            parts = sorted({line.item.part for line in own})
            for part in parts if len(parts) > 1 else ():
                chosen = [line for line in own if line.item.part == part]
                yield {"set": name, "part": part, "level": level}, chosen
        if len(names) > 1:
            yield {"set": TOGETHER, "part": None, "level": level}, alike


def _difference(lines: list[ResultLine], name: str, best: str) -> Row | None:
    """Return a detector's AUROC minus the best baseline's, on the lines that both scored."""
    both = [line for line in lines if name in line.scores and best in line.scores]
    if name == best or not both:
        return None
    wrong = np.array([line.piece.wrong for line in both])
    ours, theirs = (np.array([line.scores[each] for line in both]) for each in (name, best))
    return auroc_difference(ours, theirs, wrong, [line.group for line in both])
