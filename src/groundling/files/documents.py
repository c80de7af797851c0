"""The text of a document: plain, Markdown, HTML, PDF or Word."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from groundling.errors import InputError, first_line
from groundling.files.sources import PDF, ZIP, Source, open_source, read_within, suffix_of

logger = logging.getLogger(__name__)

PAGES = (".html", ".htm", ".xhtml")
_OPENS_A_PAGE = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)\b", re.IGNORECASE)


def read_document(path: Path) -> str:
    with open_source(path) as source:
        if not (text := text_in(source)).strip():
            logger.warning("%s holds no text.", path)
    return text


def text_in(source: Source) -> str:
    """Extract a document's text. Plain text is unchanged, so that offsets point into the file."""
    if source.kind in (PDF, ZIP):
        return unicodedata.normalize(
            "NFC", (_from_pdf if source.kind == PDF else _from_word)(source)
        )
    text = read_within(source.text(), source.largest, source.path)
    if suffix_of(source.path) in PAGES or _OPENS_A_PAGE.match(text):
        return unicodedata.normalize("NFC", _from_page(text, source.path))
    return text


def _from_page(markup: str, path: Path) -> str:
    """Return the text that a browser would show. Nothing is fetched."""
    from inscriptis import get_text
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.model.config import ParserConfig

    try:
        text = get_text(markup, ParserConfig(css=CSS_PROFILES["strict"]))  # a span splits no word
        lines = [" ".join(line.split()) for line in text.splitlines()]
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Can't read {path} as HTML ({first_line(error)}). Save it as text."
        ) from None
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _from_pdf(source: Source) -> str:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it remarks on flaws that it mends
    content = source.whole()
    try:
        pages = [page.extract_text() for page in PdfReader(content).pages]
    except FileNotDecryptedError:
        raise InputError(f"{source.path} needs a password. Save it without one.") from None
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(
            f"Can't read the PDF {source.path} ({first_line(error)}). Save it as text."
        ) from None
    if not (text := "\n\n".join(filter(None, map(str.strip, pages)))):
        raise InputError(f"{source.path} has no text, as happens with scans. Run OCR on it first.")
    return re.sub(r"(?<=[\w,;]) *\n(?=\w)", " ", text)  # lines that were only wrapped


def _from_word(source: Source) -> str:
    import docx

    try:
        return "\n\n".join(filter(str.strip, _blocks(docx.Document(source.archive()))))
    except InputError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(
            f"Can't read {source.path} as a Word file ({first_line(error)}). Save it as text."
        ) from None


def _blocks(holder: Any) -> Iterator[str]:
    """Yield a Word file's blocks as Markdown, so that a cell keeps its row and column."""
    for block in holder.iter_inner_content():
        if hasattr(block, "rows"):
            rows = [[" ".join(" ".join(_blocks(c)).split()) for c in r.cells] for r in block.rows]
            rows[1:1] = [["---"] * len(row) for row in rows[:1]]
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
        else:
            # Its `text` would leave out what was inserted as a tracked change.
            text = "".join(run.text for run in block._p.xpath("w:r | w:hyperlink/w:r | w:ins/w:r"))
            yield f"# {text}" if text and block.style.name.startswith("Heading") else text
