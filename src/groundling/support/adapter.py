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
from safetensors import SafetensorError, safe_open
from torch import Tensor

from groundling import defaults
from groundling.engines.hub import REVISIONS
from groundling.errors import ModelError, too_new
from groundling.files.saving import SHARED, atomic_write
from groundling.json_values import Row
from groundling.probes.heads import Calibration
from groundling.support.models.reader import Layout

FORMAT_VERSION = 2
SHIPPED = Path(__file__).with_name("shipped")
_SHIPPED_NAMES = defaults.VERIFIER, defaults.FAST
_FORMAT, _KEY, _PAIRS, _HELD_OUT = "support", "groundling", "pairs", "held_out"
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

    @property
    def is_multilingual(self) -> bool:
        return self.layout.model == defaults.MULTILINGUAL_MODEL

    @cached_property
    def checksum(self) -> str:
        hasher = hashlib.sha256(repr((self.layout, self.weights)).encode())
        for name in sorted(self.tensors):
            hasher.update(self.tensors[name].numpy().tobytes())
        return hasher.hexdigest()[:16]


def named_model(name: str | None) -> str | None:
    """Return a verifier's name if it is a plain entailment model: no shipped one, and no file."""
    return None if name is None or name in _SHIPPED_NAMES or _is_file(name) else name


def adapter_for(name: str | None = None) -> Adapter:
    """Return a verifier's adapter. A named model is helped by the fast one."""
    if name and _is_file(name):
        return load_adapter(Path(name).expanduser())
    return _shipped(defaults.FAST if named_model(name) else name or defaults.VERIFIER)


def _is_file(name: str) -> bool:
    path = Path(name).expanduser()
    return name not in _SHIPPED_NAMES and (path.suffix == ".safetensors" or path.is_file())


@cache
def _shipped(name: str) -> Adapter:
    return load_adapter(SHIPPED / f"{name}.safetensors")


def save_adapter(adapter: Adapter, path: Path, mode: int = SHARED) -> None:
    tensors = {name: each.detach().half().contiguous() for name, each in adapter.tensors.items()}
    tensors[_PAIRS] = torch.tensor([*adapter.held_out], dtype=torch.int64)
    tensors[_HELD_OUT] = torch.tensor([*adapter.held_out.values()], dtype=torch.float16)
    about = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "layout": asdict(adapter.layout),
        "revision": REVISIONS.get(adapter.layout.model),
        "calibration": asdict(adapter.calibration),
        "weights": adapter.weights,
        "training": adapter.training,
    }
    with atomic_write(path, mode) as file:
        file.write(safetensors.torch.save(tensors, {_KEY: json.dumps(about)}))


def load_adapter(path: Path) -> Adapter:
    if not path.is_file():
        raise ModelError(f"There is no verifier's file {path}. `groundling tune` makes one.")
    try:
        with safe_open(path, framework="pt") as file:
            about = json.loads(file.metadata()[_KEY])
        if about["format"] != _FORMAT:
            raise ValueError(about["format"])
        adapter = _adapter(path, about) if about["version"] <= FORMAT_VERSION else None
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise ModelError(
            f"{path} is damaged, or isn't a verifier. Name a file that `groundling tune` wrote."
        ) from None
    if not adapter:
        raise too_new(path, ModelError)
    model = adapter.layout.model
    if model not in REVISIONS or about.get("revision", REVISIONS[model]) != REVISIONS[model]:
        raise ModelError(
            f"{path} was tuned for another model: {model} at {about.get('revision')}. "
            "Run `groundling tune` again."
        )
    return adapter


def _adapter(path: Path, about: Row) -> Adapter:
    tensors = safetensors.torch.load_file(path)
    held_out = dict(zip(*(tensors.pop(key).tolist() for key in (_PAIRS, _HELD_OUT)), strict=True))
    layout, calibration = Layout(**about["layout"]), Calibration(**about["calibration"])
    return Adapter(layout, tensors, calibration, about["weights"], about["training"], held_out)
