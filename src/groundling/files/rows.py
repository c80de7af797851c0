"""From a file's records to typed values: cells as text, versions, and the rows that are bad."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from groundling.errors import InputError, too_new
from groundling.files.records import Record

logger = logging.getLogger(__name__)

Complain = Callable[[str], None]  # told of a bad row, which is left out while the job goes on


class BadRows(list[str]):
    """A message for each bad row, with its file and line."""

    @contextmanager
    def noting(self, file: object, record: Record) -> Iterator[str]:
        """Yield the row's place. An `InputError` ends the block, and is kept."""
        place = f"{file}, line {record.line}"
        try:
            yield place
        except InputError as error:
            self.append(f"{place}: {error}")

    def report(self, good: object, complain: Complain, empty: str) -> None:
        """Complain of each bad row. If no row is good, raise the first problem instead."""
        if not good:
            raise InputError(self[0] if self else empty)
        for problem in self:
            complain(problem)


def text_field(row: Mapping[str, Any], name: str, *, required: bool = False) -> str:
    """Return a cell as trimmed text, or an empty string if it is missing."""
    value = row.get(name)
    if isinstance(value, list | dict):
        raise InputError(f"`{name}` must be text.")
    text = "" if value is None else str(value).replace("\xa0", " ").strip()
    if required and not text:
        found = ", ".join(key for key in row if row[key] not in (None, "")) or "nothing"
        raise InputError(
            f"This row has no `{name}`; it has {found}. Add a column, or see --column."
        )
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"`{name}` isn't valid Unicode. Save the file as UTF-8.")
    return unicodedata.normalize("NFC", text)  # so that a name matches itself, however it was typed


def keyword(text: str) -> str:
    """Normalise a typed keyword: its case, its width, and spaces or a full stop around it."""
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".\0")


def spelled_alike(records: Iterable[Record], column: str) -> list[Record]:
    """Give variants such as `Seat` and `seat.` their commonest spelling, but in stored records."""

    def typed(record: Record) -> str:
        value = record.fields.get(column)
        return value.strip() if isinstance(value, str) and "version" not in record.fields else ""

    records, spellings = list(records), defaultdict[str, Counter[str]](Counter)
    for name in filter(None, map(typed, records)):
        spellings[keyword(name)][name] += 1
    usual = {}
    for found in spellings.values():
        commonest, *rarer = (name for name, _ in found.most_common())
        for name in rarer:
            logger.warning("The %s `%s` is read as `%s`.", column, name, commonest)
            usual[name] = commonest
    return [
        replace(record, fields=record.fields | {column: usual[name]})
        if (name := typed(record)) in usual
        else record
        for record in records
    ]


def require_version(row: Mapping[str, Any], newest: int) -> None:
    if isinstance(version := row.get("version"), int) and version > newest:
        raise too_new("This record")
