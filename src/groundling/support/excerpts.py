"""Cut a document into excerpts that make sense alone: sentences, cells and JSON values."""

import html
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from groundling.support.quantities import single_spaced
from groundling.text.sentences import sentence_spans, trimmed

LONGEST = 360  # characters

_STRUCTURE = re.compile(
    r"(?P<html><table\b.*?</table>)|(?P<table>(?:^[^\n|\t]*[|\t][^\n]*(?:\n|\Z)){2,})"
    r"|(?:^|(?<=: ))[ \t]*(?P<json>[\[{])(?=\s*[\"{\[])",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)
_ROW, _CELL = (re.compile(rf"<{t}\b[^>]*>(.*?)</{t}>", re.I | re.S) for t in ("tr", "t[dh]"))
_MARKUP = re.compile(r"</?[A-Za-z][^<>]{0,300}>|\*\*|`|^\s*(?:[-*+•>]|#{1,6}|\d{1,2}[.)])\s+")
_LABEL = re.compile(r"^(?:passage|document|source) ?\d+: ?|^\[\d+\] ?", re.IGNORECASE)
_ITEM = re.compile(r"[-*+•]\s|\d{1,2}[.)]\s|<li")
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
    found: list[Excerpt] = []
    done = at = 0
    while match := _STRUCTURE.search(text, at):
        start, end = match.span()
        if match["json"]:
            start, end, values = _json(document, text, match.start("json"))
        else:
            values = list(_table(document, _rows(match)))
        if values:
            found += [*_prose(document, text, done, start), *values]
            done = end
        at = max(end, match.end())
    return [*found, *_prose(document, text, done, len(text))]


def in_parts(text: str, longest: int = LONGEST) -> Iterator[tuple[int, int]]:
    """Spans that cover it, cut after a clause if possible, or else after a word."""
    start = 0
    while len(text) - start > longest:
        window = start + longest // 3, start + longest
        cuts = (text.rfind(mark, *window) for mark in ("; ", ", ", " "))
        end = next((cut + 1 for cut in cuts if cut > 0), window[1])
        yield start, end
        start = end
    yield start, len(text)


def _told(keys: Sequence[str], value: str, link: str = ": ") -> str:
    """An entailment model takes `delayed: no` to mean delayed, so that becomes `not delayed`."""
    if keys and value.lower().rstrip(".") in ("no", "false"):
        return ": ".join(filter(None, [" ".join(keys[:-1]), f"not {keys[-1].lower()}."]))
    return link.join(filter(None, [" ".join(keys), value]))


def _plain(text: str) -> str:
    return single_spaced(html.unescape(_MARKUP.sub(" ", _LABEL.sub("", text))))


def _prose(document: int, text: str, first: int, last: int) -> Iterator[Excerpt]:
    heading = lead = ""
    stretch = re.sub(r"(?<=</p|/li|/h\d)>|(?<=<br)>", "\n", text[first:last])  # the same length
    for start, end in sentence_spans(stretch):
        raw = text[first + start : first + end + (text[first + end : first + end + 1] == ">")]
        if not any(map(str.isalnum, plain := _plain(raw))):
            continue
        lead = lead if _ITEM.match(raw) else ""
        is_heading = (
            bool(re.match(r"#{1,6} |\*\*[^*]+\*\*\Z|(?:<\w+>)*<h\d", raw)) and len(plain) < 100
        )
        title = "" if is_heading else ", ".join(filter(None, [heading, lead]))
        for span in in_parts(raw):
            if part := _plain(raw[slice(*span)]):
                place = trimmed(text, first + start + span[0], first + start + span[1])
                key, _, value = part.rpartition(": ")
                part = _told([key], value) if key else part
                yield Excerpt(document, *place, part, title, False, bool(_REFERS_BACK.match(part)))
        if is_heading:
            heading = plain.rstrip(":")
        elif plain.endswith(":") and len(plain) < 160:
            lead = plain[:-1]


def _rows(match: re.Match[str]) -> list[tuple[int, int, list[str]]]:
    text, span = match.string, match.span()
    if match["html"]:
        return [(*r.span(), _CELL.findall(r[1])) for r in _ROW.finditer(text, *span)]
    lines = re.compile(r"[^\r\n]+").finditer(text, *span)
    return [
        (*line.span(), re.split(r"[|\t]", line[0].strip(" ").removeprefix("|").removesuffix("|")))
        for line in lines
        if line[0].strip("|-: \t")
    ]


def _table(document: int, rows: Sequence[tuple[int, int, list[str]]]) -> Iterator[Excerpt]:
    """A cell is told with its column's header, under its row's first cell."""
    if len(rows) < 2 or any(len(cell) > LONGEST for *_, cells in rows for cell in cells):
        return
    headers = [_plain(cell) for cell in rows[0][2]]
    if len(headers) < 2 or any(len(cells) > len(headers) or not cells for *_, cells in rows):
        return
    for start, end, cells in rows:
        name, *values = map(_plain, cells)
        if start == rows[0][0]:  # the first row may be data too
            yield Excerpt(document, start, end, ", ".join(filter(None, headers)) + ".", "", True)
            continue
        told = [
            _told([key], f"{value}.", " is ")
            for key, value in zip(headers[1:], values, strict=False)
            if value
        ]
        title = name if _NAMING.search(headers[0]) else f"{headers[0]} {name}".strip()
        for each in told or [f"{name}."]:
            yield Excerpt(document, start, end, each.strip(), title, True)


def _json(document: int, text: str, start: int) -> tuple[int, int, list[Excerpt]]:
    try:
        end = _DECODER.raw_decode(text, start)[1]
        return start, end, list(_values(document, text, start, [], "", start, 0))
    except (ValueError, RecursionError):
        return start, start, []


_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def _values(
    document: int, text: str, at: int, path: list[str], title: str, key_at: int, depth: int
) -> Iterator[Excerpt]:
    """`path` leads here from the object that `title` names."""
    value, end = _DECODER.raw_decode(text, at)
    if isinstance(value, list) and all(isinstance(v, str) and len(v) < 60 for v in value):
        value = ", ".join(value) or "none"
    if not isinstance(value, dict | list):
        told = {True: "yes", False: "no", None: "unknown", "": "unknown"}.get(value, value)
        for n, part in enumerate(_sentences(told)):
            yield Excerpt(document, key_at, end, part if n else _told(path, part), title, True)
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
    """What tells this object from its like: its name, or else its first short text."""
    short = {k: v for k, v in record.items() if isinstance(v, str) and 0 < len(v) <= 48}
    key = next((k for k in short if _NAMING.search(k)), next(iter(short), None))
    if key is None:
        return ""
    return (
        " ".join([*([] if _NAMING.search(key) else [*path[-1:], _words(key)]), short[key]])
        .encode(errors="replace")
        .decode()
    )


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
