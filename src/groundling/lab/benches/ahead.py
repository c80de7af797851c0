"""Run a bench's model work on a cluster first, so that the run itself finds it in the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from groundling.engines.base import Engine
from groundling.engines.readings import Layer
from groundling.files.runs import Run, Workers, shards_of
from groundling.lab.benches.answering import request_shards
from groundling.lab.benches.cache import Cache, key_of
from groundling.lab.benches.detectors import DetectorChoice, build_detectors
from groundling.lab.benches.detectors.base import Detector
from groundling.lab.benches.detectors.scoring import TEXTS_A_SHARD, needed_layers, score_texts
from groundling.lab.benches.harness import DetectorOptions, Harness
from groundling.lab.benches.passes import read_texts
from groundling.lab.benches.sets import Set
from groundling.lab.benches.texts import Text
from groundling.lab.benches.writing import SampleRequest, cached_pace, write

Stage = tuple[Sequence[Text], Sequence[Detector]]


def write_ahead(harness: Harness, workers: Workers, sets: Sequence[Set]) -> None:
    """Cache the answers to the sets' questions, and a worker's generation speed."""
    shards = [requests for each in sets for requests in request_shards(harness.model, each)]
    tasks = [
        s for s in shards if not all(harness.cache.has("written", request.key) for request in s)
    ]
    tasks += [] if harness.cache.has("pace", "pace") else [[]]
    _fill(harness, workers, partial(_write, harness.model), tasks, "answers, in shards")


def score_ahead(harness: Harness, workers: Workers, stages: Sequence[Stage]) -> None:
    """Cache the passes, the samples and the slow detectors' scores, except the judge's."""
    tasks = [task for stage in stages for task in _tasks(harness, *stage)]
    tasks = [task for task in tasks if not harness.cache.run.has(task.name)]
    _fill(harness, workers, _Scoring(harness.model, harness.options), tasks, "scores, in shards")


def _fill(harness: Harness, workers: Workers, work: Any, tasks: Sequence[Any], name: str) -> None:
    for done in workers.fill(harness.cache.run, work, tasks):
        harness.progress(name, done, len(tasks))
    harness.cache = Cache(harness.cache.run)


def _write(model: Engine, run: Run, requests: list[SampleRequest]) -> None:
    if requests:
        write(model, Cache(run), requests)
    else:
        cached_pace(model, Cache(run))


@dataclass(frozen=True)
class _Task:
    name: str  # of an empty shard, which says that it is done
    texts: Sequence[Text]
    layers: list[Layer]
    attention: bool
    slow: tuple[tuple[str, str | None], ...]  # detectors, and their arguments


def _tasks(
    harness: Harness, texts: Sequence[Text], detectors: Sequence[Detector]
) -> Iterator[_Task]:
    slow = tuple(
        (d.kind, d.uses) for d in detectors if d.slow and not d.outside and d.kind != "judge"
    )
    needs = needed_layers(detectors), any(each.attention for each in detectors), slow
    for _, shard in shards_of(texts, TEXTS_A_SHARD):
        what = [(text.prompt, text.ids, text.spans) for text in shard]
        key = key_of(what, needs, harness.options.samples, harness.options.seed)
        yield _Task(f"work-{key}", shard, *needs)


class _Scoring:
    """Runs scoring tasks on a worker, keeping the detectors loaded between tasks."""

    def __init__(self, model: Engine, options: DetectorOptions) -> None:
        self._model, self._options = model, options
        self._harness: Harness | None = None
        self._detectors: dict[object, list[Detector]] = {}

    def __call__(self, run: Run, task: _Task) -> None:
        harness = self._harness or Harness(
            self._model, Cache(run), self._options, lambda *_: None, True
        )
        self._harness, harness.cache = harness, Cache(run)
        if task.slow not in self._detectors:
            self._detectors[task.slow] = build_detectors(
                harness, [DetectorChoice(*d) for d in task.slow]
            )
        texts = list(map(replace, task.texts))
        read_texts(harness.inspector, texts, task.layers, task.attention, run.folder)
        list(score_texts(harness, task.texts, self._detectors[task.slow]))
        run.write(task.name, [])
