"""Collect every detector's score for each labelled piece, cross-validating the learners."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from groundling.errors import GroundlingError
from groundling.lab.benches.detectors.base import Detector
from groundling.lab.benches.detectors.learner import Learner
from groundling.lab.benches.detectors.scoring import Scored
from groundling.lab.benches.items import Item, Piece


@dataclass
class ResultLine:
    """A labelled piece and its scores. Detectors that don't apply to it have no entry."""

    set: str
    piece: Piece
    scored: Scored
    in_subset: bool
    scores: dict[str, float] = field(default_factory=dict)
    failures: dict[str, GroundlingError] = field(default_factory=dict)
    untrained: dict[str, str] = field(default_factory=dict)  # why a learner has no score

    @property
    def item(self) -> Item:
        return self.scored.text.item

    @property
    def group(self) -> str:
        return f"{self.set}/{self.item.group}"


def lines_of(
    name: str, scored: Sequence[Scored], subset: int, detectors: Sequence[Detector]
) -> list[ResultLine]:
    """Return a line for each labelled piece. Slow detectors saw only the first `subset` texts."""
    learners = {each.name: each for each in detectors if isinstance(each, Learner)}
    lines, waiting = [], defaultdict(list)
    for row, each in enumerate(scored):
        for index, piece in enumerate(each.text.item.pieces):
            lines.append(line := ResultLine(name, piece, each, row < subset))
            for detector, outcome in each.outcomes.items():
                if isinstance(outcome.values, GroundlingError):
                    line.failures[detector] = outcome.values
                elif detector in learners:
                    waiting[detector, piece.level].append((line, outcome.values[index]))
                else:
                    line.scores[detector] = float(outcome.values[index])
    for (detector, _), pairs in waiting.items():
        labelled, features = zip(*pairs, strict=True)
        _cross_validate(learners[detector], labelled, np.array(features))
    return lines


def _cross_validate(learner: Learner, lines: Sequence[ResultLine], features: np.ndarray) -> None:
    wrong, groups = np.array([line.piece.wrong for line in lines]), [line.group for line in lines]
    try:
        scores = learner.cross_validate(features, wrong, groups)
    except GroundlingError as error:
        for line in lines:
            line.untrained[learner.name] = str(error)
    else:
        for line, score in zip(lines, scores.tolist(), strict=True):
            line.scores[learner.name] = score
