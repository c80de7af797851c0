"""The detector of grounded answers from traces, and its file. It needs the `lab` extra."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundling.errors import InputError, first_line, missing_extra, too_new
from groundling.files.records import Record
from groundling.files.saving import atomic_write
from groundling.json_values import Row
from groundling.lab.traces.records import model_of, parse_trace
from groundling.tracing.result import FEATURES, UNDEFINED, Trace

try:
    import xgboost
except ImportError:
    raise missing_extra("XGBoost", "lab") from None

__all__ = ["FEATURE_SETS", "TraceDetector", "load_detector", "save_detector", "table", "xgboost"]

FORMAT_VERSION = 1
PROBABILITIES = ("clean", "corrupted")
FEATURE_SETS = {
    "effects": FEATURES,
    "probabilities": PROBABILITIES,
    "all": (*FEATURES, *PROBABILITIES),
}
_KEY = "groundling"


@dataclass(frozen=True)
class TraceDetector:
    """An XGBoost classifier, trained with balanced classes. Class 1 is ungrounded, as published."""

    booster: xgboost.Booster
    description: Row  # the model, the corruption, the settings and the figures

    def predict(self, record: Record, source: str) -> Row:
        """Return the prediction for one row of a file of traces."""
        model, trace = parse_trace(record.valid_fields(), model_of(source))
        row = {"id": record.fields.get("id"), "line": record.line}
        if not (trace and trace.defined):
            note = UNDEFINED if trace else "This answer wasn't traced."
            return {**row, "grounding": None, "grounded": None, "note": note}
        ours = self.description["model"], self.description["corruption"]
        if (Path(model).name, trace.corruption) != (Path(ours[0]).name, ours[1]):
            raise InputError(
                f"The detector knows traces of {ours[0]} ({ours[1]}), not of {model} "
                f"({trace.corruption}). Fit another with `groundling detector fit`."
            )
        features = table([trace], self.booster.feature_names or ())
        grounding = float(1 - self.booster.inplace_predict(features)[0])
        return {**row, "grounding": round(grounding, 4), "grounded": grounding > 0.5, "note": None}


def table(traces: Sequence[Trace], names: Sequence[str]) -> NDArray[np.float32]:
    """Return the feature matrix, [traces, names]. An absent bucket is NaN, XGBoost's missing."""
    rows = [{**t.features(), "clean": t.clean, "corrupted": t.corrupted} for t in traces]
    return np.array([[row[name] for name in names] for row in rows], dtype=np.float32)


def save_detector(detector: TraceDetector, path: Path) -> None:
    """Save the detector as XGBoost's JSON, with our description as one of its attributes."""
    description = {"format": "detector", "version": FORMAT_VERSION, **detector.description}
    detector.booster.set_attr(**{_KEY: json.dumps(description)})
    with atomic_write(path) as file:
        file.write(detector.booster.save_raw("json"))


def load_detector(path: Path) -> TraceDetector:
    try:
        document: Any = json.loads(path.read_bytes())
        description = json.loads(document["learner"]["attributes"][_KEY])
        if description["version"] <= FORMAT_VERSION:
            booster = xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))
            if not set(booster.feature_names or [""]) <= set(FEATURE_SETS["all"]):
                raise ValueError("it reads unknown features")
            if missing := {"model", "corruption"} - set(description):
                raise ValueError(f"it names no {missing.pop()}")
            return TraceDetector(booster, description)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or isn't a detector ({first_line(error)}). "
            "Make one with `groundling detector fit`."
        ) from None
    raise too_new(path)
