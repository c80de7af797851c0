"""Cut a document into excerpts that make sense alone: sentences, cells and JSON values."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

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
_LABEL = re.compile(r"^(?:passage|document|source) ?\d+: ?|^\[\d+\] ?", re.IGNORECASE)
_HTML_HEADING = re.compile(r"(?:<\w+>)*<h\d")
_HTML_BREAK = re.compile(r"(?<=</p|/li|/h\d)>|(?<=<br)>")
_REFERS_BACK = re.compile(r"(?:It|Its|They|Their|He|His|She|Her|This|These|That|Those|Both)\b")
_NAMING = re.compile("name|title", re.IGNORECASE)
_BETWEEN = re.compile(r"[\s,:]*")
_DEEPEST = 40


@dataclass(frozen=True)
class Excerpt:
    document: int
    start: int
    end: int
    text: str  # as the verifier reads it
    title: str = ""  # its heading, or whose row or object it is in
    is_value: bool = False  # of a table or of JSON
    refers_back: bool = False  # it needs the excerpt before it


def excerpts_of(document: int, text: str) -> list[Excerpt]:
    """Return a document's excerpts, in order. `document` is its number."""
    found: list[Excerpt] = []
    prose: list[Section] = []  # since the last table or JSON value
    for section in sections(text):
        done = section.start
        for start, end, values in _structures(document, text, section):
            prose.append(replace(section, start=done, end=start))
            found += [*_prose(document, text, prose), *values]
            prose, done = [], end
        prose.append(replace(section, start=done))
    return [*found, *_prose(document, text, prose)]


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


def _structures(
    document: int, text: str, section: Section
) -> Iterator[tuple[int, int, list[Excerpt]]]:
    """Yield the start, the end and the excerpts of each table and JSON value in a section."""
    if values := list(_table(document, [row for row in section.rows if any(row.cells)])):
        yield section.start, section.end, values
        return
    at = section.start
    while match := _STRUCTURE.search(text, at, section.end):
        start, end = match.span()
        if match["json"]:
            start, end, values = _json(document, text, match.start("json"))
        else:
            values = list(_table(document, _rows(match)))
        if values:
            yield start, end, values
        at = max(end, match.end())


def _with_keys(keys: Sequence[str], value: str, link: str = ": ") -> str:
    """Join a value to its keys.

    An entailment model takes `delayed: no` to mean delayed, so that becomes `not delayed`.
    """
    if keys and value.lower().rstrip(".") in ("no", "false"):
        return ": ".join(filter(None, [" ".join(keys[:-1]), f"not {keys[-1].lower()}."]))
    return link.join(filter(None, [" ".join(keys), value]))


def _read(raw: str, is_code: bool) -> Line:
    """Parse a sentence, without the label of its passage. Code loses only its fences."""
    if is_code:
        return Line(single_spaced(raw.strip().strip("`~")))
    text = _LABEL.sub("", single_spaced(raw))
    line = read_line(f"- {text[2:]}" if text.startswith("• ") else text, as_evidence=True)
    return line._replace(text=single_spaced(line.text))


def _prose_spans(text: str, section: Section) -> Iterator[tuple[int, int]]:
    """Yield the spans of a section's sentences. A block of code counts as one."""
    if section.is_code:
        yield trimmed(text, section.start, section.end)
        return
    stretch = _HTML_BREAK.sub("\n", text[section.start : section.end])  # the same length
    for start, end in sentence_spans(stretch):
        start, end = section.start + start, section.start + end
        yield start, end + 1 if text.startswith(">", end, section.end) else end


def _prose(document: int, text: str, prose: Sequence[Section]) -> Iterator[Excerpt]:
    """Yield each sentence under its heading, and each item of a list under its lead-in too."""
    heading = lead = ""
    for section in prose:
        for start, end in _prose_spans(text, section):
            raw = text[start:end]
            parts = {span: _read(raw[slice(*span)], section.is_code) for span in in_parts(raw)}
            first, plain = next(iter(parts.values())), " ".join(p.text for p in parts.values())
            if not any(map(str.isalnum, plain)):
                continue
            lead = lead if first.is_item or raw.startswith("<li") else ""
            is_heading = _is_heading(raw, first) and len(plain) < 100
            title = "" if is_heading else ", ".join(filter(None, [heading, lead]))
            for span, line in parts.items():
                if line.text:
                    place = trimmed(text, start + span[0], start + span[1])
                    key, _, value = line.text.rpartition(": ")
                    part = _with_keys([key], value) if key else line.text
                    refers_back = bool(_REFERS_BACK.match(part))
                    yield Excerpt(document, *place, part, title, refers_back=refers_back)
            if is_heading:
                heading = plain.rstrip(":")
            elif plain.endswith(":") and len(plain) < 160:
                lead = plain[:-1]


def _is_heading(raw: str, line: Line) -> bool:
    """Tell whether a sentence is a heading of Markdown or HTML, or a bold line that acts as one."""
    is_bold_line = line.is_bold and not line.is_item and not raw.endswith(":")
    return line.is_heading or is_bold_line or bool(_HTML_HEADING.match(raw))


def _rows(match: re.Match[str]) -> list[TableRow]:
    """Split an HTML table, or lines of values between tabs or bars, into rows."""
    text, span = match.string, match.span()
    if match["html"]:
        return [TableRow(*r.span(), _CELL.findall(r[1])) for r in _ROW.finditer(text, *span)]
    rows = []
    for line in re.compile(r"[^\r\n]+").finditer(text, *span):
        if line[0].strip("|-: \t"):
            values = line[0].strip(" ").removeprefix("|").removesuffix("|")
            rows.append(TableRow(*line.span(), re.split(r"[|\t]", values)))
    return rows


def _cell_text(cell: str) -> str:
    """Return a cell without its markup. A lone hyphen stands for no value."""
    text = single_spaced(plain_text(cell, as_evidence=True))
    return "" if text == "-" else text


def _table(document: int, rows: Sequence[TableRow]) -> Iterator[Excerpt]:
    """Yield each cell with its column's header, under its row's first cell.

    Rows that don't make a regular table yield nothing, and are read as prose.
    """
    if len(rows) < 2 or any(len(cell) > LONGEST for row in rows for cell in row.cells):
        return
    headers = [_cell_text(cell) for cell in rows[0].cells]
    if len(headers) < 2 or any(len(row.cells) > len(headers) or not row.cells for row in rows):
        return
    for start, end, cells in rows:
        if start == rows[0].start:  # the first row may be data too
            yield Excerpt(document, start, end, ", ".join(filter(None, headers)) + ".", "", True)
            continue
        name, *values = map(_cell_text, cells)
        texts = [
            _with_keys([key], f"{value}.", " is ")
            for key, value in zip(headers[1:], values, strict=False)
            if value
        ]
        title = name if _NAMING.search(headers[0]) else f"{headers[0]} {name}".strip()
        for each in texts or [f"{name}."]:
            yield Excerpt(document, start, end, each.strip(), title, True)


def _json(document: int, text: str, start: int) -> tuple[int, int, list[Excerpt]]:
    """Return the start, the end and the excerpts of the JSON at `start`; none if invalid."""
    try:
        end = _DECODER.raw_decode(text, start)[1]
        return start, end, list(_values(document, text, start, [], "", start, 0))
    except (ValueError, RecursionError):
        return start, start, []


_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def _values(
    document: int, text: str, at: int, path: list[str], title: str, key_at: int, depth: int
) -> Iterator[Excerpt]:
    """Yield the excerpts of the JSON value at `at`.

    `path` has the keys that lead to it from the object that `title` names.
    """
    value, end = _DECODER.raw_decode(text, at)
    if isinstance(value, list) and all(isinstance(v, str) and len(v) < 60 for v in value):
        value = ", ".join(value) or "none"
    if not isinstance(value, dict | list):
        shown = {True: "yes", False: "no", None: "unknown", "": "unknown"}.get(value, value)
        for n, part in enumerate(_sentences(shown)):
            yield Excerpt(document, key_at, end, part if n else _with_keys(path, part), title, True)
        return
    if depth > _DEEPEST:
        raise ValueError("it is read as text")
    if isinstance(value, dict) and (not depth or key_at == at) and (label := _label(value, path)):
        title, path = label, []
    at += 1
    while text[at := _skip(text, at)] not in "]}":
        key_at, inner = at, path
        if isinstance(value, dict):
            key, at = _DECODER.raw_decode(text, at)
            at, inner = _skip(text, at), [*path, _words(key)]
        yield from _values(document, text, at, inner, title, key_at, depth + 1)
        at = _DECODER.raw_decode(text, at)[1]


def _label(record: dict[str, Any], path: list[str]) -> str:
    """Return a title for a JSON object: its name, or else its first short text with its key."""
    short = {k: v for k, v in record.items() if isinstance(v, str) and 0 < len(v) <= 48}
    key = next((k for k in short if _NAMING.search(k)), next(iter(short), None))
    if key is None:
        return ""
    words = [short[key]] if _NAMING.search(key) else [*path[-1:], _words(key), short[key]]
    return " ".join(words).encode(errors="replace").decode()


def _sentences(value: str) -> Iterator[str]:
    for start, end in sentence_spans(value):
        for span in in_parts(sentence := value[start:end]):
            part = single_spaced(sentence[slice(*span)]).encode(errors="replace").decode()
            yield part if part[-1:] in ".!?" else f"{part}."


def _words(key: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|[_-]", " ", key[:80])
    return spaced.lower().encode(errors="replace").decode()


def _skip(text: str, at: int) -> int:
    return match.end() if (match := _BETWEEN.match(text, at)) else at
