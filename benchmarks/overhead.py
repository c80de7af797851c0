"""What live scoring adds to the time of plain `generate`, in float32.

A machine's speed drifts by more than that between two answers. So five answers are written at
once, taking turns pass by pass: plain, plain again as a control, `ask` and `watch` with both heads,
and `ask` with the contrast.
"""

import copy
import random
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import typer

from groundling import Monitor, defaults
from groundling.conversation import converse
from groundling.engines.hf.hooks import StateHooks
from groundling.engines.quiet import quieten
from groundling.scoring.scorer import Scorer

PROMPT = "Write a long essay on the history of Lisbon."
CONTEXT = (
    "Lisbon lies on the Tagus. The Romans called it Olisipo, and the Moors held it until 1147. "
    "Vasco da Gama sailed from there in 1497. An earthquake ruined the city in 1755, and the "
    "Marquis of Pombal rebuilt its centre on a grid. The dictatorship fell there in 1974."
)
WAYS = ("plain", "control", "ask", "watch", "contrast")


@dataclass
class Timing:
    """Seconds, for one answer."""

    turns: list[float] = field(default_factory=list)  # the set-up, then each pass and what follows
    passes: list[float] = field(default_factory=list)  # hooks included
    hooks: list[float] = field(default_factory=list)
    scorer: list[float] = field(default_factory=list)


class Turns:
    """Lets one thread run at a time, in rotation, and times each turn."""

    def __init__(self, order: list[str]) -> None:
        self.timings = {way: Timing() for way in order}
        self._queue, self._changed = deque(order), threading.Condition()

    @property
    def current(self) -> Timing:
        return self.timings[self._queue[0]]

    def wait(self, way: str) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue[0] == way)
        self._start = perf_counter()

    def hand_on(self, *, finished: bool = False) -> None:
        self.current.turns.append(perf_counter() - self._start)
        with self._changed:
            way = self._queue.popleft()
            self._queue.extend([] if finished else [way])
            self._changed.notify_all()
        if not finished:
            self.wait(way)

    def end_pass(self) -> None:
        self.current.passes.append(perf_counter() - self._start)

    def timed(self, method: Callable[..., Any], part: str) -> Callable[..., Any]:
        def stopwatch(*arguments: Any) -> Any:
            start = perf_counter()
            result = method(*arguments)
            getattr(self.current, part).append(perf_counter() - start)
            return result

        return stopwatch


def write(monitor: Monitor, way: str, tokens: int) -> str:
    if way in ("ask", "contrast"):
        return monitor.ask(PROMPT, context=CONTEXT, max_new_tokens=tokens, temperature=0).text
    tokenizer = monitor._model.tokenizer
    ids = torch.tensor(
        [tokenizer.encode_prompt(converse(PROMPT, CONTEXT)).ids], device=monitor.model.device
    )
    with monitor.watch(CONTEXT) if way == "watch" else nullcontext():
        output = monitor.model.generate(ids, max_new_tokens=tokens, do_sample=False)
    if output.shape[1] < ids.shape[1] + tokens:
        raise SystemExit("The model stopped early. Lower --tokens.")
    return tokenizer.decode(output[0, ids.shape[1] :])


def one_round(
    monitor: Monitor, order: list[str], tokens: int, probe: str | None
) -> dict[str, Timing]:
    turns, monitors = Turns(order), {}
    for way in order:  # each gets its own modules and hooks, on the same weights
        model = copy.deepcopy(monitor.model, {id(p): p for p in monitor.model.parameters()})
        model.register_forward_pre_hook(lambda *_: turns.hand_on())
        model.register_forward_hook(lambda *_: turns.end_pass())
        monitors[way] = Monitor(
            model,
            monitor.tokenizer,
            probe=probe,
            verifier="none",
            grounding="contrast" if way == "contrast" else "head",
        )

    def run(way: str) -> str:
        turns.wait(way)
        try:
            return write(monitors[way], way, tokens)
        finally:
            turns.hand_on(finished=True)

    with ExitStack() as stack:
        stack.enter_context(patch.object(StateHooks, "keep", turns.timed(StateHooks.keep, "hooks")))
        stack.enter_context(patch.object(Scorer, "push", turns.timed(Scorer.push, "scorer")))
        texts = set(stack.enter_context(ThreadPoolExecutor(len(order))).map(run, order))
    assert len(texts) == 1, "the answers differ"
    return turns.timings


def report(way: str, rounds: list[dict[str, Timing]], tokens: int) -> None:
    plain = np.array([timings["plain"].turns for timings in rounds]).ravel()
    ours = [timings[way] for timings in rounds]
    differences = np.array([timing.turns[: tokens + 1] for timing in ours]).ravel() - plain
    last = sum(sum(timing.turns[tokens + 1 :]) for timing in ours)
    drawn = np.random.default_rng(0).choice(differences, (10_000, len(differences))).sum(axis=1)
    low, high = (np.quantile(drawn, [0.025, 0.975]) + last) / plain.sum()
    added = (differences.sum() + last) / plain.sum()
    print(f"{way}: {added:+.2%} (95% interval {low:+.2%} to {high:+.2%})")

    def between_passes(timing: Timing) -> float:
        return sum(timing.turns) - sum(timing.passes) - sum(timing.scorer)

    parts = {
        "hooks": sum(sum(timing.hooks) for timing in ours),
        "scorer": sum(sum(timing.scorer) for timing in ours),
        "other work": sum(between_passes(r[way]) - between_passes(r["plain"]) for r in rounds),
        "the last token's pass": sum(sum(timing.passes[tokens:]) for timing in ours),
    }
    print("  " + ", ".join(f"{name} {value / plain.sum():+.2%}" for name, value in parts.items()))


def main(
    model: str = defaults.MODEL, tokens: int = 128, rounds: int = 3, probe: str | None = None
) -> None:
    quieten()
    monitor, draw = (
        Monitor.load(model, probe=probe, verifier="none", dtype="float32"),
        random.Random(0),
    )
    one_round(monitor, list(WAYS), 4, probe)  # warm up
    timings = [
        one_round(monitor, draw.sample(WAYS, len(WAYS)), tokens, probe) for _ in range(rounds)
    ]
    seconds = np.mean([sum(found["plain"].turns) for found in timings])
    print(f"plain generate: {seconds:.1f} s for {tokens} tokens")
    for way in WAYS[1:]:
        report(way, timings, tokens)


if __name__ == "__main__":
    typer.run(main)
