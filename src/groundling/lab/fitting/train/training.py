"""From a table of labelled text to a calibrated head: cross-validate, train, and measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from groundling.lab.fitting.datasets.examples import Example, Labelled
from groundling.lab.fitting.datasets.open_book import RETELLINGS
from groundling.lab.fitting.recipes import Recipe
from groundling.lab.fitting.train.calibration import calibrate
from groundling.lab.fitting.train.evaluation import evaluate
from groundling.lab.fitting.train.heads import Penalty, train_linear, train_mlp
from groundling.lab.fitting.train.splits import FOLDS, TEST, VALIDATION, assign_folds
from groundling.lab.fitting.train.tables import Table
from groundling.lab.stats import Flags, Floats, auroc, has_both
from groundling.probes.features import WORDS, Features
from groundling.probes.heads import Calibration, Head, Network

# Right answers to people's questions were flagged about twice as often as those to our own.
_OPEN_BOOK_MARGIN = 0.5


@dataclass(frozen=True)
class Fitted:
    network: Network
    calibration: Calibration
    sets: dict[str, Any]  # the figures, by split and source

    def head(self, features: Features) -> Head:
        return Head(features, self.network, self.calibration)


class Trainer:
    """Labelled text, split once, on which heads are trained and compared."""

    def __init__(self, labelled: Sequence[Labelled], recipe: Recipe, seed: int) -> None:
        self.labelled, self._recipe, self._seed = labelled, recipe, seed
        examples = [example for example, _ in labelled]
        self.folds = assign_folds(examples)
        self._sources = np.array([example.source for example in examples])
        self._wrong = np.array([example.wrong for example in examples], dtype=bool)

    @property
    def can_split(self) -> bool:
        return all(has_both(self._wrong[self.folds == fold]) for fold in range(FOLDS))

    def judged(self, features: Features) -> list[int]:
        return [judged_tokens(example, self._recipe, features) for example, _ in self.labelled]

    def validate(self, table: Table, penalty: Penalty) -> tuple[float, Network]:
        """Train without the validation fold. Return the mean AUROC on it, and the head."""
        held = self.folds == VALIDATION
        head = self._train(table, ~held, penalty)
        logits = _scores(table, head)
        parts = [held & (self._sources == source) for source in np.unique(self._sources)]
        parts = [part for part in parts if has_both(self._wrong[part])] or [held]
        return float(np.mean([auroc(logits[part], self._wrong[part]) for part in parts])), head

    def fit(
        self,
        table: Table,
        penalty: Penalty,
        judged: Sequence[int],
        name: str,
        rate: float,
        validated: Network | None = None,
    ) -> Fitted:
        """Train, calibrate and evaluate a head.

        `validated` is an MLP from `validate`, reused because it is too slow to train for each
        fold.
        """
        head, logits = self._finish(table, penalty, validated)
        held_out = np.isfinite(logits) & (self.folds != TEST)
        margin = _OPEN_BOOK_MARGIN if self.labelled[0][0].documents else 1
        calibration = calibrate(name, logits[held_out], self._wrong[held_out], rate, margin)
        sets = {}
        for split, members in ("validation", held_out), ("test", self.folds == TEST):
            for source in dict.fromkeys(self._sources[members]):
                rows = np.flatnonzero(members & (self._sources == source)).tolist()
                read = [(self.labelled[i][0], self.labelled[i][1].first(judged[i])) for i in rows]
                if found := evaluate(read, logits[rows], calibration):
                    sets[f"{split} {source}"] = found
        return Fitted(head, calibration, sets)

    def _finish(
        self, table: Table, penalty: Penalty, head: Network | None
    ) -> tuple[Network, Floats]:
        """Return the final head, and each example's out-of-fold score (NaN if it has none)."""
        logits = np.full(len(self.folds), np.nan)
        for fold in [VALIDATION] if head else range(FOLDS):
            held = self.folds == fold
            logits[held] = _scores(table, head or self._train(table, ~held, penalty))[held]
        head = head or self._train(table, np.ones_like(self._wrong), penalty)
        return head, np.where(self.folds == TEST, _scores(table, head), logits)

    def _train(self, table: Table, examples: Flags, penalty: Penalty) -> Network:
        training = table.of(torch.from_numpy(examples & (self.folds != TEST)))
        if self._recipe.head == "linear":
            return train_linear(training, penalty)
        return train_mlp(training, table.of(torch.from_numpy(self.folds == VALIDATION)), self._seed)


def judged_tokens(example: Example, recipe: Recipe, features: Features) -> int:
    """Return how many leading tokens an example's label covers, whatever that label is."""
    if example.source in ("smalltalk", RETELLINGS):
        return 0
    count = None if features.pooling == WORDS else recipe.judged
    return len(example.pieces[:count] if example.source == "continuations" else example.pieces)


def _scores(table: Table, head: Network) -> Floats:
    return table.scores(head(table.x)).double().numpy()
