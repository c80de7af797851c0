"""Public data: pinned by URL and checksum, downloaded once, never kept in the package."""

import hashlib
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
    """Return each set's licence, credit and base URL, and each file's SHA-256 or git blob id."""
    return json.loads(files(__package__).joinpath("catalogue.json").read_bytes())


def fetch(name: str, file: str) -> Path:
    """Find a file of the set `name`: under `GROUNDLING_DATA`, in the cache, or by download."""
    entry = catalogue()[name]
    url = entry.get("urls", {}).get(file, entry["url"] + file)
    folder = os.environ.get("GROUNDLING_DATA")
    if folder and (path := Path(folder, name, file)).exists():
        if not _is_published(path, entry, file):
            raise GroundlingError(f"{path} isn't the published file. Replace it with {url}")
        return path
    path = platformdirs.user_cache_path("groundling") / name / file
    if path.exists() and _is_published(path, entry, file):
        return path
    pooch.get_logger().setLevel("WARNING")
    try:
        path.unlink(missing_ok=True)
        pooch.retrieve(url, None, fname=path.name, path=path.parent)  # it knows no git blob ids
        if not _is_published(path, entry, file):
            path.unlink()
            raise ValueError("what came isn't the published file")
    except (OSError, ValueError) as error:
        reason = "no connection" if "Connection" in type(error).__name__ else first_line(error)
        raise GroundlingError(
            f"Can't download {url} ({reason}). Check the network, "
            f"or set GROUNDLING_DATA to a folder that holds {name}/{file}."
        ) from None
    return path


def fetch_lines(name: str, file: str) -> list[Any]:
    """Fetch a JSON Lines file, and return its records."""
    return [json.loads(line) for line in fetch(name, file).read_bytes().splitlines() if line]


def _is_published(path: Path, entry: dict[str, Any], file: str) -> bool:
    content = path.read_bytes()
    if file in entry["sha256"]:
        return hashlib.sha256(content).hexdigest() == entry["sha256"][file]
    blob = b"blob %d\0%b" % (len(content), content)
    return hashlib.sha1(blob).hexdigest() == entry["git_blob"][file]
