"""What the steps of a run share: the model, the cache, the user's choices and the other models."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from groundling import defaults
from groundling.engines.base import Engine
from groundling.files.runs import Progress
from groundling.lab.benches.cache import Cache
from groundling.writers.replay import Inspector

T = TypeVar("T")


@dataclass(frozen=True)
class DetectorOptions:
    probe: str | None = None
    samples: int = defaults.SAMPLES
    seed: int = 0
    base_url: str | None = None  # the judge's
    concurrency: int = 1


@dataclass
class Harness:
    model: Engine
    cache: Cache
    options: DetectorOptions
    progress: Progress
    keeps_passes: bool = False
    _helpers: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def inspector(self) -> Inspector:
        return Inspector(self.model)

    def helper(self, load: Callable[[str, Any], T], name: str) -> T:
        """Load an auxiliary model, once for all the detectors that use it."""
        if (load, name) not in self._helpers:
            self._helpers[load, name] = load(name, str(self.model.device))
        return self._helpers[load, name]
