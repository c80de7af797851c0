"""Save a probe as one safetensors file, and load it."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from groundling.engines.identity import Identity
from groundling.errors import ProbeError, first_line, too_new
from groundling.files.saving import SHARED, atomic_write
from groundling.json_values import Row
from groundling.probes.features import GROUPS, Features, grounding
from groundling.probes.heads import Calibration, Head, Joint, Network
from groundling.probes.migration import migrate
from groundling.probes.table import (
    AS_OBSERVER,
    GROUNDING,
    RISK,
    SMALL_MODEL,
    SUPPORT,
    WITH_CONTEXT,
    Probe,
)

FORMAT_VERSION = 4
_KEY = "groundling"


def save_probe(probe: Probe, path: Path) -> None:
    networks = {name: head.network for name, head in probe.heads.items()}
    tensors = {k: v for name, each in networks.items() for k, v in each.tensors(name).items()}
    rows = {
        name: {
            "features": head.features.names,
            "layer": head.layer,
            "calibration": head.calibration and asdict(head.calibration),
        }
        for name, head in probe.heads.items()
    }
    description = {
        "format": "probe",
        "version": FORMAT_VERSION,
        "model": asdict(probe.model),
        "heads": rows,
        "last_layer": "after the final norm",
        "grounding": probe.grounding,
        "support": probe.support and asdict(probe.support),
        "joint": probe.joint and asdict(probe.joint),
        "sample": list(probe.sample),
        "training": probe.training,
        "validation": probe.validation,
        "sha256": _checksum(tensors),
    }
    with atomic_write(path, SHARED) as file:
        file.write(safetensors.torch.save(tensors, {_KEY: json.dumps(description)}))


def load_probe(path: Path) -> Probe:
    """Read a probe file. Raise `ProbeError` if it is damaged, or from a newer release."""
    try:
        with safe_open(path, framework="pt") as file:
            if _KEY not in (file.metadata() or {}):
                raise ValueError("it is some other safetensors file")
            description = json.loads(file.metadata()[_KEY])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        description = migrate(description, tensors)
        if description["version"] <= FORMAT_VERSION and all(
            name in GROUPS for row in description["heads"].values() for name in row["features"]
        ):
            return _assemble(description, tensors)
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise ProbeError(
            f"{path} is damaged, or isn't a probe ({first_line(error)}). "
            "Copy it again, or make a new one with `groundling fit`."
        ) from None
    raise too_new(path, ProbeError)


def _assemble(description: Row, tensors: dict[str, Tensor]) -> Probe:
    """Build the probe, and raise `ValueError` if its parts don't fit together."""
    if _checksum(tensors) != description["sha256"]:
        raise ValueError("its weights don't match their checksum")
    heads = {
        name: Head(
            Features(tuple(row["features"]), row["layer"]),
            Network.named(tensors, name),
            row["calibration"] and Calibration(**row["calibration"]),
        )
        for name, row in description["heads"].items()
    }
    probe = Probe(
        model=Identity(**description["model"]),
        heads=heads,
        training=description["training"],
        validation=description["validation"],
        grounding=description["grounding"],
        support=description["support"] and Calibration(**description["support"]),
        joint=Joint(**description["joint"]) if SUPPORT in heads else None,
        sample=tuple(map(float, description["sample"])),
    )
    uncalibrated = {name for name, head in heads.items() if not head.calibration}
    if RISK not in heads or uncalibrated & {RISK, WITH_CONTEXT, AS_OBSERVER, SMALL_MODEL}:
        raise ValueError("a head or its calibration is missing")
    methods = (grounding.HEAD, grounding.CONTRAST) if GROUNDING in heads else (None,)
    if probe.grounding not in methods:
        raise ValueError("its settings are out of range")
    for head in heads.values():  # so that a mismatch shows on loading, and not in mid-answer
        logit = float(head(torch.zeros(head.features.size(probe.model.width))))
        risk = (head.calibration or probe.calibration).risk(logit)
        if not (0 <= risk <= 1 and 1 <= head.layer <= probe.model.depth):
            raise ValueError("its settings are out of range")
    return probe


def _checksum(tensors: dict[str, Tensor]) -> str:
    hasher = hashlib.sha256()
    for name in sorted(tensors):
        hasher.update(tensors[name].numpy().tobytes())
    return hasher.hexdigest()
