"""The one safetensors file that holds a probe."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from groundling.engines.identity import Identity
from groundling.errors import ProbeError, first_line, too_new
from groundling.files.saving import atomic_write
from groundling.json_values import Row
from groundling.probes.features import CLAIMS, GROUPS, WORDS, Features, claims, grounding, overlap
from groundling.probes.heads import Calibration, Head, Joint, Network
from groundling.probes.table import (
    AS_OBSERVER,
    GROUNDING,
    RISK,
    SMALLTALK,
    SUPPORT,
    WITH_CONTEXT,
    Probe,
)

FORMAT_VERSION = 4  # 1 had only the main head, 2 added grounding, and 3 three more fixed heads
_KEY = "groundling"


def save_probe(probe: Probe, path: Path) -> None:
    networks = {name: head.network for name, head in probe.heads.items()}
    tensors = {k: v for name, each in networks.items() for k, v in each.tensors(name).items()}
    rows = {
        name: _row(head.features, asdict(head.calibration) if head.calibration else None)
        for name, head in probe.heads.items()
    }
    description = {
        "format": "probe",
        "version": FORMAT_VERSION,
        "model": asdict(probe.model),
        "heads": rows,
        "last_layer": "after the final norm",
        "grounding": probe.grounding,
        "own_risk": probe.own_risk,
        "support": probe.support and asdict(probe.support),
        "joint": probe.joint and asdict(probe.joint),
        "sample": list(probe.sample),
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
        if description["version"] < 4:
            description |= _as_table(description, f"{SMALLTALK}.0.weight" in tensors)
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


def _row(features: Features, calibration: Row | None = None) -> Row:
    return {"features": features.names, "layer": features.layer, "calibration": calibration}


def _as_table(old: Row, has_smalltalk: bool) -> Row:
    """Up to version 3, a head's name implied its features."""
    main = Features.of(old["features"]["pooling"], old["features"]["layer"])
    implied = {
        WITH_CONTEXT: Features((claims.NAME, overlap.NAME), main.layer),
        AS_OBSERVER: Features.of(CLAIMS, main.layer),
    }
    rows = {RISK: _row(main, old["calibration"])}
    if has_smalltalk:
        rows[SMALLTALK] = _row(main)
    if (variants := old.get("variants", {})) and main.pooling != WORDS:
        raise ValueError("its settings are out of range")
    rows |= {name: _row(implied[name], variants[name]) for name in variants}
    if source := old.get("grounding"):
        rows[GROUNDING] = _row(Features((grounding.NAME,), source["layer"]))
    return {"heads": rows, "grounding": source and source["default"], "own_risk": True}


def _assemble(description: Row, tensors: dict[str, Tensor]) -> Probe:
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
    rest = (description[key] for key in ("training", "validation", "grounding"))
    probe = Probe(Identity(**description["model"]), heads, *rest)
    support = description.get("support") and Calibration(**description["support"])
    joint = Joint(**description["joint"]) if SUPPORT in heads else None
    probe = replace(probe, own_risk=bool(description.get("own_risk")), support=support, joint=joint)
    probe = replace(probe, sample=tuple(map(float, description.get("sample", ()))))
    uncalibrated = {name for name, head in heads.items() if not head.calibration}
    if RISK not in heads or uncalibrated & {RISK, WITH_CONTEXT, AS_OBSERVER}:
        raise ValueError("a head or its calibration is missing")
    if probe.grounding not in (
        (grounding.HEAD, grounding.CONTRAST) if GROUNDING in heads else [None]
    ):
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
