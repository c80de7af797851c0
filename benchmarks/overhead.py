"""What live scoring adds to the time of plain `generate`.

The difference is smaller than the noise between two runs, so it is measured twice: by adding up
its parts, and end to end in shuffled rounds, beside a second plain run as a control.
"""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import typer

from groundling import Monitor, defaults
from groundling.models.loading import quieten
from groundling.models.taps import Tap
from groundling.monitor.scorer import Scorer
from groundling.text.conversation import converse

PROMPT = "Write a long essay on the history of Lisbon."


@dataclass
class Timing:
    """Seconds, for one answer."""

    passes: list[float] = field(default_factory=list)  # each call of the model, hooks included
    hooks: list[float] = field(default_factory=list)
    scorer: list[float] = field(default_factory=list)
    total: float = 0.0

    @property
    def between_passes(self) -> float:
        return self.total - sum(self.passes)


@contextmanager
def timed(owner: Any, method: str, log: list[float]) -> Iterator[None]:
    original = getattr(owner, method)

    def stopwatch(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = original(*arguments, **options)
        log.append(time.perf_counter() - start)
        return result

    with patch.object(owner, method, stopwatch):
        yield


def measure(monitor: Monitor, write: Callable[[], str]) -> tuple[Timing, str]:
    timing = Timing()
    with (
        timed(type(monitor.model), "__call__", timing.passes),
        timed(Tap, "keep", timing.hooks),
        timed(Scorer, "push", timing.scorer),
    ):
        start = time.perf_counter()
        text = write()
        timing.total = time.perf_counter() - start
    return timing, text


def ways_to_write(monitor: Monitor, tokens: int) -> dict[str, Callable[[], str]]:
    ids = torch.tensor([monitor._model.codec.encode_prompt(converse(PROMPT)).ids])
    ids = ids.to(monitor.model.device)

    def plain() -> str:
        output = monitor.model.generate(ids, max_new_tokens=tokens, do_sample=False)
        if output.shape[1] < ids.shape[1] + tokens:
            raise SystemExit("The model stopped early. Lower --tokens.")
        return monitor._model.codec.decode(output[0, ids.shape[1] :])

    def watch() -> str:
        with monitor.watch():
            return plain()

    def ask() -> str:
        return monitor.ask(PROMPT, max_new_tokens=tokens, temperature=0).text

    return {"plain": plain, "control": plain, "ask": ask, "watch": watch}


def parts(scored: Timing, plain: Timing, tokens: int) -> dict[str, float]:
    """Everything that scoring adds, as shares of the plain run's time."""
    seconds = {
        "hooks": sum(scored.hooks),
        "scorer": sum(scored.scorer),
        "other work between passes": (
            scored.between_passes - sum(scored.scorer) - plain.between_passes
        ),
        "the last token's step": sum(scored.passes[tokens:]),
    }
    seconds["all parts"] = sum(seconds.values())
    return {name: value / plain.total for name, value in seconds.items()}


def with_interval(shares: list[float]) -> str:
    means = np.random.default_rng(0).choice(shares, (10_000, len(shares))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return f"{statistics.mean(shares):+.2%} (95% interval {low:+.2%} to {high:+.2%})"


def main(model: str = defaults.MODEL, tokens: int = 128, rounds: int = 6) -> None:
    quieten()
    monitor = Monitor.load(model)
    ways, order = ways_to_write(monitor, tokens), random.Random(0)
    expected = ways["watch"]()  # this also warms up
    timings: dict[str, list[Timing]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name in order.sample(list(ways), len(ways)):
            timing, text = measure(monitor, ways[name])
            assert text == expected, f"{name} wrote other text"
            timings[name].append(timing)

    plain = timings.pop("plain")
    print(f"plain generate: {statistics.mean(t.total for t in plain):.2f} s for {tokens} tokens")
    for name, found in timings.items():
        pairs = list(zip(found, plain, strict=True))
        print(f"{name}, end to end: {with_interval([a.total / b.total - 1 for a, b in pairs])}")
        if name != "control":
            shares = [parts(*pair, tokens) for pair in pairs]
            for part in shares[0]:
                print(f"  {part}: {with_interval([share[part] for share in shares])}")


if __name__ == "__main__":
    typer.run(main)
