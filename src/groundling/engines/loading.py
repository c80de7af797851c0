"""Load a model by name as an engine, in the fastest dtype that keeps its scores."""

import logging
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from groundling.engines.base import INT8, Engine
from groundling.engines.hub import (
    at_home,
    cached_revision,
    download,
    explained,
    hub_place,
    load_config,
    load_pretrained,
    revision_of,
)
from groundling.errors import InputError, ModelError

if TYPE_CHECKING:  # transformers is slow to import, and neither int8 nor GGUF needs it
    from groundling.engines.hf.engine import TransformersEngine

logger = logging.getLogger(__name__)

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(name: str | Path, device: str = "auto", dtype: str = "auto") -> Engine:
    if is_gguf(name := at_home(name)):
        return _load_gguf(name, device, dtype)
    place = pick_device(device)
    if dtype not in ("auto", INT8, *_DTYPES):
        raise InputError(f"Unknown dtype {dtype!r}. Use auto, {INT8}, {', '.join(_DTYPES)}.")
    if dtype == INT8 and place.type != "cpu":
        raise InputError("int8 runs on a CPU. Add --device cpu, or leave out --dtype.")
    if place.type == "cpu" and dtype in ("auto", INT8):
        from groundling.engines.int8.loading import load_int8

        original = partial(_load_transformers, name, place, torch.float32)
        engine = load_int8(name, original, insist=dtype == INT8)
    else:  # off the CPU, the checkpoint's own type is the safe one
        engine = _load_transformers(name, place, _DTYPES.get(dtype, "auto"))
    engine.revision = cached_revision(name)
    return engine


def exact_dtype(name: str, device: str) -> str:
    """Return the dtype that `auto` would mean without int8."""
    return "auto" if is_gguf(name) or pick_device(device).type != "cpu" else "float32"


def _load_transformers(
    name: str, place: torch.device, precision: torch.dtype | str
) -> "TransformersEngine":
    from groundling.engines.hf.engine import TransformersEngine, within_memory
    from groundling.engines.hf.structure import auto_class, require_causal

    with explained(name):
        require_causal(config := load_config(name), name)
        module, tokenizer = load_pretrained(auto_class(config), name, dtype=precision)
    with within_memory(name):
        engine = TransformersEngine(module.to(place), tokenizer, is_ours=True)
    engine.revision = cached_revision(name)
    return engine


def wrap(model: Any, tokenizer: Any) -> Engine:
    """Return an engine for a model that the user has loaded."""
    if isinstance(model, Engine):
        return model
    from groundling.engines.hf.engine import TransformersEngine

    if (engine := TransformersEngine(model, tokenizer)).module.training:
        logger.warning("The model is in training mode, so dropout will blur its scores.")
    return engine


def is_gguf(name: str) -> bool:
    """Return whether the name ends in `.gguf` or the file begins as one, as Ollama's do."""
    if (path := Path(at_home(name))).is_file():
        with path.open("rb") as file:
            if file.read(4) == b"GGUF":
                return True
    return name.lower().endswith(".gguf")


def stored_dtype(name: str) -> str:
    with explained(name):
        stored = load_config(name).dtype
    return next((key for key, dtype in _DTYPES.items() if dtype == stored), "float32")


def _load_gguf(name: str, device: str, dtype: str) -> Engine:
    """Load a GGUF file, or `OWNER/REPO/FILE` from the hub. A split file goes by its first part."""
    if dtype != "auto":
        raise InputError("A GGUF file has its own precision. Leave out --dtype.")
    from groundling.engines.llamacpp import LlamaEngine

    local = Path(name)
    if (path := local if local.is_file() else _download_gguf(name)) is None:
        raise ModelError(
            f"Can't find the model {name}. Give a GGUF file, or OWNER/REPO/FILE.gguf on the hub."
        )
    engine = LlamaEngine(name, path, device)
    engine.revision = None if path == local else revision_of(path)
    return engine


def _download_gguf(name: str) -> Path | None:
    """Download every part of a GGUF file, and return the first."""
    repository, file = hub_place(name)
    if not file:
        return None
    first, *_ = [download(repository, part) for part in _split_parts(file)]
    return first


def _split_parts(file: str) -> list[str]:
    if not (found := re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", file)):
        return [file]
    return [f"{found[1]}-{n:05}-of-{found[2]}.gguf" for n in range(1, int(found[2]) + 1)]


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"There is no device {name!r} here. Use auto, cpu, cuda or mps.") from None


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()
