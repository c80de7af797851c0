"""Cut a text into passages: sentences, rows of tables, fields of JSON and lines of code.

Each passage knows the one that it stands under, such as its heading, its list's lead-in or the
field that names its object. So it keeps its meaning when it is read without its neighbours.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from groundling.engines.interruption import checkpoint
from groundling.support.quantities import single_spaced
from groundling.text.markdown import Line, Section, TableRow, plain_text, read_line, sections
from groundling.text.sentences import sentence_spans, trimmed

LONGEST = 360  # characters

# HTML tables, lines of values between tabs or bars, and JSON.
_STRUCTURE = re.compile(
    r"(?P<html><table\b.*?</table>)|(?P<table>(?:^[^\n|\t]*[|\t][^\n]*(?:\n|\Z)){2,})"
    r"|(?:^|(?<=: ))[ \t]*(?P<json>[\[{])(?=\s*[\"{\[])",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)
_ROW, _CELL = (re.compile(rf"<{t}\b[^>]*>(.*?)</{t}>", re.I | re.S) for t in ("tr", "t[dh]"))
_HEADING = re.compile(r"(?P<marks>#{1,6}) |(?:<\w+>)*<h(?P<level>\d)")
_HTML_BREAK = re.compile(r"(?<=</p|/li|/h\d)>|(?<=<br)>")
_LINE = re.compile(r"[^\r\n]+")
_NAMING = re.compile("name|title", re.IGNORECASE)
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_DEEPEST = 40  # JSON that is nested deeper is read as prose
_LONGEST_TITLE = 160  # characters of a heading or a lead-in
_BOLD_LEVEL = 7  # a bold line is a heading, below all others


class EvidencePassage(NamedTuple):
    start: int
    end: int
    text: str  # as the verifier reads it
    under: int | None = None  # the place of the passage that it stands under
    is_heading: bool = False


@lru_cache(64)
def passages_of(text: str) -> tuple[EvidencePassage, ...]:
    cutter = _Cutter(text)
    for section in sections(text):
        checkpoint()
        cutter.add_section(section)
    return tuple(cutter.passages)


def in_parts(text: str, longest: int = LONGEST) -> Iterator[tuple[int, int]]:
    """Yield spans that cover the text, each cut after a clause if possible, or after a word."""
    start = 0
    while len(text) - start > longest:
        window = start + longest // 3, start + longest
        cuts = (text.rfind(mark, *window) for mark in ("; ", ", ", " "))
        end = next((cut + 1 for cut in cuts if cut > 0), window[1])
        yield start, end
        start = end
    yield start, len(text)


class _Cutter:
    def __init__(self, text: str) -> None:
        self._text, self.passages = text, list[EvidencePassage]()
        self._headings: dict[int, int] = {}  # the open ones' places, by level
        self._lead: int | None = None  # the lead-in of a list, a table or a block of code

    def add_section(self, section: Section) -> None:
        if self._add_table([row for row in section.rows if any(row.cells)]):
            return
        add_text = self._add_code if section.is_code else self._add_prose
        done = at = section.start
        while match := _STRUCTURE.search(self._text, at, section.end):
            at = match.end()
            if match["json"] and (end := self._json_end(match.start("json"))):
                add_text(done, match.start())
                start = match.start("json")
                self._add_value(start, "", start, self._parent)
                done = at = end
            elif not (match["json"] or section.is_code) and _is_table(rows := _rows(match)):
                add_text(done, match.start())
                self._add_table(rows)
                done = at
        add_text(done, section.end)

    @property
    def _parent(self) -> int | None:
        return self._heading if self._lead is None else self._lead

    @property
    def _heading(self) -> int | None:
        return max(self._headings.values(), default=None)

    def _add(
        self, start: int, end: int, text: str, under: int | None, is_heading: bool = False
    ) -> int:
        """Add a passage, and return its place. A long one goes in parts, under its first."""
        first, text = len(self.passages), text.encode(errors="replace").decode()
        for number, span in enumerate(in_parts(text)):
            part = text[slice(*span)].strip()
            self.passages.append(
                EvidencePassage(start, end, part, first if number else under, is_heading)
            )
        return first

    def _add_code(self, start: int, end: int) -> None:
        for line in _LINE.finditer(self._text, start, end):
            for a, b in in_parts(line[0]):
                if code := single_spaced(line[0][a:b].strip().strip("`~")):
                    span = trimmed(self._text, line.start() + a, line.start() + b)
                    self._add(*span, code, self._parent)

    def _add_prose(self, start: int, end: int) -> None:
        stretch = _HTML_BREAK.sub("\n", self._text[start:end])  # the same length
        for first, last in sentence_spans(stretch):
            first, last = start + first, start + last
            sentence = self._text[first : last + self._text.startswith(">", last, end)]
            for a, b in in_parts(sentence):
                self._add_sentence(*trimmed(self._text, first + a, first + b))

    def _add_sentence(self, start: int, end: int) -> None:
        raw = single_spaced(self._text[start:end])
        line = read_line(f"- {raw[2:]}" if raw.startswith("• ") else raw, as_evidence=True)
        if not any(map(str.isalnum, text := single_spaced(line.text))):
            return
        if (level := _level(raw, line)) and len(text) < _LONGEST_TITLE:
            self._headings = {n: at for n, at in self._headings.items() if n < level}
            self._headings[level] = self._add(start, end, _closed(text, ":"), self._heading, True)
            self._lead = None
            return
        opens_line = "\n" in self._text[self.passages[-1].end : start] if self.passages else True
        if opens_line and not (line.is_item or raw.startswith("<li")):
            self._lead = None
        is_lead = text.endswith(":") and len(text) < _LONGEST_TITLE
        place = self._add(start, end, _closed(text), self._heading if is_lead else self._parent)
        self._lead = place if is_lead else self._lead

    def _add_table(self, rows: Sequence[TableRow]) -> bool:
        """Add each row with its columns' headers, if the rows make a table."""
        if not _is_table(rows):
            return False
        headers = list(map(_cell_text, rows[0].cells))
        self._add(*rows[0][:2], _closed(", ".join(filter(None, headers))), self._parent)
        for start, end, cells in rows[1:]:
            pairs = zip_longest(headers, map(_cell_text, cells))
            named = (f"{header}: {cell}" if header else cell for header, cell in pairs if cell)
            self._add(start, end, _closed("; ".join(named)), self._parent)
        return True

    def _json_end(self, start: int) -> int | None:
        try:
            value, end = _DECODER.raw_decode(self._text, start)
        except (ValueError, RecursionError):
            return None
        return end if _is_shallow(value, _DEEPEST) else None

    def _add_value(self, at: int, key: str, key_at: int, under: int | None) -> int:
        """Add the JSON value at `at`, and return its end."""
        value, end = _DECODER.raw_decode(self._text, at)
        label = f"{key}: " if key else ""
        if isinstance(value, list) and all(isinstance(v, str) and len(v) < 60 for v in value):
            value = ", ".join(value)
        if not (value and isinstance(value, dict | list)):
            shown = value if value and isinstance(value, str) else self._text[at:end]
            for number, span in enumerate(sentence_spans(shown) or [(0, 0)]):
                part = _closed(single_spaced(("" if number else label) + shown[slice(*span)]))
                place = self._add(key_at, end, part, under)
                under = under if number else place
            return end
        if key:
            under = self._add(key_at, at + 1, label, under)
        at, first = at + 1, len(self.passages)
        while self._text[at := _skip(self._text, at)] not in "]}":
            key_at, name, place = at, "", len(self.passages)
            if isinstance(value, dict):
                name, at = _DECODER.raw_decode(self._text, at)
            at = self._add_value(_skip(self._text, at), name, key_at, under)
            # An object's first field mostly says which one it is, and so does its name.
            names_it = name and (place == first or (place < first + 4 and _NAMING.search(name)))
            if names_it and len(self.passages) == place + 1:
                under = place
        return end


def _is_shallow(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    inner = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_shallow(each, levels - 1) for each in inner)


def _closed(text: str, stop: str = ".") -> str:
    """End a passage with a stop, since the tokenizer reads the end of a line as a space."""
    return text if text.rstrip("\"'”)").endswith((*".!?:;,",)) else text + stop


def _level(raw: str, line: Line) -> int | None:
    """Return the level of a heading of Markdown or HTML, or of a bold line that acts as one."""
    if found := _HEADING.match(raw):
        return len(found["marks"]) if found["marks"] else int(found["level"])
    return _BOLD_LEVEL if line.is_bold and not line.is_item and not raw.endswith(":") else None


def _rows(match: re.Match[str]) -> list[TableRow]:
    """Split an HTML table, or lines of values between tabs or bars, into rows."""
    text, span = match.string, match.span()
    if match["html"]:
        return [TableRow(*r.span(), _CELL.findall(r[1])) for r in _ROW.finditer(text, *span)]
    rows = []
    for line in _LINE.finditer(text, *span):
        if line[0].strip("|-: \t"):
            values = line[0].strip(" ").removeprefix("|").removesuffix("|")
            rows.append(TableRow(*line.span(), re.split(r"[|\t]", values)))
    return rows


def _is_table(rows: Sequence[TableRow]) -> bool:
    width = len(rows[0].cells) if len(rows) > 1 else 0
    return width > 1 and all(0 < len(row.cells) <= width for row in rows)


def _cell_text(cell: str) -> str:
    """Return a cell without its markup. A lone hyphen stands for no value."""
    text = single_spaced(plain_text(cell, as_evidence=True))
    return "" if text == "-" else text


def _skip(text: str, at: int) -> int:
    return match.end() if (match := _BETWEEN.match(text, at)) else at
