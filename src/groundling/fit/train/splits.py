"""Split examples by article or relation, so that nothing is judged on what it was trained on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from groundling.fit.datasets.examples import Example
from groundling.runs import digest

FOLDS = 3
VALIDATION, TEST = 0, -1  # fold 0 picks the features; the test articles are scored once, at the end
ALWAYS_TRAIN = FOLDS


def assign_folds(examples: Sequence[Example]) -> NDArray[np.int_]:
    """Relations are few, so they are dealt out evenly. Their test is the bench's third."""
    relations = sorted({example.group for example in examples if example.source == "questions"})
    folds = []
    for example in examples:
        if example.source == "questions":
            folds.append(relations.index(example.group) % FOLDS)
        elif example.source == "smalltalk":
            folds.append(ALWAYS_TRAIN)
        else:
            folds.append(article_fold(example.group))
    return np.array(folds)


def article_fold(title: str) -> int:
    """It follows from the title alone. One article in seven is held out as a test."""
    bucket = int(digest([title]), 16) % (2 * FOLDS + 1)
    return bucket % FOLDS if bucket else TEST
