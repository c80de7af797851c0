"""From bytes to text: chardet names the encoding, from a short list."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from typing import IO, Any

from groundling.errors import InputError

logger = logging.getLogger(__name__)

# Left to choose among all encodings, it misreads short Western files.
_UNICODE = "utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be"))
_ONE_BYTE, _TWO_BYTES = ("cp1252", "cp1251"), ("gb18030", "cp932")
_DOUBTFUL = 0.04  # a confidence at which a lone é passes for Cyrillic
_SAMPLE = 2**16  # bytes
_NOT_PLAIN = re.compile(rb"[\0\x1b\x80-\xff]")  # UTF-16 and ISO 2022 may be ASCII otherwise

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
    """Any line ends come out as line feeds."""
    return io.TextIOWrapper(io.BufferedReader(_Joined(_in_utf8(stream, name))), "utf-8")


def _in_utf8(stream: io.BufferedReader, name: object) -> Iterator[bytes]:
    """A stream can't be read twice, so the sample starts where plain ASCII ends."""
    line = 1
    blocks = iter(lambda: stream.read1() + stream.readline(_SAMPLE), b"")
    for block in blocks:
        other = _NOT_PLAIN.search(block)
        plain = (
            (block.rfind(b"\n", 0, other.start()) + 1) * (0 not in block) if other else len(block)
        )
        line += block.count(b"\n", 0, plain)
        yield block[:plain]
        if other:
            sample = block[plain:] + stream.read(_SAMPLE) + stream.readline(_SAMPLE)
            yield from _recoded(sample, blocks, name, line)


def _recoded(sample: bytes, rest: Iterator[bytes], name: object, line: int) -> Iterator[bytes]:
    chosen = _choose(sample, name)
    decoder = codecs.getincrementaldecoder(chosen)()
    for block in chain([sample], rest, [b""]):
        try:
            text = decoder.decode(block, final=not block)
            if chosen in _ONE_BYTE:
                _refuse_utf8(block)
        except UnicodeError as error:
            line += block.count(b"\n", 0, getattr(error, "start", 0))
            raise InputError(
                f"{name}, line {line}, isn't in {chosen} like the rest. Save all of it as UTF-8, "
                "or name its encoding with --encoding."
            ) from None
        line += text.count("\n")
        yield text.encode()


def _choose(sample: bytes, name: object) -> str:
    import chardet

    among = *_UNICODE, *_ONE_BYTE, *_TWO_BYTES
    # Plain lines tell nothing, and many of them would make any file look Western.
    lines = (
        [sample]
        if 0 in sample
        else (each for each in sample.splitlines(True) if not each.isascii())
    )
    guess = chardet.detect(b"".join(lines)[:_SAMPLE], include_encodings=among, compat_names=False)
    found = guess["encoding"] and (
        guess["encoding"] if guess["confidence"] > _DOUBTFUL else "cp1252"
    )
    if (named := named_encoding.get()) and (sample.isascii() or "utf-8" not in (found or "")):
        return named
    if not found and b"\0" in sample:
        raise InputError(f"{name} holds binary data, not text. Save it as a text file.")
    if found and found not in _UNICODE and not sample.isascii():
        logger.info("%s is read as %s. If its letters look wrong, use --encoding.", name, found)
    return found or "utf-8"


def _refuse_utf8(block: bytes) -> None:
    """Nearly any bytes are valid in a code page, so a line from a UTF-8 file would be garbled."""
    for line in block.split(b"\n"):
        if not line.isascii() and _is_utf8(line):
            start = block.index(line)
            raise UnicodeDecodeError("", block, start, start + 1, "UTF-8")


def _is_utf8(line: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return bool(line.decode())
    return False


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or next(self._blocks, b"")
        part, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)
