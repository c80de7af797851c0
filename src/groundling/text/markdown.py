"""Read Markdown with markdown-it: a document's tables and code, and a line's markers and text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, paragraph
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

_LINE_END = re.compile(r"\r\n?|\n")
_FIGURE = re.compile(r">=?[$€£]?\d|\d{3,}[.)]|\d+[.)]\Z")


class Line(NamedTuple):
    text: str  # without its markup
    is_heading: bool = False
    is_item: bool = False  # of a list
    is_bold: bool = False  # all of it, but for a colon at its end


class TableRow(NamedTuple):
    start: int
    end: int
    cells: list[str]  # with their markup


@dataclass(frozen=True)
class Section:
    """A table, a fenced block of code, or all the prose between two of those."""

    start: int
    end: int
    is_code: bool = False
    rows: Sequence[TableRow] = ()  # a table's, with the header first


def sections(document: str) -> Iterator[Section]:
    """Yield sections that cover the document, in order."""
    starts = [0, *(found.end() for found in _LINE_END.finditer(document)), len(document)]
    tokens, done = iter(_DOCUMENTS.parse(document)), 0
    for token in tokens:
        if token.type == "fence" and token.map:
            section = Section(starts[token.map[0]], starts[token.map[1]], is_code=True)
        elif token.type == "table_open" and (rows := _table_rows(document, starts, tokens)):
            section = Section(rows[0].start, rows[-1].end, rows=rows)
        else:
            continue
        yield from (Section(done, section.start), section)
        done = section.end
    yield Section(done, len(document))


def read_line(line: str, *, as_evidence: bool = False) -> Line:
    """Parse one line, or one sentence of it. `as_evidence` is that of `plain_text`."""
    tokens = _LINES.parse(line)
    content = next((token.children for token in tokens if token.children), None)
    if not content:  # it has only markers, or more of them than the parser follows
        return Line(plain_text(line, as_evidence=as_evidence))
    blocks = {token.type for token in tokens}
    return Line(
        _text(content, as_evidence),
        "heading_open" in blocks,
        "list_item_open" in blocks,
        _is_bold(content),
    )


def plain_text(text: str, *, as_evidence: bool = False) -> str:
    """Remove emphasis, links, backticks and HTML tags, and decode entities.

    With `as_evidence`, a link keeps its address and struck text its marks, since both are facts.
    """
    return _text(_LINES.parseInline(text)[0].children or [], as_evidence)


def row_cells(line: str) -> list[str]:
    """Return the cells of a table's row, as plain text, up to the last that isn't empty."""
    rule = "|-" * (line.count("|") + 1)  # the parser reads a row only under a header
    body = _DOCUMENTS.parse(f"{rule}\n{rule}\n{line}")
    cells = [plain_text(t.content) for t in body if t.type == "inline" and t.map == [2, 3]]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _table_rows(document: str, starts: Sequence[int], tokens: Iterator[Token]) -> list[TableRow]:
    """Consume a table's tokens, and return its rows up to the first that isn't whole."""
    rows = []
    for token in takewhile(lambda token: token.type != "table_close", tokens):
        if token.type == "tr_open" and token.map:
            start = starts[token.map[0]]
            line = document[start : starts[token.map[1]]].rstrip("\r\n")
            rows.append(TableRow(start, start + len(line), []))
        elif token.type == "inline":
            rows[-1].cells.append(token.content)
    return list(takewhile(lambda row: _is_whole(document[row.start : row.end], row.cells), rows))


def _is_whole(line: str, cells: Sequence[str]) -> bool:
    """The parser takes prose under a table for a row, and drops cells beyond the header's."""
    return "|" in line and line.replace("\\|", "").strip("|> \t").count("|") < len(cells)


def _text(tokens: Sequence[Token], as_evidence: bool) -> str:
    parts: list[str] = []
    address = ""
    for token in tokens:
        if token.type == "link_open":
            address = "" if token.markup == "autolink" else str(token.attrs["href"])
        elif token.type == "link_close" and as_evidence and address and parts[-1:] != [address]:
            parts.append(f" ({address})")
        elif token.type in ("s_open", "s_close") and as_evidence:
            parts.append(token.markup)
        elif token.type == "image":
            parts.append(_text(token.children or [], as_evidence))
        elif token.type == "html_inline":
            parts.append(token.content if token.content.startswith("<!--") else " ")
        elif token.type in ("softbreak", "hardbreak"):
            parts.append(" ")
        elif token.type == "code_inline":
            parts.append(token.content)
        else:
            parts.append(token.content.replace("`", ""))
    return "".join(parts)


def _is_bold(tokens: Sequence[Token]) -> bool:
    kinds = [t.type for t in tokens if t.type != "text" or t.content not in ("", ":")]
    is_one_run = kinds.count("strong_open") == 1
    return is_one_run and (kinds[0], kinds[-1]) == ("strong_open", "strong_close")


def _keep_figure(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Read `>5 mg`, `1990. Then` and a lone `40.` as text, not as a quote or a list."""
    is_figure = _FIGURE.match(state.src, state.bMarks[line] + state.tShift[line])
    return bool(is_figure) and paragraph(state, line, end, silent)


def _keep_times_sign(state: StateInline, silent: bool) -> bool:
    """Read the stars of `2*3*4` as text, not as emphasis."""
    around = state.src[max(0, state.pos - 1) : state.pos + 2]
    if state.src[state.pos] != "*" or sum(map(str.isalnum, around)) < 2:
        return False
    if not silent:
        state.pending += "*"
    state.pos += 1
    return True


def _drop_unpaired(state: StateInline) -> None:
    """Remove the marks of emphasis that opens or closes in another sentence."""
    for delimiter in state.delimiters:
        if delimiter.open != delimiter.close and chr(delimiter.marker) in "*_":
            state.tokens[delimiter.token].content = ""


# Indented text and `[1]: text` are prose here, and HTML is read tag by tag.
_UNREAD = ["code", "reference", "html_block"]
_DOCUMENTS = MarkdownIt().enable("table").disable([*_UNREAD, "inline"])
_LINES = MarkdownIt().enable("strikethrough").disable([*_UNREAD, "fence"])
_LINES.block.ruler.before("blockquote", "figure", _keep_figure)
_LINES.inline.ruler.before("emphasis", "times_sign", _keep_times_sign)
_LINES.inline.ruler2.before("fragments_join", "unpaired", _drop_unpaired)
# A parser builds its tables of rules on first use, which two threads must not do at once.
_DOCUMENTS.parse("*a*")
_LINES.parse("*a*")


def as_table(rows: Sequence[Sequence[str]]) -> str:
    """Write rows as a Markdown table, with the first as its header."""
    width = max(map(len, rows), default=0)
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    cells[1:1] = [["---"] * width for _ in rows[:1]]
    return "\n".join(f"| {' | '.join([*row, *[''] * (width - len(row))])} |" for row in cells)
