"""Find the probe for a model: one that ships with the package, a file, or one on the hub."""

import logging
import shlex
from pathlib import Path

from groundling.engines.base import Engine
from groundling.engines.hub import download, hub_place
from groundling.engines.identity import Identity
from groundling.errors import ProbeError
from groundling.probes.file import load_probe
from groundling.probes.likeness import MAX_DRIFT, drift
from groundling.probes.table import Probe

logger = logging.getLogger(__name__)

SHIPPED = Path(__file__).parent / "shipped"
PORTABLE = "portable"
_HUB_FILE = "probe.safetensors"


def open_probe(name: str | Path) -> Probe:
    """Load a probe from a file, by its shipped name, or from `OWNER/REPO[/FILE]` on the hub."""
    path, shipped = Path(name).expanduser(), shipped_probes()
    if path.is_dir():
        path /= _HUB_FILE
    if path.exists():
        return load_probe(path)
    if str(name) in shipped:
        return load_probe(shipped[str(name)])
    repository, file = hub_place(str(name))
    on_hub = repository and not repository.endswith(".safetensors")
    if on_hub and (found := download(repository, file or _HUB_FILE)):
        return load_probe(found)
    raise ProbeError(
        f"Can't find the probe {name}. Give a file that `groundling fit` made, "
        f"a hub repository that holds {_HUB_FILE}, or one of: {', '.join(shipped)}."
    )


def probe_for(engine: Engine, named: Probe | None) -> Probe:
    """Check the probe that the user named against the model, or else find the shipped one."""
    model = Identity.of(engine)
    fit_advice = (
        f"`groundling fit {shlex.quote(model.name)} --out probe.safetensors`, "
        "then pass `--probe probe.safetensors`"
    )
    if named is None:
        return _shipped_for(engine, model, fit_advice)
    if named.serves_any_model:
        return named
    if not model.same_shape(named.model):
        difference = model.shape if model.shape != named.model.shape else "another tokenizer"
        raise ProbeError(
            f"This probe was fitted for {named.model.name} ({named.model.shape}), "
            f"not {model.name} ({difference}). Run {fit_advice}."
        )
    if not (model.same_weights(named.model) or _is_copy(engine, named)):
        logger.warning(
            "This probe was fitted on other weights of the same shape (%s), so its scores may be "
            "off. For a probe of this model's own, run %s.",
            named.model.name,
            fit_advice,
        )
    return named


def shipped_probes() -> dict[str, Path]:
    """Return the shipped probes' paths by name, with the portable one last."""
    paths = sorted(SHIPPED.glob("*.safetensors"), key=lambda path: (path.stem == PORTABLE, path))
    return {path.stem: path for path in paths}


def _is_copy(engine: Engine, probe: Probe) -> bool:
    """Return whether the engine runs a copy of the probe's model, such as a quantised one."""
    shown = all(map(engine.shows, probe.layers))
    return shown and drift(engine, probe.features.layer, probe.sample) <= MAX_DRIFT


def _shipped_for(engine: Engine, model: Identity, fit_advice: str) -> Probe:
    """Return the shipped probe of this model, or else the portable one."""
    hint = ""
    for name, path in shipped_probes().items():
        probe = load_probe(path)
        if model.same_weights(probe.model):
            return probe
        if model.same_shape(probe.model):
            if _is_copy(engine, probe):
                logger.info("%s computes much as %s, so it gets that probe.", model.name, name)
                return probe
            hint = f" Or try `--probe {name}`, fitted on other weights of the same shape."
    logger.info(
        "%s has no probe of its own, so the portable one scores it, from its probabilities. "
        "To read its states, run %s.%s",
        model.name,
        fit_advice,
        hint,
    )
    return open_probe(PORTABLE)
