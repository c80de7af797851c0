"""Run detectors over texts, a shard at a time, with one pass and one set of samples for all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from groundling.engines.readings import Layer
from groundling.errors import GroundlingError
from groundling.files.runs import shards_of
from groundling.lab.benches.cache import Timed, key_of, timed
from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.passes import read_texts
from groundling.lab.benches.texts import Pass, Text
from groundling.lab.benches.writing import SampleRequest, write

TEXTS_A_SHARD = 16
_ROOM_STEP = 32  # tokens; answers of about one length then share their samples


@dataclass(frozen=True)
class DetectorResult:
    """One detector's scores for one text, and their cost."""

    values: Values | GroundlingError  # for each piece
    seconds: float  # its own
    shared: float = 0.0  # for the samples, and for the pass unless that is the one that wrote


@dataclass(frozen=True)
class Scored:
    text: Text
    outcomes: dict[str, DetectorResult]  # of the detectors that apply to it
    reading: float  # seconds
    sampling: float

    @property
    def seconds(self) -> float:
        return self.reading + self.sampling + sum(each.seconds for each in self.outcomes.values())


def score_texts(
    harness: Harness, texts: Sequence[Text], detectors: Sequence[Detector]
) -> Iterator[Scored]:
    for _, shard in shards_of(texts, TEXTS_A_SHARD):
        yield from _score_shard(harness, shard, detectors)


def needed_layers(detectors: Sequence[Detector]) -> list[Layer]:
    return list(dict.fromkeys(layer for each in detectors for layer in each.layers or ()))


def _score_shard(
    harness: Harness, given: Sequence[Text], detectors: Sequence[Detector]
) -> list[Scored]:
    texts = list(map(replace, given))  # copies, so that the states go when the shard is done
    detectors = [each for each in detectors if any(map(each.applies, texts))]
    if any(each.layers is not None for each in detectors):
        folder = harness.cache.run.folder if harness.keeps_passes else None
        attention = any(each.attention for each in detectors)
        read_texts(harness.inspector, texts, needed_layers(detectors), attention, folder)
    reading = [text.found.seconds if isinstance(text.found, Pass) else 0.0 for text in texts]
    sampling = _sample(harness, texts) if any(d.samples for d in detectors) else [0.0] * len(texts)
    outcomes: list[dict[str, DetectorResult]] = [{} for _ in texts]
    for detector in detectors:
        rows = [row for row, text in enumerate(texts) if detector.applies(text)]
        for row, found in zip(rows, _run(harness, detector, [texts[r] for r in rows]), strict=True):
            observes = detector.layers is not None and not texts[row].item.case.is_by(
                harness.model.name
            )
            shared = reading[row] if observes else 0.0
            if detector.samples:
                shared += sampling[row]
            outcomes[row][detector.name] = DetectorResult(found.value, found.seconds, shared)
    return list(map(Scored, given, outcomes, reading, sampling))


def _run(harness: Harness, detector: Detector, texts: list[Text]) -> list[Timed[Any]]:
    if detector.outside or not detector.slow:
        detector.prepare()
        return timed(detector.score_all, texts)
    key = partial(_key, detector)
    return harness.cache.get("scores", texts, key, detector.score_all, detector.prepare)


def _key(detector: Detector, text: Text) -> str:
    samples = [sample.text for sample in text.samples] if detector.samples else []
    what = text.prompt, text.answer, text.documents, text.spans, text.item.sentences
    return key_of(detector.settings, *what, samples)


def _sample(harness: Harness, texts: list[Text]) -> list[float]:
    """Give each text its samples, and return the seconds that they took."""
    count, requests = harness.options.samples, []
    for text in texts:
        room = text.item.room or _ROOM_STEP * math.ceil(1.25 * len(text.ids) / _ROOM_STEP)
        draws = (f"{harness.options.seed}/{number}" for number in range(count))
        requests += [SampleRequest(text.prompt, room, text.item.brief, draw) for draw in draws]
    written, seconds = write(harness.model, harness.cache, requests), []
    for row, text in enumerate(texts):
        own = written[row * count : (row + 1) * count]
        text.samples = [each.value for each in own]
        seconds.append(sum(each.seconds for each in own))
    return seconds
