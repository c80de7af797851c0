"""Train a probe's risk heads: the main one, and those for smalltalk, contexts and other writers."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from groundling.engines.base import Engine
from groundling.engines.identity import Identity
from groundling.engines.readings import Layer
from groundling.errors import InputError
from groundling.files.runs import Progress
from groundling.lab.fitting.datasets.examples import Labelled
from groundling.lab.fitting.datasets.questions import fully_labelled
from groundling.lab.fitting.recipes import Recipe
from groundling.lab.fitting.train import heads
from groundling.lab.fitting.train.context import context_table
from groundling.lab.fitting.train.shifts import fit_shifts
from groundling.lab.fitting.train.splits import TEST
from groundling.lab.fitting.train.tables import Table, tabulate
from groundling.lab.fitting.train.traffic import Traffic, read_sentence
from groundling.lab.fitting.train.training import Fitted, Trainer
from groundling.lab.stats import auroc
from groundling.probes.features import CLAIMS, DOUBTS, WORDS, Features, claims, overlap
from groundling.probes.finding import PORTABLE, open_probe
from groundling.probes.heads import Head, Network
from groundling.probes.table import AS_OBSERVER, RISK, SMALLTALK, Probe

logger = logging.getLogger(__name__)


class RiskHeads:
    def __init__(
        self,
        model: Engine,
        labelled: Sequence[Labelled],
        stored: Sequence[Layer],
        recipe: Recipe,
        seed: int,
        name: str,
        rate: float,
        observed: Sequence[Labelled] = (),
    ) -> None:
        """`observed` is what other models wrote, as this one read it."""
        self._model, self._from_portable = model, recipe.pooling == DOUBTS
        usable = fully_labelled(labelled)
        self._closed = Trainer([pair for pair in usable if not pair[0].documents], recipe, seed)
        linear = replace(recipe, head="linear")
        self._open = Trainer([pair for pair in usable if pair[0].documents], linear, seed)
        self._observed = observed
        self._observing = Trainer(self._closed.labelled, linear, seed)
        self._stored, self._name, self._rate = stored, name, rate
        self._is_mlp = recipe.head == "mlp"
        if not (self._closed.can_split or self._from_portable):
            raise InputError(
                "The right and the wrong examples come from too few articles to split them for "
                "training and validation. Give a larger corpus, or raise --limit."
            )

    def fit(self, choices: Sequence[Features], progress: Progress, alone: bool = False) -> Probe:
        """Train the heads, and return the probe. With `alone`, train none for contexts."""
        if not self._from_portable:
            return self._from_scratch(choices, progress)
        progress("heads", 0, 2)
        blocks, start = [features.layer for features in choices], open_probe(PORTABLE).head
        traffic = Traffic.of(self._model.tokenizer, self._closed.labelled, self._stored, blocks)
        main, figures = fit_shifts(traffic, start, blocks, self._name, self._rate)
        probe = Probe(Identity.of(self._model), main, {}, figures)
        progress("heads", 1, 2)
        if self._observed:
            probe = self._observing_others(probe, start, blocks)
        elif not alone:
            probe = self._with_observer(probe)
        if not alone:
            probe = self._with_context(probe, Features.of(WORDS, probe.features.layer))
        progress("heads", 2, 2)
        return probe

    def _from_scratch(self, choices: Sequence[Features], progress: Progress) -> Probe:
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
        probe = Probe(Identity.of(self._model), {RISK: main.head(features)}, {}, figures)
        if smalltalk:
            probe = probe.with_heads(smalltalk=Head(features, smalltalk))
        if features.pooling == WORDS:
            probe = self._with_context(self._with_observer(probe), features)
        progress("heads", len(choices) + 2, len(choices) + 2)
        return probe

    def _smalltalk(self, table: Table) -> Network | None:
        chat = torch.tensor([example.source == "smalltalk" for example, _ in self._closed.labelled])
        if not chat.any():
            return None
        table = table.of(torch.from_numpy(self._closed.folds != TEST))
        table = table.rows(~table.specific)
        return heads.train_smalltalk(table, chat[table.owner])

    def _observing_others(self, probe: Probe, start: Head, blocks: Sequence[int]) -> Probe:
        traffic = Traffic.of(self._model.tokenizer, self._observed, self._stored, blocks)
        found, figures = fit_shifts(traffic, start, blocks, self._name, self._rate, AS_OBSERVER)
        sets = {k.replace("validation", "observing"): v for k, v in figures["sets"].items()}
        validation = probe.validation | {"sets": probe.validation["sets"] | sets}
        return replace(probe, validation=validation).with_heads(**found)

    def _with_observer(self, probe: Probe) -> Probe:
        """Where there is no text of other models, train a head that ignores surprisal."""
        if not self._observing.can_split:
            return probe
        features = Features.of(CLAIMS, probe.features.layer)
        fitted = self._fit(self._observing, self._table(self._observing, features), features)
        if self._portable_is_better(self._observing, fitted, "other models' text"):
            return probe
        return probe.with_heads(as_observer=fitted.head(features))

    def _portable_is_better(self, trainer: Trainer, fitted: Fitted, purpose: str) -> bool:
        """Return whether the portable head ranks the validation examples at least as well.

        This is always false for a recipe that doesn't start from the portable head.
        """
        if not self._from_portable:
            return False
        pairs = zip(trainer.labelled, trainer.folds, strict=True)
        traffic = Traffic.of(self._model.tokenizer, [pair for pair, fold in pairs if fold != TEST])
        scores, lead = traffic.scores(open_probe(PORTABLE).head.network).numpy(), 0.0
        for source in np.unique(traffic.sources):
            if found := fitted.sets.get(f"validation {source}"):
                own = traffic.sources == source
                lead += own.sum() * (found["auroc"] - auroc(scores[own], traffic.wrong[own]))
        if lead <= 0:
            logger.info("A head for %s doesn't beat the portable one, and is left out.", purpose)
        return lead <= 0

    def _with_context(self, probe: Probe, features: Features) -> Probe:
        trainer = self._open
        if not trainer.can_split:
            if trainer.labelled:
                logger.warning(
                    "There are too few open-book cases for a head of their own, so risk takes no "
                    "account of a context. Raise --open-book, or give a larger corpus."
                )
            return probe
        judged, table = trainer.judged(features), self._table(trainer, features)
        kept = probe.heads.get(SMALLTALK)
        smalltalk = kept.network if kept else self._smalltalk(self._table(self._closed, features))
        memory, table = self._memory(probe.head, table), table.discounted(smalltalk)
        table = context_table(table, trainer.labelled, features, judged, memory)
        fitted = trainer.fit(table, heads.CONTEXT, judged, self._name, self._rate)
        if self._portable_is_better(trainer, fitted, "contexts"):
            return probe
        if smalltalk:
            probe = probe.with_heads(smalltalk=Head(features, smalltalk))
        figures = {**probe.validation, "sets": probe.validation["sets"] | fitted.sets}
        head = fitted.head(Features((claims.NAME, overlap.NAME), features.layer))
        return replace(probe, validation=figures).with_heads(with_context=head)

    def _memory(self, head: Head, table: Table) -> Callable[[int, int, int], float]:
        if not self._from_portable:
            rows = head(table.x).tolist()
            return lambda _, __, row: rows[row]
        read = (read_sentence(self._model.tokenizer, pair) for pair in self._open.labelled)
        tokens = [head(sentence.signals).tolist() for sentence in read]
        return lambda example, token, _: tokens[example][token]

    def _table(self, trainer: Trainer, features: Features) -> Table:
        return tabulate(trainer.labelled, self._stored, features, trainer.judged(features))

    def _fit(
        self, trainer: Trainer, table: Table, features: Features, validated: Network | None = None
    ) -> Fitted:
        penalty, judged = heads.penalty_for(features), trainer.judged(features)
        return trainer.fit(table, penalty, judged, self._name, self._rate, validated)
