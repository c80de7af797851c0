"""Load models from the hub or a folder: no pickles, no remote code, and errors that help."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers  # its classes load when they are named, which takes seconds
from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from groundling.engines.base import Engine
from groundling.engines.hf.engine import TransformersEngine, within_memory
from groundling.engines.hf.structure import auto_class, require_causal
from groundling.engines.quiet import before_loading
from groundling.errors import GroundlingError, InputError, ModelError, first_line

logger = logging.getLogger(__name__)

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_PATIENCE = 5  # seconds for the hub to answer, where the cache would do


def load_model(name: str | Path, device: str = "auto", dtype: str = "auto") -> Engine:
    if is_gguf(name := _at_home(name)):
        return _load_gguf(name, device, dtype)
    place = pick_device(device)
    if dtype != "auto" and dtype not in _DTYPES:
        raise InputError(f"Unknown dtype {dtype!r}. Use auto, {', '.join(_DTYPES)}.")
    # Half precision is slow on most CPUs; elsewhere the checkpoint's own type is the safe one.
    precision = _DTYPES.get(dtype, torch.float32 if place.type == "cpu" else "auto")
    with explained(name):
        require_causal(config := load_config(name), name)
        module, tokenizer = load_pretrained(auto_class(config), name, dtype=precision)
    with within_memory(name):
        engine = TransformersEngine(module.to(place), tokenizer)
    if not Path(name).exists():
        engine.revision = _revision(try_to_load_from_cache(name, "config.json"))
    return engine


def _at_home(name: str | Path) -> str:
    """A shell leaves `~` alone in `--model=~/x`, and so does Python."""
    return str(Path(name).expanduser() if str(name).startswith("~/") else name)


def wrap(model: Any, tokenizer: Any) -> Engine:
    """The engine for a model that the user has loaded."""
    if isinstance(model, Engine):
        return model
    if (engine := TransformersEngine(model, tokenizer)).module.training:
        logger.warning("The model is in training mode, so dropout will blur its scores.")
    return engine


def _revision(file: object) -> str | None:
    """The hub's cache keeps a commit's files under `snapshots/COMMIT/`."""
    found = re.search(r"/snapshots/([0-9a-f]{40})/", Path(str(file)).as_posix())
    return found and found[1]


def is_gguf(name: str) -> bool:
    """By its ending, or by its first bytes: Ollama's files have no ending."""
    if (path := Path(_at_home(name))).is_file():
        with path.open("rb") as file:
            if file.read(4) == b"GGUF":
                return True
    return name.lower().endswith(".gguf")


def stored_dtype(name: str) -> str:
    with explained(name):
        stored = load_config(name).dtype
    return next((key for key, dtype in _DTYPES.items() if dtype == stored), "float32")


def _load_gguf(name: str, device: str, dtype: str) -> Engine:
    """`name` is a file, or `OWNER/REPO/FILE` on the hub. Of a split file, it is the first part."""
    if dtype != "auto":
        raise InputError("A GGUF file has its own precision. Leave out --dtype.")
    from groundling.engines.llamacpp import LlamaEngine

    local = Path(name)
    if (path := local if local.is_file() else _download_gguf(name)) is None:
        raise ModelError(
            f"Can't find the model {name}. Give a GGUF file, or OWNER/REPO/FILE.gguf on the hub."
        )
    engine = LlamaEngine(name, path, device)
    engine.revision = None if path == local else _revision(path)
    return engine


def _download_gguf(name: str) -> Path | None:
    """Fetch all of its parts, and give the first."""
    repository, file = hub_place(name)
    if not file:
        return None
    first, *_ = [download(repository, part) for part in _split_parts(file)]
    return first


def _split_parts(file: str) -> list[str]:
    if not (found := re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", file)):
        return [file]
    return [f"{found[1]}-{n:05}-of-{found[2]}.gguf" for n in range(1, int(found[2]) + 1)]


def load_config(name: str) -> Any:
    return transformers.AutoConfig.from_pretrained(_at_home(name), **_source(name))


def load_pretrained(loader: Any, name: str, **options: Any) -> tuple[Any, Any]:
    """A model and its tokenizer, from safetensors and transformers' own code."""
    name = _at_home(name)
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # hub kernels are downloaded code
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **_source(name))
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise ModelError(f"{name} has no tokenizer. Save one beside the weights.")
    options["adapter_kwargs"] = {"local_files_only": _is_stranded(name)}  # PEFT looks separately
    module, report = loader.from_pretrained(
        name, use_safetensors=True, output_loading_info=True, **_source(name), **options
    )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{name} lacks weights that it needs ({missing[0]}). Choose another model."
        )
    return module.eval(), tokenizer


def _source(name: str) -> dict[str, bool]:
    return {"trust_remote_code": False, "local_files_only": _is_stranded(name)}


@cache
def _is_stranded(name: str, file: str = "config.json") -> bool:
    """Is the file cached, and the hub out of reach? Retrying each file would take minutes."""
    if Path(_at_home(name)).exists():
        return False
    try:
        get_hf_file_metadata(hf_hub_url(name, file), timeout=_PATIENCE)
    except errors.HFValidationError:
        return False
    except Exception as error:  # any other fault is for the load itself to report
        if _is_unreachable(error) and not isinstance(try_to_load_from_cache(name, file), str):
            raise _explain(name, error) from error
        return _is_unreachable(error)
    return False


def hub_place(name: str) -> tuple[str, str]:
    """The repository and the file of `OWNER/REPO[/FILE]`. Both are empty for a local path."""
    parts = name.split("/", 2)
    if len(parts) < 2 or Path(parts[0]).is_dir():
        return "", ""
    return "/".join(parts[:2]), "".join(parts[2:])


def download(repository: str, file: str) -> Path | None:
    """A file from the hub or its local cache; None if the hub has no such file."""
    before_loading()
    is_stranded = _is_stranded(repository, file)
    try:
        return Path(hf_hub_download(repository, file, local_files_only=is_stranded))
    except Exception as error:
        if _is_unreachable(error) or isinstance(error, errors.GatedRepoError):
            raise _explain(repository, error) from error
        if isinstance(error, OSError | ValueError | errors.EntryNotFoundError):
            return None
        raise


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"There is no device {name!r} here. Use auto, cpu, cuda or mps.") from None


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn the many ways in which loading fails into a short message."""
    before_loading()
    try:
        yield
    except GroundlingError:
        raise
    except Exception as error:
        raise _explain(name, error) from error


def _is_unreachable(error: BaseException) -> bool:
    """Did the hub fail to answer at all, as opposed to saying no?"""
    causes = list(_causes(error))
    return constants.is_offline_mode() or (
        not any(isinstance(cause, errors.HfHubHTTPError) for cause in causes)
        and any("Connect" in type(cause).__name__ for cause in causes)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _explain(name: str, error: Exception) -> GroundlingError:
    if "trust_remote_code" in str(error):
        return ModelError(
            f"{name} needs code from its repository, which groundling never runs. "
            "If you trust it, load it in Python and pass it to Monitor(model, tokenizer)."
        )
    if "model.safetensors" in str(error) and "named" in str(error):
        return ModelError(
            f"{name} has no safetensors weights, and groundling doesn't open pickles. "
            "Convert it, or load it in Python and pass it to Monitor(model, tokenizer)."
        )
    if isinstance(error, ImportError):
        return ModelError(f"{name} needs a package that isn't installed: {first_line(error)}")
    if any(isinstance(cause, errors.GatedRepoError) for cause in _causes(error)):
        return ModelError(
            f"{name} is gated. Accept its terms on its page on the hub, and run `hf auth login`."
        )
    if Path(name).is_dir():
        return ModelError(f"Can't load the model in {name}: {first_line(error)} Check its files.")
    refusals = (errors.HfHubHTTPError, errors.HFValidationError)
    if any(isinstance(cause, refusals) for cause in _causes(error)):
        return ModelError(
            f"Can't find the model {name}: it is no folder, and the hub doesn't offer it. "
            "Check the name; for a private model, run `hf auth login`."
        )
    if _is_unreachable(error):
        return GroundlingError(
            f"Can't reach the model hub, and {name} isn't in the local cache. "
            "Check the name and the network, or give a folder that holds the model."
        )
    return ModelError(f"Can't load {name}: {first_line(error)} Check the name.")
