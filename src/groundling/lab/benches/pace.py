"""How long the model takes to write, one answer at a time."""

from dataclasses import dataclass
from statistics import median
from time import perf_counter

from groundling.engines.base import Engine, KVCache, Query

_PROMPT, _STEPS, _ROUNDS = 96, 5, 3


@dataclass(frozen=True)
class Pace:
    """Seconds per token, for prefill (`reading`) and for decoding (`writing`)."""

    reading: float
    writing: float

    def seconds(self, prompt: int, answer: int) -> float:
        return prompt * self.reading + answer * self.writing


def measure_pace(model: Engine) -> Pace:
    prompt = min(_PROMPT, (model.window or 2 * _PROMPT) // 2)
    times: dict[int, list[float]] = {prompt: [], 1: []}
    for _ in range(_ROUNDS):
        cache = KVCache([])
        for count in [prompt] + [1] * _STEPS:
            query, began = Query([*cache.ids, *range(count)], 1, cache), perf_counter()
            _, logits, (cache,) = model.forward([query], [])
            int(logits.argmax())  # waits for the device, as choosing a token does
            times[count].append((perf_counter() - began) / count)
    return Pace(median(times[prompt]), median(times[1]))
