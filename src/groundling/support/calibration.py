"""Which verifier a calibration is for. Its name tells, since results and probes both store that."""

import re
from dataclasses import replace

from groundling.probes.heads import Calibration
from groundling.support.adapter import adapter_for, named_model

_VERIFIER = re.compile(r" for the verifier (.+) \((\w{8})\)\Z")


def verifier_calibration(name: str) -> Calibration:
    """Return a verifier's own calibration. Its name changes whenever the verifier is retrained."""
    adapter = adapter_for(name)
    label = "nothing" if named_model(name) else "groundling's sets"
    return replace(
        adapter.calibration, name=f"{label} for the verifier {name} ({adapter.checksum[:8]})"
    )


def verifier_of(calibration_name: str) -> str | None:
    """Return the name of the verifier that a calibration is for; None for an earlier release's."""
    found = _VERIFIER.search(calibration_name)
    return found and found[1]


def renamed(calibration: Calibration, label: str) -> str:
    """Return the name for a calibration that replaces this one."""
    return label + _suffix(calibration.name)


def is_for(calibration_name: str, own: Calibration) -> bool:
    """Tell whether a calibration is for the verifier whose own calibration is given."""
    return _suffix(calibration_name) == _suffix(own.name)


def _suffix(name: str) -> str:
    found = _VERIFIER.search(name)
    return found[0] if found else ""
