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
    raw: Any = stream
    buffer = io.BufferedReader(raw, SAMPLE + 1)  # one more shows chardet that the sample was cut
    return io.TextIOWrapper(buffer, _encoding_of(buffer.peek(), name))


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

    era = chardet.EncodingEra.MODERN_WEB  # among all encodings, it misreads short Western files
    found = chardet.detect(head, encoding_era=era, max_bytes=SAMPLE, compat_names=False)["encoding"]
    if (named := named_encoding.get()) and found not in ("utf-8", "utf-8-sig"):
        return named
    if not found and b"\0" in head:
        raise InputError(f"{name} holds binary data, not text. Save it as a text file.")
    if not found or found == "ascii":  # what follows the sample may be more than ASCII
        return "utf-8"
    if not found.startswith("utf"):
        logger.warning("%s is read as %s. If its letters look wrong, use --encoding.", name, found)
    return found
