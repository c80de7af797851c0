"""Run folders: a long job keeps its finished shards on disk, and resumes from them."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeVar

from filelock import FileLock, Timeout

from groundling.errors import GroundlingError, InputError, first_line, too_new
from groundling.files.run_migration import UNKNOWN, migrate
from groundling.files.saving import atomic_write, write_lines
from groundling.json_values import Row

FORMAT_VERSION = 2
MANIFEST = "manifest.json"

T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # the task, how much is done, and of how much


def digest(records: Iterable[Any]) -> str:
    """Return the SHA-256 of some JSON values."""
    hasher = hashlib.sha256()
    for record in records:
        hasher.update(json.dumps(record, sort_keys=True).encode())
    return hasher.hexdigest()


def folder_beside(out: Path) -> Path:
    """Return the run folder of the job that writes `out`."""
    return out.with_name(out.name + ".run")


def require_disk(folder: Path, size: int) -> None:
    """Refuse a job whose states, of `size` bytes with what is in the folder already, won't fit."""
    needed = size - sum(path.stat().st_size for path in folder.iterdir())
    if needed > (free := shutil.disk_usage(folder).free):
        raise GroundlingError(
            f"The states need up to {needed / 1e9:.1f} GB in {folder}, and {free / 1e9:.1f} GB "
            "is free. Make room, lower --limit, or put --out on another disk."
        )


@dataclass(frozen=True)
class Run:
    """A folder of shards, and the settings under which they were made."""

    folder: Path
    settings: dict[str, Any]
    checksum: str = ""  # of the settings as its manifest has them; `read_run` sets it
    _read_ahead: dict[str, list[Row]] = field(default_factory=dict, repr=False, compare=False)

    def shard(self, name: str) -> Path:
        return self.folder / f"{name}.jsonl"

    def has(self, name: str) -> bool:
        return self.shard(name).exists()

    def read(self, name: str) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self.shard(name).read_bytes().splitlines()]
        except ValueError:
            raise InputError(
                f"{self.shard(name)} is damaged. Delete it, and it will be made again."
            ) from None

    def write(self, name: str, records: Iterable[Mapping[str, Any]]) -> None:
        write_lines(self.shard(name), records)

    def map(
        self, work: Callable[[list[T]], list[Row]], items: Iterable[T], size: int
    ) -> Iterator[Row]:
        """Yield a row for each item, in order. Finished shards are read back, not made again."""
        for index, shard in shards_of(items, size):
            name = _rows(index)
            rows = self._read_ahead.pop(name, None) or (self.read(name) if self.has(name) else [])
            if len(rows) < len(shard):  # it may be short, after a run with --limit
                self.write(name, rows := work(shard))
            yield from rows[: len(shard)]

    def map_ahead(
        self,
        workers: "Workers",
        work: Callable[[list[T]], list[Row]],
        items: Iterable[T],
        size: int,
        progress: Progress,
    ) -> None:
        """Have other processes make the shards that `map` would."""
        total = 0

        def missing() -> Iterator[tuple[str, list[T]]]:
            nonlocal total
            for index, shard in shards_of(items, size):
                if not self._is_finished(index, len(shard)):
                    total += 1
                    yield _rows(index), shard

        for done in workers.fill(self, lambda run, job: run.write(job[0], work(job[1])), missing()):
            progress("shards", done, total)

    def _is_finished(self, index: int, size: int) -> bool:
        """Return whether a shard has all its rows. Only the last can be short, and is read."""
        if not self.has(name := _rows(index)) or self.has(_rows(index + 1)):
            return self.has(name)
        if len(rows := self.read(name)) >= size:
            self._read_ahead[name] = rows
        return len(rows) >= size


def _rows(index: int) -> str:
    return f"rows-{index:07}"


def shards_of(items: Iterable[T], size: int) -> Iterator[tuple[int, list[T]]]:
    items = iter(items)
    return enumerate(iter(lambda: list(islice(items, size)), []))


class Workers(Protocol):
    def fill(self, run: Run, work: Callable[[Run, T], object], tasks: Iterable[T]) -> Iterator[int]:
        """Do `work` for each task elsewhere, and put the files that it writes into `run`.

        Yields how many are done, as each ends. The order is any.
        """


def read_run(folder: Path, job: str) -> Run:
    """Open an existing run of `job`, to read it."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        manifest = migrate(stored)
        found, kind, settings = int(manifest["version"]), manifest["job"], manifest["settings"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} isn't a run folder ({first_line(error)}). Name one that `{job}` made."
        ) from None
    if found > FORMAT_VERSION:
        raise too_new(folder)
    if kind != job:
        raise InputError(f"{folder} is a run of `{kind}`, not of `{job}`. Name another folder.")
    return Run(folder, settings, digest([stored["settings"]]))


def begun_dtype(folder: Path) -> str | None:
    """Return the dtype of the model that a run began with, or None if none has begun."""
    try:
        settings = json.loads((folder / MANIFEST).read_bytes())["settings"]
        model = settings.get("model") or settings["writer"]["model"]
        return model["dtype"] if _has_shards(folder) else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None  # opening the run says what is wrong with it


@contextmanager
def open_run(folder: Path, job: str, settings: Mapping[str, Any]) -> Iterator[Run]:
    """Start a run, or resume it under the same settings. One process holds it at a time."""
    wanted = json.loads(json.dumps(settings))
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another process is using {folder}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error.strerror}. Change --out.") from None
    with lock:
        if _has_shards(folder):
            _refuse_other_settings(read_run(folder, job), wanted)
        else:
            _write_manifest(folder, job, wanted)
        yield Run(folder, wanted)


@contextmanager
def open_run_for(out: Path | None, job: str, settings: Mapping[str, Any]) -> Iterator[Run]:
    """Open the run beside `out`, or a temporary one for a job that writes no file."""
    with ExitStack() as stack:
        folder = folder_beside(out) if out else Path(stack.enter_context(TemporaryDirectory()))
        yield stack.enter_context(open_run(folder, job, settings))


def agree(first: Any, second: Any) -> bool:
    """Return whether two settings are the same. A model's revision counts only if both have one."""
    if UNKNOWN in (first, second):
        return True
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return bool(first == second)
    unknown = {"revision"} if None in (first.get("revision"), second.get("revision")) else set()
    return first.keys() == second.keys() and all(
        agree(first[key], second[key]) for key in first.keys() - unknown
    )


def _has_shards(folder: Path) -> bool:
    return any(folder.glob("*.jsonl"))


def _refuse_other_settings(run: Run, wanted: dict[str, Any]) -> None:
    if changed := [key for key in wanted if not agree(run.settings.get(key), wanted[key])]:
        raise InputError(
            f"{run.folder} holds a run with other settings ({', '.join(changed)}). "
            "Use the same ones to resume it, or choose another --out, or delete the folder."
        )


def _write_manifest(folder: Path, job: str, settings: dict[str, Any]) -> None:
    versions = {name: version(name) for name in ("groundling", "torch", "transformers")}
    manifest = {"version": FORMAT_VERSION, "job": job, "settings": settings, "packages": versions}
    with atomic_write(folder / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=1).encode())
