"""Train a shipped verifier: python training/support.py DATA FOLDER --name default

DATA holds the public sets. FOLDER keeps the frozen blocks' output and the state after each shard,
so a stopped run resumes. To train a shipped file further, copy it to FOLDER/adapter.safetensors.
`training/export.py` calibrates that state and ships it.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
import typer
from selector import selector_recall, train_selector

import examples
from groundling import defaults, lab
from groundling.engines.loading import pick_device
from groundling.files.runs import digest
from groundling.lab.stats import auroc
from groundling.lab.tuning.example import ClaimExample
from groundling.lab.tuning.frozen import frozen
from groundling.lab.tuning.tuner import BATCH, Tuner
from groundling.probes.heads import Calibration
from groundling.support.adapter import Adapter, load_adapter, save_adapter
from groundling.support.models.reader import Layout

LAYOUTS = {
    "default": Layout("MoritzLaurer/deberta-v3-large-zeroshot-v2.0", blind=12, joint=20, room=320),
    "fast": Layout(defaults.MULTILINGUAL_MODEL, blind=3, joint=10, room=256),
}
STATE, SHARDS = "adapter.safetensors", 28
_UNCALIBRATED = Calibration("none", 1.0, 0.0, defaults.FALSE_ALARM_RATE, 0.5, [])


def shards(examples: Sequence[ClaimExample]) -> list[list[ClaimExample]]:
    """Deal the examples into shards that are alike. A group stays whole, to share its evidence."""
    groups: dict[tuple[str, str], list[ClaimExample]] = {}
    for each in examples:
        groups.setdefault((each.part, each.group), []).append(each)
    found: list[list[ClaimExample]] = [[] for _ in range(SHARDS)]
    for key in sorted(groups, key=lambda key: (key[0], digest([key]))):
        min(found, key=len).extend(groups[key])
    return found


def main(
    data: Path,
    folder: Path,
    name: str = "default",
    passes: float = 3,
    without: list[str] | None = None,
) -> None:
    """`without` leaves public sets out. Give each trial a folder of its own."""
    lab.quieten()
    folder.mkdir(parents=True, exist_ok=True)
    everything, tuner = (
        examples.load_for(name, data, without or ()),
        Tuner(LAYOUTS[name], pick_device("auto")),
    )
    if (folder / STATE).exists():
        state = replace(load_adapter(folder / STATE), layout=LAYOUTS[name])
        tuner.resume(state.tensors, state.training["steps"])
    else:
        train_selector(tuner.reader, everything)
        print(
            "selector", selector_recall(tuner.reader, everything, [96, 160, 224, 320]), flush=True
        )
        state = Adapter(LAYOUTS[name], {}, _UNCALIBRATED, {}, {"shards": 0, "examples": 0})
    dealt = shards([each for each in everything if not each.is_held_out])
    for number in range(state.training["shards"], round(passes * len(dealt))):
        began = time.monotonic()
        shard = frozen(tuner.reader, dealt[number % len(dealt)], folder / "frozen")
        Random(number).shuffle(shard)
        batches = (shard[start : start + BATCH] for start in range(0, len(shard), BATCH))
        logits = torch.stack([each for batch in batches for each in tuner.step(batch)]).cpu()
        odds = (logits[:, 1:3].logsumexp(dim=1) - logits[:, ::3].logsumexp(dim=1)).numpy()
        done = {"shards": number + 1, "examples": state.training["examples"] + len(shard)}
        training = done | {"steps": tuner.steps}
        state = replace(state, tensors=tuner.mean, training=training)
        save_adapter(state, folder / STATE)
        figure = auroc(odds, torch.tensor([each.example.is_wrong for each in shard]).numpy())
        seconds = time.monotonic() - began
        print(
            f"shard {number + 1} of {len(dealt)}: AUROC {figure:.3f}, {seconds:.0f} s", flush=True
        )


if __name__ == "__main__":
    typer.run(main)
