"""Let the model write: its own greedy answers, and the samples that they are compared with."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from statistics import fmean

from groundling.bench.cache import Cache, Timed, key_of
from groundling.bench.pace import Pace, measure_pace
from groundling.bench.texts import Sample
from groundling.engines.hf.engine import LanguageModel
from groundling.fit.datasets.drafts import Draft, write_drafts
from groundling.generation.completion import prompt_groups


@dataclass(frozen=True)
class Order:
    prompt: list[int]
    room: int
    brief: bool  # stop after one sentence
    draw: str | None = None  # seeds a sample at temperature 1; without it, the text is greedy

    @property
    def key(self) -> str:
        return key_of(*astuple(self))


def write(model: LanguageModel, cache: Cache, orders: Sequence[Order]) -> list[Timed[Sample]]:
    found = cache.get(
        "written",
        orders,
        lambda order: order.key,
        lambda new: list(map(asdict, _write(model, new))),
    )
    return [Timed(Sample(**each.value), each.seconds) for each in found]


def keep_pace(model: LanguageModel, cache: Cache) -> Pace:
    return Pace(**cache.one("pace", "pace", lambda: asdict(measure_pace(model))))


def _write(model: LanguageModel, orders: list[Order]) -> list[Sample]:
    drafts = [Draft(model, order.prompt, "", order.brief) for order in orders]
    alike = defaultdict(list)
    for index, order in sorted(enumerate(orders), key=lambda pair: pair[1].prompt):
        room = min(order.room, model.window - len(order.prompt)) if model.window else order.room
        alike[room, order.brief, order.draw is not None].append(index)
    for (room, brief, sampled), indices in alike.items():
        prompts = [orders[index].prompt for index in indices]
        for group in prompt_groups(prompts, room // 3 if brief else room):
            seeds = [orders[index].key for index in indices[group]] if sampled else []
            write_drafts(model, [drafts[index] for index in indices[group]], [], room, seeds=seeds)
    return [
        Sample(draft.text, -fmean([r.surprise for r in draft.readings] or [0]), draft.cut_off)
        for draft in drafts
    ]
