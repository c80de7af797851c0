"""Load from the hub or a folder: no pickles, no remote code, and errors that help."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from groundling import defaults
from groundling.engines.quiet import before_downloading, before_loading
from groundling.errors import GroundlingError, ModelError, first_line

_TIMEOUT = 5  # seconds for the hub to answer, where the cache would do
_OUT_OF_REACH = ""
CONFIG = "config.json"
# The shipped heads and adapter were trained on these commits, and suit no other.
REVISIONS = {
    "MoritzLaurer/deberta-v3-large-zeroshot-v2.0": "cf44676c28ba7312e5c5f8f8d2c22b3e0c9cdae2",
    defaults.MULTILINGUAL_MODEL: "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


def at_home(name: str | Path) -> str:
    """Expand a leading `~/`, which a shell leaves alone in `--model=~/x`."""
    return str(Path(name).expanduser() if str(name).startswith("~/") else name)


def revision_of(file: object) -> str | None:
    """Return the commit in a path of the hub's cache, or None for any other path."""
    found = re.search(r"/snapshots/([0-9a-f]{40})/", Path(str(file)).as_posix())
    return found and found[1]


def cached_revision(name: str, file: str = CONFIG) -> str | None:
    """Return the commit of a hub model's cached file; None for a folder or if it isn't cached."""
    return None if Path(name).exists() else revision_of(_cached(name, file))


def _cached(name: str, file: str) -> str | None:
    found = try_to_load_from_cache(name, file, revision=REVISIONS.get(name))
    return found if isinstance(found, str) else None


def load_config(name: str) -> Any:
    from transformers import AutoConfig  # here and below, only now: its import takes a second

    return AutoConfig.from_pretrained(at_home(name), **_source(name))


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(at_home(name), **_source(name))


def load_pretrained(kind: str, name: str, **options: Any) -> tuple[Any, Any]:
    """Load a model with the transformers auto class named `kind`, and its tokenizer."""
    import transformers

    name = at_home(name)
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # hub kernels are downloaded code
    tokenizer = load_tokenizer(name)
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise ModelError(f"{name} has no tokenizer. Save one beside the weights.")
    options["adapter_kwargs"] = _location(name)  # PEFT looks separately
    module, report = getattr(transformers, kind).from_pretrained(
        name, use_safetensors=True, output_loading_info=True, **_source(name), **options
    )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{name} lacks weights that it needs ({missing[0]}). Choose another model."
        )
    return module.eval(), tokenizer


def _source(name: str) -> dict[str, Any]:
    return {"trust_remote_code": False, **_location(name)}


def _location(name: str) -> dict[str, Any]:
    return {"revision": REVISIONS.get(name, "main"), "local_files_only": _is_cache_only(name)}


def _is_cache_only(name: str, file: str = CONFIG) -> bool:
    """Return whether the file is cached and the hub unreachable. Retries would take minutes."""
    return _latest(name, file) == _OUT_OF_REACH


@cache
def _latest(name: str, file: str) -> str | None:
    """Ask the hub for a file's commit. Return `_OUT_OF_REACH` if only the cache can serve."""
    if Path(at_home(name)).exists():
        return None
    try:
        url = hf_hub_url(name, file, revision=REVISIONS.get(name))
        return get_hf_file_metadata(url, timeout=_TIMEOUT).commit_hash
    except errors.HFValidationError:
        return None
    except Exception as error:  # any other fault is for the load itself to report
        if _is_unreachable(error) and not _cached(name, file):
            raise _explain(name, error) from error
        return _OUT_OF_REACH if _is_unreachable(error) else None


def hub_place(name: str) -> tuple[str, str]:
    """Split `OWNER/REPO[/FILE]` into repository and file. Both are empty for a local path."""
    parts = name.split("/", 2)
    if len(parts) < 2 or Path(parts[0]).is_dir():
        return "", ""
    return "/".join(parts[:2]), "".join(parts[2:])


def download(repository: str, file: str) -> Path | None:
    """Return a file from the hub or its local cache, or None if the hub has no such file."""
    before_downloading()
    latest = _latest(repository, file)
    try:
        is_current = latest and latest == cached_revision(repository, file)
        local = bool(is_current) or latest == _OUT_OF_REACH
        revision = REVISIONS.get(repository)
        return Path(hf_hub_download(repository, file, revision=revision, local_files_only=local))
    except Exception as error:
        if _is_unreachable(error) or isinstance(error, errors.GatedRepoError):
            raise _explain(repository, error) from error
        if isinstance(error, OSError | ValueError | errors.EntryNotFoundError):
            return None
        raise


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
    """Return whether the hub failed to answer at all, as opposed to refusing."""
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
