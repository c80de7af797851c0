"""A PDF's text, with its tables as Markdown and its wrapped lines joined again."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from io import BytesIO
from itertools import groupby, pairwise
from typing import Any

import pdfplumber

from groundling.json_values import Row
from groundling.text.markdown import as_table
from groundling.text.scripts import scripted

# In heights of the text: a gap between words, one between cells, and the size of an exponent.
_SPACE, _GUTTER, _SMALL = 0.12, 1.5, 0.9
_BROKEN_WORD = re.compile(r"(?<=[^\W\d_])[-\u00ad\u2010]$")


@dataclass
class _TextLine:
    words: list[Row]
    cells: list[str]

    @property
    def height(self) -> float:
        return max(word["height"] for word in self.words)


def pdf_text(content: BytesIO) -> str:
    logging.getLogger("pdfminer").setLevel(logging.CRITICAL)  # it remarks on flaws that it mends
    with pdfplumber.open(content) as file:
        return "\n\n".join(filter(None, map(_page_text, file.pages)))


def _page_text(page: Any) -> str:
    """Words come in the file's own order, which keeps a page's columns apart."""
    tables = [each for each in page.find_tables() if len(each.rows) > 1 < len(each.columns)]

    def table_of(word: Row) -> Any:
        x, y = (word["x0"] + word["x1"]) / 2, (word["top"] + word["bottom"]) / 2
        inside = (t for t in tables if t.bbox[0] <= x <= t.bbox[2] and t.bbox[1] <= y <= t.bbox[3])
        return next(inside, None)

    words = page.extract_words(use_text_flow=True, extra_attrs=["size"], x_tolerance_ratio=_SPACE)
    parts, done = list[str](), set[object]()
    for table, own in groupby(words, table_of):
        if table is None:
            parts += _paragraphs([*_lines([*own])])
        elif table not in done:
            done.add(table)
            rows = table.extract(x_tolerance_ratio=_SPACE)
            parts.append(as_table([[_unwrapped(cell or "") for cell in row] for row in rows]))
    page.close()
    return "\n\n".join(parts)


def _lines(words: Sequence[Row]) -> Iterator[_TextLine]:
    """A wide gap parts two cells, as in a table without rules."""
    line = None
    for word in words:
        last, text = line.words[-1] if line else word, word["text"]
        overlap = min(word["bottom"], last["bottom"]) - max(word["top"], last["top"])
        if not line or overlap < min(word["height"], last["height"]) / 3:
            yield from filter(None, [line])
            line = _TextLine([word], [text])
            continue
        gap, height = word["x0"] - last["x1"], line.height
        if gap > _GUTTER * height and any(map(str.isalnum, line.cells[-1])):
            line.cells.append(text)
        elif word["height"] < _SMALL * height and gap < _SPACE * height:
            line.cells[-1] += scripted(text, word["bottom"] < last["bottom"])
        else:
            line.cells[-1] += f" {text}" if abs(gap) >= _SPACE * height else text
        line.words.append(word)
    yield from filter(None, [line])


def _paragraphs(lines: Sequence[_TextLine]) -> Iterator[str]:
    for is_table, grouped in groupby(lines, lambda line: len(line.cells) > 1):
        own = [*grouped]
        if is_table:
            rows = [line.cells for line in own]
            yield as_table(rows) if len(rows) > 1 else " ".join(rows[0])
            continue
        text = own[0].cells[0]
        for before, line in pairwise(own):
            if _is_wrapped(before, line, own):
                text = _joined(text, line.cells[0])
            else:
                is_apart = line.words[0]["top"] - before.words[-1]["bottom"] > line.height
                text += ("\n\n" if is_apart else "\n") + line.cells[0]
        yield text


def _is_wrapped(before: _TextLine, line: _TextLine, around: Sequence[_TextLine]) -> bool:
    """It is, if it goes on mid-sentence, or if its first word had no room on the line before."""
    first, height = line.words[0], line.height
    if abs(before.height - height) > height / 10 or not first["text"][0].isalnum():
        return False
    left = before.words[0]["x0"]
    edge = max(e.words[-1]["x1"] for e in around if abs(e.words[0]["x0"] - left) <= 3 * height)
    is_full = before.words[-1]["x1"] + height + first["x1"] - first["x0"] > edge
    is_near = first["top"] - before.words[-1]["bottom"] < height
    goes_on = first["text"][0].islower() or bool(_BROKEN_WORD.search(before.cells[0][-2:]))
    return goes_on or (is_full and is_near and before.cells[0][-1] not in ".:!?")


def _joined(text: str, following: str) -> str:
    """A hyphen before lower case only broke a word."""
    if not _BROKEN_WORD.search(text[-2:]):
        return f"{text} {following}"
    return (text[:-1] if following[:1].islower() else text) + following


def _unwrapped(cell: str) -> str:
    return reduce(_joined, cell.split("\n"))
