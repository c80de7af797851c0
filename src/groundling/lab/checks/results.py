"""Write `check`'s results as JSON Lines, CSV or Parquet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from groundling.errors import InputError
from groundling.files.records import Record
from groundling.files.saving import json_line, text_output
from groundling.files.sheets import csv_table
from groundling.files.sources import suffix_of
from groundling.json_values import Row

WriteResult = Callable[[Row, Record], object]  # takes a result, and its input row


def require_format(out: Path | None) -> None:
    if out and suffix_of(out) in (".tsv", ".xlsx"):
        raise InputError(f"Results are JSON Lines, CSV or Parquet. Use {out.with_suffix('.csv')}.")
    if out and suffix_of(out) == ".parquet":
        import groundling.files.parquet  # noqa: F401 (a missing extra fails before the work)

        if out.suffix.lower() == ".gz":
            raise InputError(f"Parquet is packed already. Use {out.with_suffix('')}.")


@contextmanager
def results_file(out: Path) -> Iterator[WriteResult]:
    """Yield a function that writes one result, in the format that `out`'s suffix names."""
    if out.suffix.lower() == ".parquet":
        from groundling.files.parquet import scored_table

        with scored_table(out) as add_row:
            yield lambda row, _: add_row(row)
    elif suffix_of(out) == ".csv":
        with csv_table(out) as add:
            yield lambda row, record: add(_flat(row, record))
    else:
        with text_output(out) as file:
            yield lambda row, _: file.write(json_line(row))


def _flat(row: Row, record: Record) -> Row:
    """Flatten a result to one CSV row. A user's column that has one of our names is renamed."""
    sentences = row.get("sentences", [])
    riskiest: Row = max(sentences, key=lambda sentence: sentence["risk"], default={})
    groundings = [each["grounding"] for each in sentences if each["grounding"] is not None]
    own = {
        "id": row["id"],
        "prompt": record.fields.get("prompt"),
        "answer": row.get("text", record.fields.get("answer")),
        "risk": row.get("risk"),
        "flagged": row.get("flagged"),
        "riskiest_sentence": riskiest.get("text"),
        "lowest_grounding": min(groundings, default=None),
        "verdict": (riskiest.get("support") or {}).get("verdict"),
        "unchecked": next(filter(None, (each["unchecked"] for each in sentences)), None),
        "untested": next((s["untested"]["language"] for s in sentences if s.get("untested")), None),
        "error": f"Line {row['line']}: {row['error']}" if "error" in row else None,
        **{name: found and found.get("answer") for name, found in row.get("detectors", {}).items()},
    }
    own |= {"model": writer} if (writer := record.fields.get("model")) else {}
    return own | {f"your_{k}" if k in own else k: cell for k, cell in record.extra.items()}
