"""Public data: pinned by URL and SHA-256, downloaded once, never kept in the package."""

import json
import os
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import platformdirs
import pooch

from groundling.errors import GroundlingError, first_line


@cache
def catalogue() -> dict[str, Any]:
    """Each set's licence, credit, base URL, and the checksum of each of its files."""
    return json.loads(files("groundling.data").joinpath("catalogue.json").read_bytes())


def fetch(name: str, file: str) -> Path:
    """Find a file of the set `name`: under `GROUNDLING_DATA`, in the cache, or by download."""
    entry = catalogue()[name]
    url, checksum = entry["url"] + file, entry["sha256"][file]
    if (folder := os.environ.get("GROUNDLING_DATA")) and (
        path := Path(folder, name, file)
    ).exists():
        if pooch.file_hash(str(path)) != checksum:
            raise GroundlingError(f"{path} isn't the published file. Replace it with {url}")
        return path
    path = platformdirs.user_cache_path("groundling") / name / file
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, f"sha256:{checksum}", fname=path.name, path=path.parent)
    except (OSError, ValueError) as error:
        reason = "no connection" if "Connection" in type(error).__name__ else first_line(error)
        raise GroundlingError(
            f"Can't download {url} ({reason}). Check the network, "
            f"or set GROUNDLING_DATA to a folder that holds {name}/{file}."
        ) from None
    return path
