"""Open files however they were saved."""

import gzip
import hashlib
import io
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from groundling.errors import InputError
from groundling.files.decoding import decoded, undecodable

STDIN = Path("-")
PARQUET, PDF, ZIP = "Parquet", "a PDF", "an Office or zip file"
_KINDS = {
    b"PAR1\x15": PARQUET,
    b"%PDF-": PDF,
    b"PK\x03\x04": ZIP,
    b"\xd0\xcf\x11\xe0": "an old Office file",
}
_GZIP = b"\x1f\x8b"
LARGEST_FILE = 2**30  # bytes or characters, of a file that must be read whole
LONGEST_LINE = 2**26  # characters


class Source:
    """An open file, and its `kind` by its first bytes. The kind of a text file is None."""

    def __init__(self, path: Path, stream: io.BufferedReader, largest: int) -> None:
        self.path, self.stream, self.largest, head = path, stream, largest, stream.peek(8)
        self._text: IO[str] | None = None  # kept, since it closes the stream when it is dropped
        self.kind = next((k for magic, k in _KINDS.items() if head.startswith(magic)), None)

    def whole(self) -> io.BytesIO:
        return io.BytesIO(read_within(self.stream, self.largest, self.path))

    def archive(self) -> io.BytesIO:
        """Read a zip or Office file, and refuse one that unpacks beyond the limit."""
        content = self.whole()
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > self.largest:
            raise InputError(f"{self.path} unpacks to over {self.largest // 2**20} MiB. Split it.")
        return content

    def text(self) -> IO[str]:
        if self.kind:
            raise InputError(f"{self.path} is {self.kind}, which won't do here. Save it as text.")
        self._text = self._text or decoded(self.stream, self.path)
        return self._text

    def lines(self) -> Iterator[str]:
        text = self.text()
        while line := text.readline(LONGEST_LINE + 1):
            if len(line) > LONGEST_LINE:
                raise InputError(
                    f"{self.path} has a line of over {LONGEST_LINE:,} characters. "
                    "Save it with a row on each line."
                )
            yield line


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """Open a file, or standard input for `-`."""
    if path == STDIN and sys.stdin.closed:
        raise InputError("Standard input can serve for only one input. Give the other as a file.")
    try:
        raw: Any = sys.stdin.buffer if path == STDIN else path.open("rb")
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    with source_of(raw, path) as source:
        yield source


@contextmanager
def source_of(raw: Any, path: Path, largest: int = LARGEST_FILE) -> Iterator[Source]:
    """Wrap a byte stream named `path`, unpack it if it is gzip, and close it afterwards."""
    with ExitStack() as stack:
        stream = raw if isinstance(raw, io.BufferedReader) else io.BufferedReader(raw)
        if stack.enter_context(stream).peek(2).startswith(_GZIP):
            unpacked: Any = gzip.GzipFile(fileobj=stream)
            stream = stack.enter_context(io.BufferedReader(unpacked))
        try:
            yield Source(path, stream, largest)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
        except UnicodeError as error:
            raise undecodable(path, error) from None


def read_within(file: IO[Any], most: int, path: Path) -> Any:
    """Read the rest of a file, and refuse it if it has over `most` bytes or characters."""
    parts, size = [file.read(0)], 0
    while part := file.read(2**20):
        parts.append(part)
        if (size := size + len(part)) > most:
            raise InputError(f"{path} is over the limit of {most // 2**20} MiB. Split it.")
    return parts[0].join(parts)


def read_text(path: Path) -> str:
    with open_source(path) as source:
        return read_within(source.text(), LARGEST_FILE, path)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """Yield `path` itself, or a temporary copy if it is a stream that can be read only once."""
    if path.is_file() or not (path == STDIN or path.is_fifo()):
        yield path
        return
    with TemporaryDirectory() as folder, open_source(path) as source:
        copy = Path(folder, "input")
        with copy.open("wb") if source.kind else copy.open("w", encoding="utf-8") as file:
            stream: IO[Any] = source.stream if source.kind else source.text()
            shutil.copyfileobj(stream, file)
        yield copy


def table_parts(path: Path) -> list[Path]:
    """Return the file itself, or a folder's Parquet files, as Ray and Spark write a table."""
    found = [p for p in path.glob("*.parquet") if p.name[0] not in "._"] if path.is_dir() else []
    return sorted(found) or [path]


def checksum(path: Path) -> str:
    hasher = hashlib.sha256()
    for part in table_parts(path):
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return hasher.hexdigest()


@contextmanager
def rereadable_name(name: str) -> Iterator[str]:
    """Do as `rereadable` for a name, which stays as it is unless it names a stream."""
    with rereadable(Path(name)) as path:
        yield name if path == Path(name) else str(path)
