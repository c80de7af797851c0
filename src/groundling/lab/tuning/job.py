"""Tune a verifier within a budget of time: test it, train it, and test it again.

The run folder keeps the first test, the frozen blocks' output and the weights, so it resumes.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from random import Random

import torch
from torch import Tensor

from groundling.errors import InputError
from groundling.files.runs import Progress, Run, digest, shards_of
from groundling.json_values import Row
from groundling.lab.tuning.example import WRONG, ClaimExample
from groundling.lab.tuning.frozen import frozen
from groundling.lab.tuning.labelled import UNTOLD
from groundling.lab.tuning.trials import GENERAL, LABELLED, Trial, compare, has_forgotten
from groundling.lab.tuning.tuner import BATCH, Tuner
from groundling.support.adapter import Adapter, load_adapter, save_adapter
from groundling.support.verifier import Verifier

_PACE = 0.5  # of the rate that the shipped weights began with
_PASSES = 4
_LEFT_OUT, _FEWEST_TRIALS = 0.25, 6  # the largest share of a part, and its smallest count
_TEST_TIMES = {LABELLED: 0.11, GENERAL: 0.04}  # shares of the budget, for one test
_SPARE = 0.08  # of the budget, for the shard that is under way, and a second test of general data
_SHARES_KEPT = 1.0, 0.5  # of the change in the weights; the next is tried if it has forgotten
_REHEARSED = 4  # own examples to each general one
_SHARD = 2 * BATCH
_BEFORE, _STATE = "before", "adapter.safetensors"


class Clock:
    """The seconds that a run has had, over all the times that it was started."""

    def __init__(self, seconds: float, progress: Progress) -> None:
        self.budget, self._began, self._progress = seconds, time.monotonic(), progress

    def add(self, seconds: float) -> None:
        self._began -= seconds

    def now(self) -> float:
        spent = time.monotonic() - self._began
        self._progress("seconds", round(min(spent, self.budget - 1)), round(self.budget))
        return spent


class TuningJob:
    def __init__(self, base: Adapter, device: torch.device, run: Run, clock: Clock) -> None:
        self._base, self._run, self._clock = base, run, clock
        self._tuner = Tuner(base.layout, device, _PACE)
        self._tuner.resume(base.tensors, 0)

    def tune(self, own: Sequence[Trial], general: Sequence[ClaimExample]) -> tuple[Adapter, Row]:
        """Return the tuned verifier, and its test beside the one that it began as."""
        own = _separable(own)
        trials = [*own, *(Trial.of(each) for each in general if each.is_held_out)]
        if not self._run.has(_BEFORE):
            self._run.write(_BEFORE, [*self._first_test(trials)])
        before = self._run.read(_BEFORE)
        tested = [trials[each["trial"]] for each in before]
        left_out = {each.group for each in tested}
        if not (taught := [each for each in own if each.group not in left_out]):
            raise InputError("That is too little to tune on and to test on. Label more answers.")
        rehearsed = [each for each in general if not each.is_held_out]
        end = (1 - _SPARE) * self._clock.budget - sum(each["seconds"] for each in before)
        tuned = self._train(self._lessons(taught, rehearsed), end)
        known = [at for at, each in enumerate(tested) if each.part == GENERAL]
        for share in _SHARES_KEPT:
            kept = replace(tuned, tensors=self._between(tuned, share))
            self._tuner.resume(kept.tensors, 0)
            found = {at: self._result(tested[at]) for at in known}
            if not has_forgotten(
                [tested[at] for at in known], [before[at] for at in known], [*found.values()]
            ):
                break
        after = [found.get(at) or self._result(each) for at, each in enumerate(tested)]
        trained = {name: tuned.training[name] for name in ("examples", "steps")}
        return kept, compare(tested, before, after) | trained | {"kept": share}

    def _between(self, tuned: Adapter, share: float) -> dict[str, Tensor]:
        """Return the weights that share of the way from the first verifier to the tuned one."""
        first = self._base.tensors
        return {k: first[k].float().lerp(v.float(), share).half() for k, v in tuned.tensors.items()}

    def _verifier(self) -> Verifier:
        """A new one, since each remembers its rulings."""
        return Verifier(self._base, self._tuner.reader)

    def _result(self, trial: Trial) -> Row:
        began = self._clock.now()
        result = trial.result(self._verifier(), self._base.calibration)
        return result | {"seconds": self._clock.now() - began}

    def _first_test(self, trials: Sequence[Trial]) -> Iterator[Row]:
        """Leave out as many groups of each part as its share of the time can test."""
        for part, share in _TEST_TIMES.items():
            groups = _grouped([at for at, t in enumerate(trials) if t.part == part], trials)
            most = sum(map(len, groups)) * (1 if part == GENERAL else _LEFT_OUT)
            end = self._clock.now() + share * self._clock.budget
            for count, at in enumerate(chain(*groups)):
                if count >= most or (count >= _FEWEST_TRIALS and self._clock.now() > end):
                    break
                yield {"trial": at} | self._result(trials[at])

    def _lessons(
        self, taught: Sequence[Trial], general: Sequence[ClaimExample]
    ) -> Iterator[ClaimExample]:
        """Yield the examples of all passes. The first goes by group, which reads evidence once."""
        order, rehearsed = [*chain(*_grouped(range(len(taught)), taught))], cycle(general)
        first = (each for at in order for each in self._told(at, taught[at]))
        seen: list[ClaimExample] = []
        for number in range(_PASSES):
            for _, part in shards_of(Random(number).sample(seen, len(seen)) or first, _REHEARSED):
                seen += part * (not number)
                yield from (*part, next(rehearsed))

    def _told(self, number: int, trial: Trial) -> Sequence[ClaimExample]:
        """Where a wrong answer's error isn't marked, its riskiest sentence is taken to be it."""
        if trial.examples[0].allowed != UNTOLD:
            return trial.examples
        if not self._run.has(name := f"odds-{number:07}"):
            self._run.write(name, [{"odds": trial.odds(self._verifier())}])
        odds = self._run.read(name)[0]["odds"]
        return [replace(trial.examples[odds.index(max(odds))], allowed=WRONG)]

    def _train(self, lessons: Iterator[ClaimExample], end: float) -> Adapter:
        tuner, path = self._tuner, self._run.folder / _STATE
        state = replace(self._base, training={"examples": 0, "steps": 0}, held_out={})
        if path.exists():
            state = load_adapter(path)
            tuner.resume(state.tensors, state.training["steps"])
            self._clock.add(state.training["seconds"])
        for _, shard in shards_of(islice(lessons, state.training["examples"], None), _SHARD):
            if state.training["steps"] and self._clock.now() > end:
                break
            room = self._base.layout.room * 3 // 4
            examples = frozen(tuner.reader, shard, self._run.folder / "frozen", room)
            Random(tuner.steps).shuffle(examples)
            for _, batch in shards_of(examples, BATCH):
                tuner.step(batch)
            done = {"examples": state.training["examples"] + len(shard), "steps": tuner.steps}
            training = done | {"seconds": self._clock.now()}
            save_adapter(replace(state, tensors=tuner.mean, training=training), path)
            state = load_adapter(path)
        return state


def _separable(trials: Sequence[Trial]) -> Sequence[Trial]:
    """Where most trials share their documents, leave out claims rather than documents."""
    if max(Counter(each.group for each in trials).values()) <= _LEFT_OUT * len(trials):
        return trials
    return [
        replace(trial, examples=[replace(each, group=first) for each in trial.examples])
        for trial in trials
        for first in [trial.examples[0].claim.text]
    ]


def _grouped(places: Sequence[int], trials: Sequence[Trial]) -> list[list[int]]:
    """Return the places by their trials' group, with the groups in an order that tells nothing."""
    groups: dict[str, list[int]] = {}
    for at in sorted(places, key=lambda at: digest([trials[at].group])):
        groups.setdefault(trials[at].group, []).append(at)
    return [*groups.values()]
