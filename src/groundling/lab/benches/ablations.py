"""Vary one thing about a probe at a time, from the states that a `fit` run stored."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median_high

import numpy as np
import torch

from groundling.errors import InputError
from groundling.files.runs import Progress, Run, agree, open_run_for, read_run
from groundling.json_values import Row
from groundling.lab.benches import metrics
from groundling.lab.benches.cache import Cache, key_of
from groundling.lab.fitting.datasets.examples import Labelled, read_shard
from groundling.lab.fitting.recipes import ENTITIES, find_recipe
from groundling.lab.fitting.train.heads import MLP_DEPTH, penalty_for, train_linear, train_mlp
from groundling.lab.fitting.train.splits import FOLDS, TEST, article_fold
from groundling.lab.fitting.train.tables import tabulate
from groundling.lab.fitting.train.training import judged_tokens
from groundling.lab.stats import (
    FEWEST_OF_A_CLASS,
    Floats,
    auroc_difference,
    estimate,
    has_both,
    resample,
)
from groundling.probes.features import POOLINGS, Features

FORMAT_VERSION = 1
_SHARES = (0.2, 0.4, 0.6, 0.8, 1.0)
_LINEAR = 1  # as a depth
_STOPPING = 0.15  # of the training articles, by which an MLP's epoch is chosen


@dataclass(frozen=True)
class Ablation:
    pooling: str
    layer: int
    depth: int
    share: float = 1.0
    text: int = 0  # whose text it trains on: 0 is the model's own


def run_ablations(folders: Sequence[Path], seed: int, out: Path | None, progress: Progress) -> Row:
    """Train and compare the variants, and return the report.

    The first folder is the model's own run. Any others come from `fit --text-from`.
    """
    runs = [read_run(folder, "fit") for folder in folders]
    study = _Study(runs, seed)
    variants = list(study.variants([str(folder) for folder in folders]))
    with open_run_for(out, "ablations", {"model": runs[0].settings["model"]}) as run:
        cache, scores = Cache(run), {}
        for done, (_, _, variant) in enumerate(variants, 1):
            key = key_of(study.key, asdict(variant))
            scores[variant] = np.array(cache.one("logits", key, partial(study.logits, variant)))
            progress("variants", done, len(variants))
    rows = []
    for varied, value, variant in variants:
        alike = [each for name, _, each in variants if name == varied]
        reference = study.usual if study.usual in alike else alike[0]
        figures = study.figures(scores[variant], scores[reference])
        rows.append(
            {"varied": varied, "value": value, "reference": variant == reference, **figures}
        )
    return {
        "format": "ablations",
        "version": FORMAT_VERSION,
        "model": runs[0].settings["model"]["name"],
        "recipe": runs[0].settings["recipe"],
        "examples": len(study.wrong),
        "wrong": int(study.wrong.sum()),
        "results": rows,
    }


class _Study:
    """Cross-validates the variants by article, without using `fit`'s test articles."""

    def __init__(self, runs: Sequence[Run], seed: int) -> None:
        own, self._seed = runs[0].settings, seed
        for run in runs[1:]:
            if any(not agree(run.settings[key], own[key]) for key in ("model", "recipe")):
                raise InputError(
                    f"{run.folder} holds another model's states, or another recipe's. Let the "
                    f"first run's model read that text: groundling fit {own['model']['name']} "
                    f"--recipe {own['recipe']} --text-from {run.folder} "
                    "--out other.safetensors"
                )
        self._runs, self._recipe = runs, find_recipe(own["recipe"])
        if self._recipe.mixed:  # its continuations are that recipe's
            self._recipe = find_recipe(ENTITIES)
        self._texts = list(map(self._read, runs))
        self._blocks = [layer for layer in own["layers"] if layer != "mean"]
        layer = self._blocks[-1] * median_high(self._recipe.eighths) / 8
        self.usual = Ablation(
            self._recipe.pooling,
            min(self._blocks, key=lambda block: abs(block - layer)),
            MLP_DEPTH if self._recipe.head == "mlp" else _LINEAR,
        )
        self.wrong = np.array([example.wrong for example, _ in self._texts[0]])
        self._groups = [example.group for example, _ in self._texts[0]]
        self.key = key_of(seed, [run.settings for run in runs], list(map(len, self._texts)))

    def _read(self, run: Run) -> list[Labelled]:
        shards = sorted(run.folder.glob(f"{self._recipe.source}-*.jsonl"))
        labelled = [pair for shard in shards for pair in read_shard(run, shard.stem)]
        labelled = [pair for pair in labelled if article_fold(pair[0].group) != TEST]
        wrong = np.array([example.wrong for example, _ in labelled], dtype=bool)
        if not has_both(wrong, FEWEST_OF_A_CLASS):
            raise InputError(
                f"{run.folder} has {(~wrong).sum()} right and {wrong.sum()} wrong examples to use, "
                f"and {FEWEST_OF_A_CLASS} of each are needed. Run `fit` with a higher --limit."
            )
        return labelled

    def variants(self, names: Sequence[str]) -> Iterator[tuple[str, str, Ablation]]:
        vary = partial(replace, self.usual)
        stored = set(self._runs[0].settings["layers"])
        poolings = [p for p in POOLINGS if stored >= {*Features.of(p, self.usual.layer).layers}]
        yield from (("pooling", pooling, vary(pooling=pooling)) for pooling in poolings)
        yield from (("block", str(block), vary(layer=block)) for block in self._blocks)
        size = len(self.wrong) * (FOLDS - 1) / FOLDS
        yield from (("examples", f"{share * size:.0f}", vary(share=share)) for share in _SHARES)
        yield from (("layers", str(depth), vary(depth=depth)) for depth in range(_LINEAR, 7))
        fewest = min(map(len, self._texts))
        for index, text in enumerate(self._texts if len(names) > 1 else ()):
            variant = vary(share=fewest / len(text), text=index)
            yield "text", names[index] if index else "its own", variant

    def logits(self, variant: Ablation) -> list[float]:
        """Return an out-of-fold logit for each of the model's own examples."""
        features, tables = Features.of(variant.pooling, variant.layer), {}
        for index in {0, variant.text}:
            text, layers = self._texts[index], self._runs[index].settings["layers"]
            judged = [judged_tokens(example, self._recipe, features) for example, _ in text]
            tables[index] = tabulate(text, layers, features, judged)
        table, groups = tables[variant.text], [e.group for e, _ in self._texts[variant.text]]
        theirs, ours = (torch.tensor(list(map(article_fold, g))) for g in (groups, self._groups))
        random = torch.Generator().manual_seed(self._seed)
        kept = torch.rand(len(groups), generator=random) < variant.share
        stops = torch.tensor([int(key_of(group), 16) % 100 < 100 * _STOPPING for group in groups])
        logits = torch.zeros(len(ours))
        for fold in range(FOLDS):
            train = kept & (theirs != fold)
            if variant.depth == _LINEAR:
                head = train_linear(table.of(train), penalty_for(features))
            else:
                parts = table.of(train & ~stops), table.of((theirs != fold) & stops)
                head = train_mlp(*parts, self._seed, variant.depth)
            logits = torch.where(ours == fold, tables[0].scores(head(tables[0].x)), logits)
        if not logits.isfinite().all():
            raise InputError("There are too few examples to train on. Run `fit` with more.")
        return logits.tolist()

    def figures(self, logits: Floats, reference: Floats) -> Row:
        drawn = resample(partial(metrics.ranking, logits, self.wrong), self._groups)
        difference = auroc_difference(logits, reference, self.wrong, self._groups)
        return {"auroc": estimate(drawn["auroc"]), "difference": difference}
