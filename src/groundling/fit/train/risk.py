"""Train a probe's risk heads: the main one, and those for smalltalk, contexts and other writers."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from groundling.engines.identity import Identity
from groundling.engines.readings import Layer
from groundling.errors import InputError
from groundling.fit.datasets.examples import Labelled
from groundling.fit.datasets.questions import adds_number
from groundling.fit.recipes import Recipe
from groundling.fit.train import heads
from groundling.fit.train.context import context_table
from groundling.fit.train.splits import TEST
from groundling.fit.train.tables import Table, tabulate
from groundling.fit.train.training import Fitted, Trainer
from groundling.probe.features import CLAIMS, WORDS, Features, claims, overlap
from groundling.probe.heads import Head, Network
from groundling.probe.table import RISK, SMALLTALK, Probe
from groundling.runs import Progress

logger = logging.getLogger(__name__)


class RiskHeads:
    def __init__(
        self,
        labelled: Sequence[Labelled],
        stored: Sequence[Layer],
        recipe: Recipe,
        seed: int,
        name: str,
        rate: float,
    ) -> None:
        usable = [(e, r) for e, r in labelled if e.source != "questions" or not adds_number(e)]
        self._closed = Trainer([pair for pair in usable if not pair[0].documents], recipe, seed)
        linear = replace(recipe, head="linear")
        self._open = Trainer([pair for pair in usable if pair[0].documents], linear, seed)
        self._observing = Trainer(self._closed.labelled, linear, seed)
        self._stored, self._is_mlp, self._name, self._rate = (
            stored,
            recipe.head == "mlp",
            name,
            rate,
        )
        if not self._closed.can_split:
            raise InputError(
                "The right and the wrong examples come from too few articles to split them for "
                "training and validation. Give a larger corpus, or raise --limit."
            )

    def fit(self, model: Identity, choices: Sequence[Features], progress: Progress) -> Probe:
        trials: dict[Features, tuple[float, Network]] = {}
        for features in choices:
            progress("heads", len(trials), len(choices) + 2)
            table = self._table(self._closed, features)
            trials[features] = self._closed.validate(table, heads.penalty_for(features))
        features = max(trials, key=lambda features: trials[features][0])
        table = self._table(self._closed, features)
        smalltalk = self._smalltalk(table) if features.pooling == WORDS else None
        validated = trials[features][1] if self._is_mlp else None
        main = self._fit(self._closed, table.discounted(smalltalk), features, validated)
        progress("heads", len(choices) + 1, len(choices) + 2)
        tried = {f"{f.pooling} {f.layer}": round(score, 4) for f, (score, _) in trials.items()}
        figures = {"sets": main.sets, "candidates": tried}
        probe = Probe(model, {RISK: main.head(features)}, {}, figures)
        if smalltalk:
            probe = probe.with_heads(smalltalk=Head(features, smalltalk))
        if features.pooling == WORDS:
            probe = self._with_context(self._with_observer(probe))
        progress("heads", len(choices) + 2, len(choices) + 2)
        return probe

    def _smalltalk(self, table: Table) -> Network | None:
        chat = torch.tensor([example.source == "smalltalk" for example, _ in self._closed.labelled])
        if not chat.any():
            return None
        table = table.of(torch.from_numpy(self._closed.folds != TEST))
        table = table.rows(~table.specific)
        return heads.train_smalltalk(table, chat[table.owner])

    def _with_observer(self, probe: Probe) -> Probe:
        features = Features.of(CLAIMS, probe.features.layer)
        fitted = self._fit(self._observing, self._table(self._observing, features), features)
        return probe.with_heads(as_observer=fitted.head(features))

    def _with_context(self, probe: Probe) -> Probe:
        trainer, features = self._open, probe.features
        if not trainer.can_split:
            if trainer.labelled:
                logger.warning(
                    "There are too few open-book cases for a head of their own, so risk takes no "
                    "account of a context. Raise --open-book, or give a larger corpus."
                )
            return probe
        judged, table = trainer.judged(features), self._table(trainer, features)
        table = table.discounted(
            probe.heads[SMALLTALK].network if SMALLTALK in probe.heads else None
        )
        table = context_table(table, trainer.labelled, features, judged, probe.head.network)
        fitted = trainer.fit(table, heads.CONTEXT, judged, self._name, self._rate)
        figures = {**probe.validation, "sets": probe.validation["sets"] | fitted.sets}
        head = fitted.head(Features((claims.NAME, overlap.NAME), features.layer))
        return replace(probe, validation=figures).with_heads(with_context=head)

    def _table(self, trainer: Trainer, features: Features) -> Table:
        return tabulate(trainer.labelled, self._stored, features, trainer.judged(features))

    def _fit(
        self, trainer: Trainer, table: Table, features: Features, validated: Network | None = None
    ) -> Fitted:
        penalty, judged = heads.penalty_for(features), trainer.judged(features)
        return trainer.fit(table, penalty, judged, self._name, self._rate, validated)
