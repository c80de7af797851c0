"""How long the model takes to write, one answer at a time."""

from dataclasses import dataclass
from statistics import median
from time import perf_counter

import torch

from groundling.models.model import LanguageModel
from groundling.models.taps import forward_at

_PROMPT, _STEPS, _ROUNDS = 96, 5, 3


@dataclass(frozen=True)
class Pace:
    """Seconds for a token."""

    reading: float
    writing: float

    def seconds(self, prompt: int, answer: int) -> float:
        return prompt * self.reading + answer * self.writing


def measure_pace(model: LanguageModel) -> Pace:
    prompt = min(_PROMPT, (model.window or 2 * _PROMPT) // 2)
    times: dict[int, list[float]] = {prompt: [], 1: []}
    for _ in range(_ROUNDS):
        cache = None
        for count in [prompt] + [1] * _STEPS:
            ids, began = torch.arange(count)[None], perf_counter()
            _, logits, cache = forward_at(
                model, [], ids == count - 1, input_ids=ids, cache=cache, use_cache=True
            )
            int(logits.argmax())  # waits for the device, as choosing a token does
            times[count].append((perf_counter() - began) / count)
    return Pace(median(times[prompt]), median(times[1]))
