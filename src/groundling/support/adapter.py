"""A tuned verifier's file: what training changed in a hub model, and the heads on its states."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor

from groundling import defaults
from groundling.errors import ModelError, too_new
from groundling.files.saving import SHARED, atomic_write
from groundling.probes.heads import Calibration
from groundling.support.models.reader import Layout

FORMAT_VERSION = 2
SHIPPED = Path(__file__).with_name("shipped")
_KEY, _PAIRS, _HELD_OUT = "groundling", "pairs", "held_out"
NETWORK, BIAS = "network", "bias"  # the weights beside those of the exact checks
HEADS, FACTORS = "heads.", "adapter."


@dataclass(frozen=True)
class Adapter:
    layout: Layout
    # The heads, and for each tuned linear layer the two factors of its change, `down` and `up`.
    tensors: Mapping[str, Tensor]
    calibration: Calibration
    weights: dict[str, float]  # of the network's log-odds and the exact checks, in the last odds
    training: dict[str, Any]
    # The log-odds of labelled pairs that training left out, by their key.
    # `fit --support` learns from these how far to trust the states beside the verifier.
    held_out: Mapping[int, float] = field(default_factory=dict)

    def adapted(self, name: str, weight: Tensor) -> Tensor:
        """Return the weight of the linear layer with this name, after tuning."""
        if (down := self.tensors.get(f"{FACTORS}{name}.down")) is None:
            return weight
        return weight.addmm(self.tensors[f"{FACTORS}{name}.up"].to(weight), down.to(weight))

    @property
    def heads(self) -> dict[str, Tensor]:
        return {k.removeprefix(HEADS): v for k, v in self.tensors.items() if k.startswith(HEADS)}

    @cached_property
    def checksum(self) -> str:
        hasher = hashlib.sha256(repr((self.layout, self.weights)).encode())
        for name in sorted(self.tensors):
            hasher.update(self.tensors[name].numpy().tobytes())
        return hasher.hexdigest()[:16]


def named_model(name: str | None) -> str | None:
    """Return a verifier's name if it is no shipped one."""
    return None if name in (defaults.VERIFIER, defaults.FAST) else name


def shipped_adapter(name: str | None = None) -> Adapter:
    """Return the default one for None, and else the fast one, which also helps a named model."""
    is_default = name in (None, defaults.VERIFIER)
    return load_adapter(
        SHIPPED / f"{defaults.VERIFIER if is_default else defaults.FAST}.safetensors"
    )


def save_adapter(adapter: Adapter, path: Path) -> None:
    tensors = {name: each.detach().half().contiguous() for name, each in adapter.tensors.items()}
    tensors[_PAIRS] = torch.tensor([*adapter.held_out], dtype=torch.int64)
    tensors[_HELD_OUT] = torch.tensor([*adapter.held_out.values()], dtype=torch.float16)
    about = {
        "format": "support",
        "version": FORMAT_VERSION,
        "layout": asdict(adapter.layout),
        "calibration": asdict(adapter.calibration),
        "weights": adapter.weights,
        "training": adapter.training,
    }
    with atomic_write(path, SHARED) as file:
        file.write(safetensors.torch.save(tensors, {_KEY: json.dumps(about)}))


@cache
def load_adapter(path: Path) -> Adapter:
    with safe_open(path, framework="pt") as file:
        about = json.loads(file.metadata()[_KEY])
    if about["version"] > FORMAT_VERSION:
        raise too_new(path, ModelError)
    tensors = safetensors.torch.load_file(path)
    held_out = dict(zip(*(tensors.pop(key).tolist() for key in (_PAIRS, _HELD_OUT)), strict=True))
    layout, calibration = Layout(**about["layout"]), Calibration(**about["calibration"])
    return Adapter(layout, tensors, calibration, about["weights"], about["training"], held_out)
