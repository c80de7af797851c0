"""Fit the detector, and measure it by nested cross-validation. Importing this needs `lab`."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from groundling.errors import InputError
from groundling.files.runs import Progress
from groundling.json_values import Row
from groundling.lab.stats import (
    FEWEST_OF_A_CLASS,
    Flags,
    Rows,
    balanced_accuracy,
    has_both,
    interval,
)
from groundling.lab.traces.detector import FEATURE_SETS, TraceDetector, table, xgboost
from groundling.lab.traces.records import Traced, TraceOutcome

FOLDS = 5


@dataclass(frozen=True)
class SearchGrid:
    rates: tuple[float, ...]
    depths: tuple[int, ...]
    subsamples: tuple[float, ...]
    trees: tuple[int, ...]
    folds: int


GRIDS = {
    "quick": SearchGrid((0.05, 0.1), (3, 5), (0.8,), (100, 200, 500), 3),
    "published": SearchGrid((0.01, 0.05, 0.1), (3, 5, 7, 10), (0.8, 0.9, 1), (100, 200, 500), 5),
}


@dataclass(frozen=True)
class Examples:
    x: NDArray[np.float32]
    ungrounded: Flags
    groups: NDArray[np.str_]  # no group is on both sides of a split

    def __getitem__(self, rows: Rows | Flags) -> "Examples":
        return Examples(self.x[rows], self.ungrounded[rows], self.groups[rows])


def fit_detector(
    results: Sequence[Traced], features: str, grid: SearchGrid, seed: int, progress: Progress
) -> TraceDetector:
    usable = list({r.fact.id: r for r in results if r.trace and r.trace.defined}.values())
    traces = [result.trace for result in usable if result.trace]
    ungrounded = np.array(
        [result.outcome is TraceOutcome.UNGROUNDED for result in usable], dtype=bool
    )
    _require_trainable(ungrounded, {trace.corruption for trace in traces})
    splits = {
        "random": np.arange(len(usable)).astype(str),
        "subject": np.array([result.fact.subject for result in usable]),
        "relation": np.array([result.fact.relation for result in usable]),
    }
    figures: dict[str, dict[str, Row | None]] = {split: {} for split in splits}
    trials = list(product(splits, FEATURE_SETS))
    for done, (split, name) in enumerate(trials):
        progress("detectors", done, len(trials))
        examples = Examples(table(traces, FEATURE_SETS[name]), ungrounded, splits[split])
        figures[split][name] = _measure(examples, grid, seed)
    names = FEATURE_SETS[features]
    booster, settings = train(
        Examples(table(traces, names), ungrounded, splits["subject"]), grid, seed
    )
    booster.feature_names = list(names)
    progress("detectors", len(trials), len(trials))
    description = {
        "model": usable[0].model,
        "corruption": traces[0].corruption,
        "features": features,
        "examples": {"grounded": int((~ungrounded).sum()), "ungrounded": int(ungrounded.sum())},
        "undefined": sum(bool(r.trace and not r.trace.defined) for r in results),
        "settings": settings,
        "accuracy": figures,
        "importance": _importance(booster),
    }
    return TraceDetector(booster, description)


def train(examples: Examples, grid: SearchGrid, seed: int) -> tuple[xgboost.Booster, Row]:
    """Pick the settings by cross-validated balanced log loss, then train on every example."""
    folds = [
        held for held in _folds(examples, grid.folds, seed) if has_both(examples.ungrounded[~held])
    ]
    weights, trials = _class_weights(examples.ungrounded), []
    for rate, depth, subsample in product(grid.rates, grid.depths, grid.subsamples):
        settings = {"learning_rate": rate, "max_depth": depth, "subsample": subsample}
        losses = dict.fromkeys(grid.trees, 0.0)
        for held in folds:
            booster = _boost(examples[~held], {**settings, "trees": max(grid.trees)}, seed)
            signs = np.where(examples.ungrounded[held], -1, 1)
            for trees in grid.trees:  # fewer trees are the first ones of more
                margins = booster.inplace_predict(
                    examples.x[held], iteration_range=(0, trees), predict_type="margin"
                )
                losses[trees] += float(weights[held] @ np.logaddexp(0, signs * margins))
        trials += [(loss, {**settings, "trees": trees}) for trees, loss in losses.items()]
    best = min(trials, key=lambda trial: trial[0])[1]
    return _boost(examples, best, seed), best


def _measure(examples: Examples, grid: SearchGrid, seed: int) -> Row | None:
    """Return the balanced accuracy by nested cross-validation, or None if a fold lacks a class."""
    predicted = np.zeros(len(examples.x))
    for held in _folds(examples, FOLDS, seed):
        if not has_both(examples.ungrounded[~held]):
            return None
        predicted[held] = train(examples[~held], grid, seed)[0].inplace_predict(examples.x[held])
    return {
        "balanced_accuracy": balanced_accuracy(predicted, examples.ungrounded),
        "interval": interval(
            balanced_accuracy, predicted, examples.ungrounded, examples.groups.tolist()
        ),
    }


def _folds(examples: Examples, count: int, seed: int) -> list[Flags]:
    """Return a mask for each stratified fold, keeping groups whole.

    Each group, largest first, goes to the fold that has the fewest examples of its classes.
    """
    weights, members = _class_weights(examples.ungrounded), defaultdict[str, list[int]](list)
    for row, group in enumerate(examples.groups):
        members[group].append(row)
    shuffled = random.Random(seed).sample(list(members.values()), len(members))
    loads, folds = np.zeros((count, 2)), np.zeros(len(examples.x), dtype=int)
    for rows in sorted(shuffled, key=len, reverse=True):
        load = np.bincount(examples.ungrounded[rows], weights[rows], minlength=2)
        folds[rows] = fold = int((loads @ load).argmin())
        loads[fold] += load
    return [folds == fold for fold in np.unique(folds)]


def _class_weights(labels: Flags) -> NDArray[np.float64]:
    return len(labels) / 2 / np.bincount(labels, minlength=2)[labels.astype(int)]


def _boost(examples: Examples, settings: Row, seed: int) -> xgboost.Booster:
    weights = _class_weights(examples.ungrounded)
    data = xgboost.DMatrix(examples.x, examples.ungrounded, weight=weights, nthread=1)
    # One thread is the fastest for so few rows, and gives the same trees on any machine.
    options = {
        "objective": "binary:logistic",
        "nthread": 1,
        "max_bin": 64,
        "seed": seed,
        **settings,
    }
    trees = options.pop("trees")
    return xgboost.train(options, data, trees)


def _importance(booster: xgboost.Booster) -> dict[str, float]:
    """Return each feature's share of the total gain, largest first."""
    gains = {
        n: float(np.sum(g)) for n, g in booster.get_score(importance_type="total_gain").items()
    }
    total = sum(gains.values()) or 1
    shares = {name: gains.get(name, 0) / total for name in booster.feature_names or ()}
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _require_trainable(ungrounded: Flags, corruptions: set[str]) -> None:
    if not has_both(ungrounded, FEWEST_OF_A_CLASS):
        raise InputError(
            f"A detector needs at least {FEWEST_OF_A_CLASS} traces of each class with a defined "
            f"effect; these have {(~ungrounded).sum()} grounded and {ungrounded.sum()} ungrounded. "
            "Trace more facts. `facts passages --style reworded` gives more ungrounded answers, "
            "and `--style plain` more grounded ones."
        )
    if len(corruptions) > 1:
        raise InputError(
            f"These traces were corrupted in several ways ({'; '.join(sorted(corruptions))}). "
            "Give traces of one kind."
        )
