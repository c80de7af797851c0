"""A Word file as Markdown, so that a cell keeps its row and column.

It takes every run of text, whatever holds it. python-docx's own `text` would leave out content
controls, fields, tracked insertions, text boxes and equations.
"""

from collections.abc import Iterator
from typing import IO, Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import nsmap, qn
from lxml.etree import XPath

from groundling.text.markdown import as_table
from groundling.text.scripts import scripted

_SPACES = nsmap | {"mc": "http://schemas.openxmlformats.org/markup-compatibility/2006"}
# What was deleted or moved away, a copy for older programs, and the hint in an empty control.
_UNSHOWN = "w:del", "w:moveFrom", "mc:Fallback", "w:sdt[w:sdtPr/w:showingPlcHdr]"
_IS_SHOWN = f"not({' or '.join(f'ancestor::{each}' for each in _UNSHOWN)})"
_PIECES = XPath(f"(.//w:r | .//m:t | .//m:den | .//w:p)[{_IS_SHOWN}]", namespaces=_SPACES)
_SCRIPT = XPath("string(w:rPr/w:vertAlign/@w:val)", namespaces=_SPACES)
_EXPONENT = XPath("local-name((ancestor::m:sup | ancestor::m:sub)[last()])", namespaces=_SPACES)
_NOTES = "footnote", "endnote"


def word_text(content: IO[bytes]) -> str:
    return "\n\n".join(filter(str.strip, _WordFile(docx.Document(content)).blocks()))


class _WordFile:
    def __init__(self, document: Any) -> None:
        self._body, self._notes = document.element.body, dict[tuple[str, str], Any]()
        self._headings = {s.style_id for s in document.styles if str(s.name).startswith("Heading")}
        for relation in document.part.rels.values():
            if (kind := relation.reltype.rpartition("/")[2][:-1]) in _NOTES:
                notes = parse_xml(relation.target_part.blob)
                self._notes |= {(qn(f"w:{kind}Reference"), n.get(qn("w:id"))): n for n in notes}

    def blocks(self, holder: Any = None) -> Iterator[str]:
        for block in _within(self._body if holder is None else holder, "w:p", "w:tbl"):
            if block.tag == qn("w:tbl"):
                yield as_table([*self._rows(block)])
            else:
                text = "".join(map(self._piece, _PIECES(block))).strip()
                yield f"# {text}" if text and block.style in self._headings else text

    def _rows(self, table: Any) -> Iterator[list[str]]:
        """A merged cell is repeated in each place that it covers."""
        above = list[str]()
        for row in _within(table, "w:tr"):
            cells = [""] * row.grid_before
            for cell in _within(row, "w:tc"):
                is_continued = cell.vMerge == "continue" and len(cells) < len(above)
                text = above[len(cells)] if is_continued else " ".join(self.blocks(cell))
                cells += [text] * min(cell.grid_span, 63)  # Word's most columns
            yield (above := cells)

    def _piece(self, piece: Any) -> str:
        if piece.tag != qn("w:r"):
            text = {qn("m:den"): "/", qn("w:p"): " "}.get(piece.tag) or piece.text or ""
            return scripted(text, kind == "sup") if (kind := _EXPONENT(piece)) else text
        for part in piece:
            if (note := self._notes.pop((part.tag, part.get(qn("w:id"))), None)) is not None:
                return f" ({' '.join(self.blocks(note))})"
        is_scripted = (kind := _SCRIPT(piece)) in ("superscript", "subscript")
        return scripted(piece.text, kind == "superscript") if is_scripted else piece.text


def _within(holder: Any, *tags: str) -> Iterator[Any]:
    """Yield the outermost elements with these tags, also from inside content controls."""
    for child in holder:
        if child.tag in map(qn, tags):
            yield child
        else:
            yield from _within(child, *tags)
