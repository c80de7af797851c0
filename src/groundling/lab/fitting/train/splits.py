"""Split examples by article or relation, so that nothing is judged on what it was trained on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from groundling.files.runs import digest
from groundling.lab.data.questions import EVERYDAY, SEARCHES, TRIVIA
from groundling.lab.fitting.datasets.agreement import OWN
from groundling.lab.fitting.datasets.descriptions import DESCRIPTIONS
from groundling.lab.fitting.datasets.examples import Example
from groundling.lab.fitting.datasets.questions import FOLLOW_UPS

FOLDS = 3
VALIDATION, TEST = 0, -1  # fold 0 picks the features; the test articles are scored once, at the end
ALWAYS_TRAIN = FOLDS
_WITHOUT_TEST = EVERYDAY, TRIVIA, SEARCHES, FOLLOW_UPS, DESCRIPTIONS, OWN  # the bench has theirs


def assign_folds(examples: Sequence[Example]) -> NDArray[np.int_]:
    """Assign each example a fold. ParaRel's relations are few, so they are spread evenly.

    Question sets get no test fold, since the bench holds their test splits.
    """
    relations = sorted({example.group for example in examples if example.source == "questions"})
    folds = []
    for example in examples:
        if example.source == "questions":
            folds.append(relations.index(example.group) % FOLDS)
        elif example.source == "smalltalk":
            folds.append(ALWAYS_TRAIN)
        elif example.source in _WITHOUT_TEST:
            # Not the plain hash, which has picked the development split and is alike for all.
            folds.append(int(digest(["fold", example.group]), 16) % FOLDS)
        else:
            folds.append(article_fold(example.group))
    return np.array(folds)


def article_fold(title: str) -> int:
    """Assign an article a fold by its title's hash. One in seven goes to the test fold."""
    bucket = int(digest([title]), 16) % (2 * FOLDS + 1)
    return bucket % FOLDS if bucket else TEST
