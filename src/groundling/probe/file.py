"""A probe, and the one safetensors file that holds it."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from groundling.engines.identity import Identity
from groundling.engines.readings import Layer
from groundling.errors import ProbeError, first_line, too_new
from groundling.probe.features import overlap as support
from groundling.probe.features.grounding import SIGNALS, GroundingHead
from groundling.probe.features.pooling import CLAIMS, WORDS, Features
from groundling.probe.heads import Calibration, Head, Variant
from groundling.saving import atomic_write

FORMAT_VERSION = 3  # 1 had only the main head, and 2 added the grounding head
_VARIANTS = ("with_context", "as_observer")
_KEY = "groundling"


@dataclass(frozen=True)
class Probe:
    model: Identity
    features: Features
    head: Head
    calibration: Calibration
    training: dict[str, Any]  # how it was fitted
    validation: dict[str, Any]  # how well it did
    grounding: GroundingHead | None = None
    # Only a probe with the pooling `words` has these three.
    smalltalk: Head | None = None  # gives the log-odds that a word states no fact
    with_context: Variant | None = None
    as_observer: Variant | None = None  # for another model's text, where surprise misleads

    def variant(self, has_context: bool, foreign: bool = False) -> Variant:
        """What scores an answer. `foreign` says that another model is known to have written it."""
        if has_context and self.with_context:
            return self.with_context
        if foreign and self.as_observer:
            return self.as_observer
        return Variant(self.head, self.calibration)

    @property
    def variants(self) -> dict[str, Variant]:
        return {name: variant for name in _VARIANTS if (variant := getattr(self, name))}

    @property
    def observer_features(self) -> Features:
        return Features(CLAIMS, self.features.layer)

    @property
    def layers(self) -> list[Layer]:
        """The layers to tap. The risk head's come first, as its features expect."""
        extra = [self.grounding.layer] if self.grounding else []
        return list(dict.fromkeys([*self.features.layers, *extra]))


def save_probe(probe: Probe, path: Path) -> None:
    tensors, grounding = _tensors(probe.head, "risk"), None
    if probe.grounding:
        tensors |= _tensors(probe.grounding.head, "grounding")
        grounding = {"layer": probe.grounding.layer, "default": probe.grounding.default}
    if probe.smalltalk:
        tensors |= _tensors(probe.smalltalk, "smalltalk")
    for name, variant in probe.variants.items():
        tensors |= _tensors(variant.head, name)
    description = {
        "format": "probe",
        "version": FORMAT_VERSION,
        "model": asdict(probe.model),
        "features": {**asdict(probe.features), "last_layer": "after the final norm"},
        "calibration": asdict(probe.calibration),
        "variants": {name: asdict(each.calibration) for name, each in probe.variants.items()},
        "grounding": grounding,
        "training": probe.training,
        "validation": probe.validation,
        "sha256": _checksum(tensors),
    }
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, {_KEY: json.dumps(description)}))


def load_probe(path: Path) -> Probe:
    try:
        with safe_open(path, framework="pt") as file:
            if _KEY not in (file.metadata() or {}):
                raise ValueError("it is some other safetensors file")
            description = json.loads(file.metadata()[_KEY])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if description["version"] <= FORMAT_VERSION:
            return _assemble(description, tensors)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise ProbeError(
            f"{path} is damaged, or isn't a probe ({first_line(error)}). "
            "Copy it again, or make a new one with `groundling fit`."
        ) from None
    raise too_new(path, ProbeError)


def _assemble(description: dict[str, Any], tensors: dict[str, Tensor]) -> Probe:
    if _checksum(tensors) != description["sha256"]:
        raise ValueError("its weights don't match their checksum")
    model = Identity(**description["model"])
    features = Features(description["features"]["pooling"], description["features"]["layer"])
    grounding = description.get("grounding")
    probe = Probe(
        model,
        features,
        _head(tensors, "risk"),
        Calibration(**description["calibration"]),
        description["training"],
        description["validation"],
        grounding and GroundingHead(head=_head(tensors, "grounding"), **grounding),
        _head(tensors, "smalltalk") if "smalltalk.0.weight" in tensors else None,
        **{
            name: Variant(_head(tensors, name), Calibration(**calibration))
            for name, calibration in description.get("variants", {}).items()
        },
    )
    if not _works(probe):
        raise ValueError("its settings are out of range")
    return probe


def _works(probe: Probe) -> bool:
    """Try every head once, so that a mismatch shows on loading and not in mid-answer."""
    width, main = probe.model.width, probe.calibration
    trials = [(probe.head, probe.features.size(width), main)]
    blocks = [probe.features.layer]
    if probe.smalltalk:
        trials.append((probe.smalltalk, probe.features.size(width), main))
    if probe.grounding:
        trials.append((probe.grounding.head, 2 * width + SIGNALS, main))
        blocks.append(probe.grounding.layer)
    sizes = dict(
        zip(_VARIANTS, (support.SIGNALS, probe.observer_features.size(width)), strict=True)
    )
    trials += [(each.head, sizes[name], each.calibration) for name, each in probe.variants.items()]
    return (
        all(0 <= each.risk(float(head(torch.zeros(size)))) <= 1 for head, size, each in trials)
        and all(1 <= block <= probe.model.depth for block in blocks)
        and (probe.features.pooling == WORDS or not probe.variants)
    )


def _tensors(head: Head, name: str) -> dict[str, Tensor]:
    return {
        f"{name}.{index}.{part}": tensor.float().contiguous()
        for index, layer in enumerate(head.layers)
        for part, tensor in zip(("weight", "bias"), layer, strict=True)
    }


def _head(tensors: dict[str, Tensor], name: str) -> Head:
    count = max(1, sum(key.startswith(f"{name}.") for key in tensors) // 2)
    return Head(
        [(tensors[f"{name}.{i}.weight"], tensors[f"{name}.{i}.bias"]) for i in range(count)]
    )


def _checksum(tensors: dict[str, Tensor]) -> str:
    hasher = hashlib.sha256()
    for name in sorted(tensors):
        hasher.update(tensors[name].numpy().tobytes())
    return hasher.hexdigest()
