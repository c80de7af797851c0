"""Turn bytes into text, in the encoding that the user names or chardet detects."""

import codecs
import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

from groundling.errors import InputError

logger = logging.getLogger(__name__)

# Left to choose among all encodings, chardet misreads short Western files.
_UNICODE = "utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be"))
_LIKELY = *_UNICODE, "cp1252", "cp1251", "gb18030", "cp932"
SAMPLE = 2**22  # bytes

named_encoding = ContextVar[str | None]("encoding", default=None)


@contextmanager
def encoding(name: str | None) -> Iterator[None]:
    """In this block, a file that isn't in UTF-8 is read in this encoding."""
    try:
        b"\n\n\n\n".decode(name or "ascii", "ignore")
    except LookupError:
        raise InputError(f"Unknown encoding {name!r}. Try one such as cp1250 or euc-kr.") from None
    token = named_encoding.set(name and codecs.lookup(name).name)
    try:
        yield
    finally:
        named_encoding.reset(token)


def decoded(stream: io.BufferedReader, name: object) -> IO[str]:
    """Return the stream as text, with every line end as a line feed."""
    head = stream.read(SAMPLE + 1)  # one more, so that chardet knows that the sample was cut
    return io.TextIOWrapper(io.BufferedReader(_Rewound(head, stream)), _encoding_of(head, name))


def undecodable(name: object, error: UnicodeError) -> InputError:
    """Return the error to show for a file that stops fitting its encoding."""
    cause = str(error)
    if isinstance(error, UnicodeDecodeError):
        cause = f"at {error.object[max(error.start - 30, 0) : error.end + 10]!r}"
    return InputError(
        f"Can't decode {name} ({cause}). Save all of it as UTF-8, "
        "or name its encoding with --encoding."
    )


def _encoding_of(head: bytes, name: object) -> str:
    import chardet

    guess = chardet.detect(head, max_bytes=SAMPLE, include_encodings=_LIKELY, compat_names=False)
    found, named = guess["encoding"], named_encoding.get()
    if named and (head.isascii() or found not in ("utf-8", "utf-8-sig")):
        return named
    if not found and b"\0" in head:
        raise InputError(f"{name} holds binary data, not text. Save it as a text file.")
    if found and found not in _UNICODE:
        logger.warning("%s is read as %s. If its letters look wrong, use --encoding.", name, found)
    return found or "utf-8"


class _Rewound(io.RawIOBase):
    """The bytes that were read from a stream, and then the rest of it. A pipe can't seek."""

    def __init__(self, head: bytes, rest: io.BufferedReader) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto(buffer)
