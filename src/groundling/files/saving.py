"""Write files whole or not at all, and for their owner alone."""

import errno
import gzip
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from groundling.errors import InputError

PRIVATE, SHARED = 0o600, 0o666  # modes: for a file that may hold users' text, and for weights


@contextmanager
def atomic_write(path: Path, mode: int = PRIVATE) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `path` only once it is whole.

    It gets the permissions of `mode` that both the umask and the file that it replaces allow.
    Of two writers at once the later one wins, and it also clears what a killed one left.
    """
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        mode &= path.stat().st_mode
    with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        ours = os.fstat(file.fileno())

        def is_ours() -> bool:
            return partial.exists() and os.path.samestat(ours, partial.stat())

        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not is_ours():
                raise InputError(f"Another process is writing {path}. Choose another name.")
            file.close()
            partial.replace(path)
        except BaseException as error:
            if is_ours():
                with suppress(OSError):  # closing writes what is left, and may fail again
                    file.close()
                partial.unlink()
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                error.filename = error.filename or str(path)
            raise


@contextmanager
def text_output(path: Path) -> Iterator[IO[bytes]]:
    """`atomic_write`, through gzip if the name ends in `.gz`."""
    with atomic_write(path) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        packed: Any = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
        with packed:
            yield packed


def json_line(record: Mapping[str, Any]) -> bytes:
    """One line of JSON Lines. A lone surrogate from the input is written as its JSON escape."""
    line = json.dumps(record, ensure_ascii=False, allow_nan=False)
    return line.encode("utf-8", "backslashreplace") + b"\n"


def write_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    with text_output(path) as file:
        file.writelines(map(json_line, records))
