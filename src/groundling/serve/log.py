"""`--log`: a line for each exchange, which is an input of `check`, and may hold its result."""

import json
import logging
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from groundling.errors import InputError
from groundling.files.exchanges import FORMAT_VERSION
from groundling.files.saving import PRIVATE
from groundling.json_values import Row
from groundling.writers.server.client import PLACEHOLDER

logger = logging.getLogger(__name__)


class ExchangeLog:
    """Only its owner may read a new file, as it holds users' text."""

    def __init__(self, path: Path, keys: Iterable[str | None] = ()) -> None:
        self._path, self._keys, self._lock = path, list(filter(None, keys)), threading.Lock()
        self._is_failing = False
        try:
            self._append(b"")
        except OSError as error:
            raise InputError(f"Can't write to {path}: {error.strerror}. Change --log.") from None

    def add(self, row: Row, keys: Sequence[str] = ()) -> bool:
        """Return whether it was written. A full disk costs the line, and not the reply."""
        keys = [key for key in (*self._keys, *keys) if len(key) > PLACEHOLDER]
        if "tokens" in row and any(key in row["answer"] for key in keys):
            row = row | {"tokens": []}  # they would spell it
        line = json.dumps(row | {"version": FORMAT_VERSION}, ensure_ascii=False)
        for key in keys:
            line = line.replace(key, "*" * len(key))  # so that spans stay in place
        try:
            self._append(f"{line}\n".encode(errors="replace"))
        except OSError as error:
            if not self._is_failing:
                logger.error("Can't write to %s: %s.", self._path, error.strerror)
            self._is_failing = True
        else:
            self._is_failing = False
        return not self._is_failing

    def _append(self, line: bytes) -> None:
        """It is opened each time, so that it can be rotated. A line that was torn gets its end."""
        with self._lock, open(self._path, "a+b", opener=_private) as file:
            if file.tell() and file.seek(-1, os.SEEK_END) >= 0 and file.read(1) != b"\n":
                line = b"\n" + line
            file.write(line)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE)
