"""Detectors of the user's own: an object, a class, `package.module:Name` or an entry point."""

import pkgutil
import sys
from copy import copy
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from groundling.errors import InputError, first_line

if TYPE_CHECKING:
    from groundling.lab.benches.detectors.base import Detector
    from groundling.lab.benches.harness import Harness

Given: TypeAlias = "str | Detector | type[Detector]"

ENTRY_POINTS = "groundling.detectors"


def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


def find_outside(given: Given) -> "Detector | None":
    """Return a named copy of the user's detector, or None if the name is unknown."""
    name, found = "", given
    if isinstance(given, str):
        if ":" not in given and given not in installed():
            return None
        name = "" if ":" in given else given
        found = _import(installed()[name].value if name else given)
    from groundling.lab.benches.detectors.base import Detector

    if isinstance(found, type) and issubclass(found, Detector):
        try:
            found = found()
        except TypeError as error:
            raise InputError(f"Can't make the detector {given}: {first_line(error)}") from error
    if not isinstance(found, Detector):
        raise InputError(f"{given} is no detector. Derive it from groundling.lab.Detector.")
    found = copy(found)
    found.name, found.outside = name or found.name or type(found).__name__, True
    return found


def attach_outside(detector: "Detector", harness: "Harness", argument: str | None) -> "Detector":
    depth = harness.model.depth
    if not set(layers := list(detector.layers or ())) <= {"mean", *range(1, depth + 1)}:
        raise InputError(
            f"{detector.name} asks for the layers {layers}. Use blocks 1 to {depth}, or 'mean'."
        )
    harness.model.require_layers(layers)
    detector.attach(harness, detector.name, argument)
    return detector


def _import(path: str) -> Any:
    """Import `module:name`, looking in the installed packages and then in the current folder."""
    sys.path.append(here := str(Path.cwd()))
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"Can't import the detector {path}: {first_line(error)}") from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]
