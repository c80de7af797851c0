"""The model's part of a bench, done on a cluster. The run then finds it all in its folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from groundling.bench.answering import order_shards
from groundling.bench.cache import Cache, key_of
from groundling.bench.detectors import build_detectors
from groundling.bench.detectors.base import Detector
from groundling.bench.harness import Options, Workshop
from groundling.bench.passes import read_texts
from groundling.bench.scoring import TEXTS_A_SHARD, needed_layers, score_texts
from groundling.bench.sets import Set
from groundling.bench.texts import Text
from groundling.bench.writing import Order, keep_pace, write
from groundling.engines.hf.engine import LanguageModel
from groundling.engines.readings import Layer
from groundling.runs import Run, Workers

Stage = tuple[Sequence[Text], Sequence[Detector]]


def write_ahead(shop: Workshop, workers: Workers, sets: Sequence[Set]) -> None:
    """The answers to the sets' questions, and the pace at which an actor writes."""
    shards = [orders for each in sets for orders in order_shards(shop.model, each)]
    tasks = [s for s in shards if not all(shop.cache.has("written", order.key) for order in s)]
    tasks += [] if shop.cache.has("pace", "pace") else [[]]
    _fill(shop, workers, partial(_write, shop.model), tasks, "answers, in shards")


def score_ahead(shop: Workshop, workers: Workers, stages: Sequence[Stage]) -> None:
    """The passes, the samples and the slow detectors' scores. A judge is asked from here."""
    tasks = [task for stage in stages for task in _tasks(shop, *stage)]
    tasks = [task for task in tasks if not shop.cache.run.has(task.name)]
    _fill(shop, workers, _Scoring(shop.model, shop.options), tasks, "scores, in shards")


def _fill(shop: Workshop, workers: Workers, work: Any, tasks: Sequence[Any], name: str) -> None:
    for done in workers.fill(shop.cache.run, work, tasks):
        shop.progress(name, done, len(tasks))
    shop.cache = Cache(shop.cache.run)


def _write(model: LanguageModel, run: Run, orders: list[Order]) -> None:
    if orders:
        write(model, Cache(run), orders)
    else:
        keep_pace(model, Cache(run))


@dataclass(frozen=True)
class _Task:
    name: str  # of an empty shard, which says that it is done
    texts: Sequence[Text]
    layers: list[Layer]
    attention: bool
    slow: tuple[tuple[str, str | None], ...]  # detectors, and their arguments


def _tasks(shop: Workshop, texts: Sequence[Text], detectors: Sequence[Detector]) -> Iterator[_Task]:
    slow = tuple((d.kind, d.uses) for d in detectors if d.slow and d.kind != "judge")
    needs = needed_layers(detectors), any(each.attention for each in detectors), slow
    for start in range(0, len(texts), TEXTS_A_SHARD):
        shard = texts[start : start + TEXTS_A_SHARD]
        what = [(text.prompt, text.ids, text.spans) for text in shard]
        key = key_of(what, needs, shop.options.samples, shop.options.seed)
        yield _Task(f"work-{key}", shard, *needs)


class _Scoring:
    """It keeps its detectors, and the models behind them, from one task to the next."""

    def __init__(self, model: LanguageModel, options: Options) -> None:
        self._model, self._options = model, options
        self._shop: Workshop | None = None
        self._detectors: dict[object, list[Detector]] = {}

    def __call__(self, run: Run, task: _Task) -> None:
        shop = self._shop or Workshop(self._model, Cache(run), self._options, lambda *_: None, True)
        self._shop, shop.cache = shop, Cache(run)
        if task.slow not in self._detectors:
            self._detectors[task.slow] = build_detectors(shop, [(*d, True) for d in task.slow])
        texts = list(map(replace, task.texts))
        read_texts(shop.inspector, texts, task.layers, task.attention, run.folder)
        list(score_texts(shop, task.texts, self._detectors[task.slow]))
        run.write(task.name, [])
