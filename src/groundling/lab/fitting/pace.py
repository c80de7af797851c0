"""Choose the fastest dtype for labelling, and estimate how long labelling will take."""

import logging
from collections.abc import Sequence
from time import perf_counter

from groundling.engines.base import Engine, Query
from groundling.engines.hub import at_home
from groundling.engines.int8.loading import is_convertible
from groundling.engines.loading import has_bfloat16, is_gguf, pick_device
from groundling.files.runs import Run
from groundling.lab.fitting.datasets.labelling import LabelSource

logger = logging.getLogger(__name__)

_TRIAL = 128  # tokens
# What an example takes, in tokens of that trial. Small talk is one shard.
_COSTS = {
    "questions": 50,
    "follow-ups": 120,
    "descriptions": 300,
    "others": 45,
    "continuations": 45,
    "splices": 60,
    "smalltalk": 7000,
    "open-book": 70,
    "contexts": 120,
    "conflicts": 75,
    "prompts": 200,
}
_OTHER = 150


def fitting_dtype(model: str, device: str) -> str:
    """Return `bfloat16` on a CPU that has it if int8 isn't possible, and otherwise `auto`."""
    if is_gguf(model) or pick_device(device).type != "cpu" or not has_bfloat16():
        return "auto"
    return "auto" if is_convertible(at_home(model)) else "bfloat16"


def announce(
    model: Engine, run: Run, sources: Sequence[LabelSource], minutes: float | None
) -> None:
    tokens = sum(_COSTS.get(each.name, _OTHER) * _missing(run, each) for each in sources)
    if not tokens:
        return
    trial = Query([n % model.vocabulary for n in range(min(_TRIAL, model.window or _TRIAL))])
    for _ in range(2):  # the first pass reads the weights from disk
        began = perf_counter()
        model.forward([trial], [])
    needed = tokens * (perf_counter() - began) / len(trial.ids) / 60
    note = " --minutes sets a limit." if needed > 10 else ""
    if minutes is not None and minutes < needed:
        note = f" It stops after {minutes:g}."
    logger.info(
        "Labelling it all takes about %s.%s",
        f"{needed:.0f} minutes" if needed >= 1.5 else "a minute",
        note,
    )


def _missing(run: Run, source: LabelSource) -> int:
    done = sum(len(run.read(path.stem)) for path in run.folder.glob(f"{source.name}-*.jsonl"))
    return max(source.target - done, 0)
