"""A learner that is trained once, on another set or file, and then scores like any detector."""

from typing import Any

import numpy as np

from groundling.errors import GroundlingError, InputError
from groundling.lab.benches.answering import answer_set
from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.detectors.learner import Learner
from groundling.lab.benches.detectors.scoring import score_texts
from groundling.lab.benches.items import SPAN
from groundling.lab.benches.sets import load_set
from groundling.lab.benches.texts import Text
from groundling.lab.stats import has_both

_SOURCES, _MIN_PER_CLASS = 300, 5


class SupervisedDetector(Detector):
    probability = True

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner.harness, learner.kind, learner.uses)
        self.layers, self.attention = learner.layers, learner.attention
        self.context, self.role = learner.context, learner.role
        self._learner, self._classifier = learner, _train(learner)

    def score(self, text: Text) -> Values:
        return self._classifier.predict_proba(self._learner.score(text))[:, 1]


def _train(learner: Learner) -> Any:
    harness, features, labels = learner.harness, [], []
    answered = answer_set(
        harness, load_set(str(learner.uses), None, harness.options.seed).first(_SOURCES)
    )
    if answered.problems:
        raise InputError(answered.problems[0])
    for done, scored in enumerate(score_texts(harness, answered.texts, [learner]), 1):
        harness.progress(f"examples for {learner.kind}", done, len(answered.texts))
        if outcome := scored.outcomes.get(learner.name):
            if isinstance(outcome.values, GroundlingError):
                raise outcome.values
            for piece, row in zip(scored.text.item.pieces, outcome.values, strict=True):
                if piece.level != SPAN:
                    features.append(row)
                    labels.append(piece.wrong)
    if not has_both(wrong := np.array(labels, dtype=bool), _MIN_PER_CLASS):
        raise InputError(
            f"{learner.kind} can use {(~wrong).sum()} right and {wrong.sum()} wrong examples of "
            f"{learner.uses}, and needs {_MIN_PER_CLASS} of each. Give it more"
            f"{', with a context' if learner.context else ''}."
        )
    return learner.classifier().fit(np.array(features), wrong)
