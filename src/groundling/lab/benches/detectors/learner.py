"""Detectors that learn from labels. They give features, and a classifier is trained on those."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from groundling.errors import GroundlingError, missing_extra
from groundling.lab.benches.detectors.base import SUPERVISED, Detector
from groundling.lab.benches.texts import Text
from groundling.lab.stats import Flags, Floats, has_both

try:
    import sklearn.feature_extraction.text
    import sklearn.linear_model
    import sklearn.model_selection
    import sklearn.pipeline
    import sklearn.preprocessing
except ImportError:
    raise missing_extra("scikit-learn", "lab") from None

__all__ = ["Learner", "sklearn"]

_FOLDS = 5


class Learner(Detector):
    role, probability = SUPERVISED, True

    @abstractmethod
    def score(self, text: Text) -> Floats:
        """Return the features, [spans, size]."""

    @abstractmethod
    def classifier(self) -> Any:
        """Return an unfitted scikit-learn estimator."""

    def cross_validate(self, features: Floats, wrong: Flags, groups: Sequence[str]) -> Floats:
        """Return an out-of-fold score for each piece. No group is split between folds."""
        few = GroundlingError("There are too few labels of one class to learn from.")
        if len(set(groups)) < _FOLDS or not has_both(wrong, _FOLDS):
            raise few
        scores = np.empty(len(wrong))
        folds = sklearn.model_selection.StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0)
        for train, held in folds.split(features, wrong, groups):
            if not has_both(wrong[train]):
                raise few
            if len(held):
                fitted = self.classifier().fit(features[train], wrong[train])
                scores[held] = fitted.predict_proba(features[held])[:, 1]
        return scores
