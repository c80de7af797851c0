"""Calibrate a trained verifier, and ship it: python training/export.py DATA FOLDER --name default

It judges the held-out examples as the product would, and fits on them the weights that join the
network with the exact checks. The figures that it prints are from those same examples.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from support import STATE
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

import examples
from groundling import defaults, lab
from groundling.lab.fitting.train.calibration import alarm_levels
from groundling.lab.fitting.train.heads import minimise
from groundling.lab.stats import auroc, has_both
from groundling.lab.tuning.example import ClaimExample
from groundling.probes.heads import Calibration, hazard
from groundling.support import exact
from groundling.support.adapter import BIAS, NETWORK, SHIPPED, Adapter, load_adapter, save_adapter
from groundling.support.verifier import ClaimQuery, Verifier

Row = dict[str, Any]

THRESHOLD = 0.5
ALWAYS_FLAGGED = 0.9  # an answer of any length is flagged above this risk
NAMES = (
    NETWORK,
    BIAS,
    exact.COMPUTED,
    exact.NEW_NUMBER,
    exact.OTHER_NUMBER,
    exact.NEW_WORD,
)
_BATCH = 16
_PRIOR_WEIGHT = 0.5  # towards the network alone, in examples' worth


def judged(adapter: Adapter, held_out: Sequence[ClaimExample], folder: Path) -> list[Row]:
    """Return the verifier's ruling on each example. The folder keeps them, a batch at a time."""
    (path := folder / f"held-out-{adapter.checksum}.jsonl").touch()
    done, verifier = len(path.read_bytes().splitlines()), Verifier.load(adapter, "auto")
    with path.open("a") as file:
        for start in range(done, len(held_out), _BATCH):
            queries = [
                ClaimQuery(each.claim, each.index) for each in held_out[start : start + _BATCH]
            ]
            lines = (json.dumps(each._asdict()) for each in verifier.examine(queries))
            print(*lines, sep="\n", file=file, flush=True)
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def fit_weights(x: np.ndarray, held_out: Sequence[ClaimExample]) -> dict[str, float]:
    wrong = torch.tensor([each.is_wrong for each in held_out]).double()
    prior, change = (
        torch.eye(len(NAMES))[0].double(),
        torch.zeros(len(NAMES)).double().requires_grad_(),
    )

    def loss() -> torch.Tensor:
        error = log_loss(torch.from_numpy(x) @ (prior + change), wrong, reduction="sum")
        return error + _PRIOR_WEIGHT * change @ change

    minimise(loss, [change], steps=100)
    return {
        name: round(each, 3) for name, each in zip(NAMES, (prior + change).tolist(), strict=True)
    }


def report(x: np.ndarray, odds: np.ndarray, held_out: Sequence[ClaimExample]) -> dict[str, Row]:
    """Print and return each part's figures, beside the network alone and a count of new words."""
    wrong, figures = np.array([each.is_wrong for each in held_out]), {}
    parts = np.array([each.part.split()[0] for each in held_out])
    for part in ["all", *sorted({*parts.tolist()})]:
        if has_both(wrong[on := (parts == part) | (part == "all")]):
            scores = {"auroc": odds, NETWORK: x[:, 0], "new_words": x[:, -1]}
            found = {name: auroc(each[on], wrong[on]) for name, each in scores.items()}
            found |= {
                "caught": (odds > 0)[on & wrong].mean(),
                "false_alarms": (odds > 0)[on & ~wrong].mean(),
            }
            figures[part] = {"examples": int(on.sum())} | {
                k: round(float(v), 3) for k, v in found.items()
            }
            print(f"{part:14}", figures[part], flush=True)
    return figures


def calibration_for(right: np.ndarray) -> Calibration:
    """Set the levels so that an answer of right sentences is flagged as often as one alone."""
    risks = 1 / (1 + np.exp(-right))
    _, levels = alarm_levels(risks, float((risks > THRESHOLD).mean()))
    levels = np.clip([0, *levels[1:]], hazard(THRESHOLD), hazard(ALWAYS_FLAGGED)).tolist()
    return Calibration("", 1.0, 0.0, defaults.FALSE_ALARM_RATE, THRESHOLD, levels)


def main(data: Path, folder: Path, name: str = defaults.VERIFIER) -> None:
    lab.quieten()
    adapter = load_adapter(folder / STATE)
    everything = examples.load_for(name, data)
    held_out = [e for e in everything if e.is_held_out and any(map(str.isalnum, e.claim.text))]
    rows = judged(adapter, held_out, folder)
    x = np.array([[row["figures"][each] for each in NAMES] for row in rows])
    weights = fit_weights(x, held_out)
    print(adapter.training, weights)
    odds = x @ np.array([*weights.values()])
    figures = report(x, odds, held_out)
    pairs = {each.key: float(own) for each, own in zip(held_out, odds, strict=True) if each.key}
    calibration = calibration_for(odds[[not each.is_wrong for each in held_out]])
    training = adapter.training | {"held_out": figures}
    shipped = replace(
        adapter, calibration=calibration, weights=weights, training=training, held_out=pairs
    )
    save_adapter(shipped, SHIPPED / f"{name}.safetensors")


if __name__ == "__main__":
    typer.run(main)
