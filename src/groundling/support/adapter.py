"""A tuned verifier's file: what training changed in a hub model, and the heads on its states."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor

from groundling.engines.hub import CONFIG, download, explained
from groundling.errors import ModelError, too_new
from groundling.files.saving import SHARED, atomic_write
from groundling.probes.heads import Calibration
from groundling.support.models.deberta import Deberta, Linear, LinearMaker, plain_linear
from groundling.support.models.reader import Heads, Layout, Reader

FORMAT_VERSION = 2
SHIPPED = Path(__file__).with_name("shipped")
_KEY, _PAIRS, _HELD_OUT = "groundling", "pairs", "held_out"
HEADS, FACTORS = "heads.", "adapter."


@dataclass(frozen=True)
class Adapter:
    layout: Layout
    # The heads, and for each tuned linear layer the two factors of its change, `down` and `up`.
    tensors: Mapping[str, Tensor]
    calibration: Calibration
    weights: dict[str, float]  # of the network's log-odds and the exact checks, in the last odds
    training: dict[str, Any]
    # Training pairs' log-odds by their key, from before the network had learned from them.
    # `fit --support` learns from these how far to trust the states beside the verifier.
    held_out: Mapping[int, float] = field(default_factory=dict)

    def reader(self, device: torch.device, make: LinearMaker = plain_linear) -> Reader:
        def adapted(name: str, weight: Tensor, bias: Tensor) -> Linear:
            if (down := self.tensors.get(f"{FACTORS}{name}.down")) is not None:
                up = self.tensors[f"{FACTORS}{name}.up"]
                weight = weight.addmm(up.to(weight), down.to(weight))
            return make(name, weight, bias)

        reader = load_reader(self.layout, device, adapted)
        own = {k.removeprefix(HEADS): v for k, v in self.tensors.items() if k.startswith(HEADS)}
        reader.heads.load_state_dict(own)
        return reader


def load_reader(layout: Layout, device: torch.device, make: LinearMaker) -> Reader:
    """Load a hub model, with untrained heads."""
    with explained(layout.model):
        config, weights, tokenizer = (
            _file(layout.model, name) for name in (CONFIG, "model.safetensors", "tokenizer.json")
        )
        model = Deberta(config, weights, device, make)
        return Reader(model, tokenizer, layout, Heads(model.width))


def _file(model: str, name: str) -> Path:
    if not (path := download(model, name)):
        raise ModelError(f"Can't download {name} of {model}, which the verifier needs.")
    return path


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
