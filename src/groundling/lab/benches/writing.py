"""Let the model write: its own greedy answers, and the samples that they are compared with."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from statistics import fmean

from groundling.engines.base import Engine, prefix_groups
from groundling.lab.benches.cache import Cache, Timed, key_of
from groundling.lab.benches.pace import Pace, measure_pace
from groundling.lab.benches.texts import Sample
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.writers.local.completion import GROUP


@dataclass(frozen=True)
class SampleRequest:
    prompt: list[int]
    room: int
    brief: bool  # stop after one sentence
    draw: str | None = None  # seeds a sample at temperature 1; without it, the text is greedy

    @property
    def key(self) -> str:
        return key_of(*astuple(self))


def write(model: Engine, cache: Cache, requests: Sequence[SampleRequest]) -> list[Timed[Sample]]:
    found = cache.get(
        "written",
        requests,
        lambda request: request.key,
        lambda new: list(map(asdict, _write(model, new))),
    )
    return [Timed(Sample(**each.value), each.seconds) for each in found]


def cached_pace(model: Engine, cache: Cache) -> Pace:
    return Pace(**cache.one("pace", "pace", lambda: asdict(measure_pace(model))))


def _write(model: Engine, requests: list[SampleRequest]) -> list[Sample]:
    drafts = [DraftAnswer(request.prompt, "", request.brief) for request in requests]
    alike = defaultdict(list)
    for index, request in sorted(enumerate(requests), key=lambda pair: pair[1].prompt):
        room = (
            min(request.room, model.window - len(request.prompt)) if model.window else request.room
        )
        alike[room, request.brief, request.draw is not None].append(index)
    for (room, brief, sampled), indices in alike.items():
        prompts = [requests[index].prompt for index in indices]
        for group in prefix_groups(prompts, GROUP, room // 3 if brief else room):
            seeds = [requests[index].key for index in indices[group]] if sampled else []
            write_drafts(model, [drafts[index] for index in indices[group]], [], room, seeds=seeds)
    return [
        Sample(draft.text, -fmean([r.surprisal for r in draft.steps] or [0]), draft.cut_off)
        for draft in drafts
    ]
