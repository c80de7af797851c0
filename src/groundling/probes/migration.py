"""Turn the description in a probe file of version 1 to 4 into today's."""

from collections.abc import Collection

from groundling.json_values import Row
from groundling.probes.features import CLAIMS, WORDS, Features, claims, grounding, overlap
from groundling.probes.table import AS_OBSERVER, GROUNDING, RISK, SMALLTALK, WITH_CONTEXT

_OPTIONAL = {"support": None, "joint": None, "sample": ()}


def migrate(description: Row, tensor_names: Collection[str]) -> Row:
    """Return the description with a table of heads, and with every field that it may lack."""
    if description["version"] < 4:
        source = description.get("grounding")
        heads = _implied_heads(description, f"{SMALLTALK}.0.weight" in tensor_names)
        description = description | {"heads": heads, "grounding": source and source["default"]}
    return _OPTIONAL | description


def _implied_heads(description: Row, has_smalltalk: bool) -> Row:
    """Build the table of heads for versions 1 to 3, where a head's name implied its features.

    Version 1 had only the risk head, 2 added grounding, and 3 the other three.
    """
    main = Features.of(description["features"]["pooling"], description["features"]["layer"])
    implied = {
        WITH_CONTEXT: Features((claims.NAME, overlap.NAME), main.layer),
        AS_OBSERVER: Features.of(CLAIMS, main.layer),
    }
    rows = {RISK: _row(main, description["calibration"])}
    if has_smalltalk:
        rows[SMALLTALK] = _row(main)
    if (variants := description.get("variants", {})) and main.pooling != WORDS:
        raise ValueError("its settings are out of range")
    rows |= {name: _row(implied[name], variants[name]) for name in variants}
    if source := description.get("grounding"):
        rows[GROUNDING] = _row(Features((grounding.NAME,), source["layer"]))
    return rows


def _row(features: Features, calibration: Row | None = None) -> Row:
    return {"features": features.names, "layer": features.layer, "calibration": calibration}
