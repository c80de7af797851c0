"""Rows from Parquet files, and scored answers into one, a batch at a time."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from groundling.errors import InputError, first_line, missing_extra
from groundling.files.saving import atomic_write
from groundling.files.sources import Source
from groundling.json_values import Row

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise missing_extra("pyarrow", "lab") from None

_ROWS_A_BATCH = 1024
_LATER = "support", "citations", "path", "unchecked", "untested"  # of a sentence, kept as JSON
_PLACE = {"start": pa.int64(), "end": pa.int64()}
_PIECE = {"text": pa.string(), **_PLACE, "risk": pa.float64(), "grounding": pa.float64()}
_EVIDENCE = pa.list_(pa.struct({"document": pa.int64(), **_PLACE}))
_SCORED = pa.schema(
    {
        **dict.fromkeys(["id", "text"], pa.string()),
        "risk": pa.float64(),
        **dict.fromkeys(["flagged", "observer"], pa.bool_()),
        **dict.fromkeys(["model", "calibration", "reasoning", "writer"], pa.string()),
        "sentences": pa.list_(pa.struct({**_PIECE, "flagged": pa.bool_(), "evidence": _EVIDENCE})),
        "tokens": pa.list_(pa.struct(_PIECE)),
        "signals": pa.list_(pa.string()),
        "line": pa.int64(),
        **dict.fromkeys(["error", "detectors", "extra", "support", "documents"], pa.string()),
    },
    metadata={"groundling": json.dumps({"format": "scored", "version": 1})},
)


def read_parquet(source: Source) -> Iterator[Row]:
    """Yield rows of JSON values: a date becomes text, and NaN becomes None."""
    is_plain = isinstance(source.stream.raw, io.FileIO) and source.stream.seekable()
    content, path = source.stream if is_plain else source.whole(), source.path
    try:
        with pq.ParquetFile(content) as file:
            for batch in file.iter_batches(_ROWS_A_BATCH):
                text = json.dumps(batch.to_pylist(), default=_as_text)
                yield from json.loads(text, parse_constant=lambda _: None)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"Can't read {path} as Parquet: {first_line(error)}") from None


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@contextmanager
def scored_table(path: Path) -> Iterator[Callable[[Row], None]]:
    """Yield a function that takes `check`'s rows. The file appears when the block ends."""
    rows: list[Row] = []

    def flush() -> None:
        writer.write_table(pa.Table.from_pylist(rows, _SCORED))
        rows.clear()

    def add(row: Row) -> None:
        texts = {
            name: _cell(row.get(name)) for name in ("id", "writer", "error", "detectors", "extra")
        }
        texts["documents"] = _cell(row.get("documents") or None)
        later = [{k: each.get(k) for k in _LATER} for each in row.get("sentences", ())]
        texts["support"] = _cell(later) if any(any(each.values()) for each in later) else None
        rows.append(row | texts)
        if len(rows) == _ROWS_A_BATCH:
            flush()

    with atomic_write(path) as file, pq.ParquetWriter(file, _SCORED) as writer:
        yield add
        flush()


def _cell(value: Any) -> str | None:
    """Return a value as valid Unicode text, for a column of strings."""
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()
