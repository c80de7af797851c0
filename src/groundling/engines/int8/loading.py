"""Load a model in int8 where that is faster and keeps its states, or where the user insists."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from groundling.engines.base import Engine
from groundling.engines.hub import CONFIG, download, revision_of
from groundling.engines.int8.conversion import FAMILIES, MOST_DRIFT, is_supported
from groundling.engines.int8.engine import Int8Engine
from groundling.engines.int8.kernels.cpu import this_cpu
from groundling.engines.int8.kernels.program import can_compile
from groundling.engines.int8.store import Conversion, Converted

if TYPE_CHECKING:
    from groundling.engines.hf.engine import TransformersEngine

logger = logging.getLogger(__name__)

_SMALLEST = 20_000_000  # weights of the feed-forward layers' first matrices
_MODEL_FILES = ".safetensors", ".json", ".jinja", ".model", "merges.txt"


def load_int8(name: str, original: Callable[[], "TransformersEngine"], insist: bool) -> Engine:
    """Load a model in int8 if it suits the decoder and the kernels compile, else in float32.

    With `insist`, a model that doesn't suit the decoder gets int8 linear layers.
    """
    store = _conversion(name, insist) if insist or this_cpu().is_fast else None
    if (store or insist) and not can_compile():
        return original()
    if not (record := store.read() if store else None):
        from groundling.engines.int8.layers import Int8Layers

        model = original()
        if not (store and is_supported(model)):
            return Int8Layers(model) if insist else model
        if store.is_damaged():
            logger.warning("The int8 weights in %s are damaged, and are made again.", store.folder)
        logger.info("Converting %s to int8, once. It is kept in %s.", name, store.folder)
        record = store.keep(Converted.of(model).to_record())
    converted = Converted.from_record(record)
    if converted.drift <= MOST_DRIFT or insist:
        return Int8Engine(name, converted, original)
    logger.info("int8 would move this model's states too far, so it runs in float32.")
    return original()


def is_convertible(name: str) -> bool:
    """Return whether `auto` is likely to mean int8 for this model, judging by its config."""
    return this_cpu().is_fast and _conversion(name, False) is not None and can_compile()


def _conversion(name: str, any_size: bool) -> Conversion | None:
    """Return the model's place in the cache, or None if its family or size doesn't suit int8.

    It reads only the config, and avoids the slow import of transformers.
    """
    local = Path(name)
    try:
        path = local / CONFIG if local.exists() else download(name, CONFIG)
        config = json.loads(path.read_bytes()) if path else {}
        size = config["hidden_size"] * config["intermediate_size"] * config["num_hidden_layers"]
    except (OSError, ValueError, KeyError, TypeError):
        return None  # loading the original says what is wrong
    if config.get("model_type") not in FAMILIES or not (any_size or size >= _SMALLEST):
        return None
    if not local.exists():
        return Conversion(name, revision_of(path))
    files = sorted(each for each in local.iterdir() if each.name.endswith(_MODEL_FILES))
    state = [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    return Conversion(str(local.resolve()), state)
