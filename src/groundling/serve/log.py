"""`--log`: a line for each scored answer, which is both an input and a result of `check`."""

import json
import logging
import os
import threading
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from groundling.answer import CONTEXT, RETRIEVED, Answer
from groundling.conversation import Conversation, NamedDocument, as_sent
from groundling.errors import InputError
from groundling.files.saving import PRIVATE
from groundling.writers.server.client import PLACEHOLDER

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class ExchangeLog:
    """Only its owner may read a new file, as it holds users' text."""

    def __init__(self, path: Path, keys: Iterable[str | None] = ()) -> None:
        self._path, self._keys, self._lock = path, list(filter(None, keys)), threading.Lock()
        try:
            self._append(b"")
        except OSError as error:
            raise InputError(f"Can't write to {path}: {error.strerror}. Change --log.") from None

    def add(
        self, answer: Answer, conversation: Conversation, id: object, keys: Sequence[str] = ()
    ) -> None:
        """A full disk costs the line, and not the reply."""
        exchange = {"prompt": as_sent(conversation.messages), "context": _context(conversation)}
        when = datetime.now(UTC).isoformat(timespec="seconds")
        row = answer.to_dict() | {
            "version": FORMAT_VERSION,
            "id": id,
            "time": when,
            **exchange,
            "answer": answer.text,
            "unchecked": dict(answer.unchecked),
        }
        keys = [key for key in (*self._keys, *keys) if len(key) > PLACEHOLDER]
        if any(key in answer.text for key in keys):
            row["tokens"] = []  # they would spell it
        line = json.dumps(row, ensure_ascii=False)
        for key in keys:
            line = line.replace(key, "*" * len(key))  # so that spans stay in place
        try:
            self._append(f"{line}\n".encode(errors="replace"))
        except OSError as error:
            logger.error("Can't write to %s: %s.", self._path, error.strerror)

    def _append(self, line: bytes) -> None:
        """It is opened each time, so that it can be rotated. A line that was torn gets its end."""
        with self._lock, open(self._path, "a+b", opener=_private) as file:
            if file.tell() and file.seek(-1, os.SEEK_END) >= 0 and file.read(1) != b"\n":
                line = b"\n" + line
            file.write(line)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE)


def _context(conversation: Conversation) -> list[object]:
    """The documents that the messages don't hold, with a blank for each number that was skipped."""
    texts, origins = conversation.numbered, {s.document: s.origin for s in conversation.sources}
    given = [
        texts.get(number, "")
        for number in range(conversation.next_number)
        if origins.get(number, CONTEXT) in (CONTEXT, RETRIEVED)
    ]
    return [{"text": d, "id": d.name} if isinstance(d, NamedDocument) else d for d in given]
