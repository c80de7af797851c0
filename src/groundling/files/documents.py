"""The text of a document: plain, Markdown, HTML, PDF or Word."""

import logging
import re
import unicodedata
from pathlib import Path

from groundling.errors import InputError, first_line
from groundling.files.sources import PDF, ZIP, Source, open_source, read_within, suffix_of
from groundling.text.scripts import scripted

logger = logging.getLogger(__name__)

PAGES = (".html", ".htm", ".xhtml")
_OPENS_A_PAGE = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)\b", re.IGNORECASE)
_SCRIPT = re.compile(r"<su([pb])>([-+−\d]{1,9})</su\1>", re.IGNORECASE)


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
    if text.startswith("{\\rtf"):
        raise InputError(f"{source.path} is RTF, which can't be read. Save it as .docx or as text.")
    if suffix_of(source.path) in PAGES or _OPENS_A_PAGE.match(text):
        return unicodedata.normalize("NFC", _from_page(text, source.path))
    return text


def _from_page(markup: str, path: Path) -> str:
    """Return the text that a browser would show. Nothing is fetched."""
    from inscriptis import get_text
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.model.config import ParserConfig

    markup = _SCRIPT.sub(lambda found: scripted(found[2], found[1].lower() == "p"), markup)
    try:
        # With the strict profile, a span splits no word.
        text = get_text(markup, ParserConfig(CSS_PROFILES["strict"], table_cell_separator=" | "))
        lines = [" ".join(line.split()) for line in text.splitlines()]
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Can't read {path} as HTML ({first_line(error)}). Save it as text."
        ) from None
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _from_pdf(source: Source) -> str:
    from pdfminer.pdfdocument import PDFPasswordIncorrect

    from groundling.files.pdf import pdf_text

    content = source.whole()
    try:
        text = pdf_text(content)
    except Exception as error:  # a damaged file can raise nearly anything
        if any(isinstance(each, PDFPasswordIncorrect) for each in error.args):
            raise InputError(f"{source.path} needs a password. Save it without one.") from None
        raise InputError(
            f"Can't read the PDF {source.path} ({first_line(error)}). Save it as text."
        ) from None
    if not text.strip():
        raise InputError(f"{source.path} has no text, as happens with scans. Run OCR on it first.")
    return text


def _from_word(source: Source) -> str:
    from groundling.files.word import word_text

    try:
        return word_text(source.archive())
    except InputError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        raise InputError(
            f"Can't read {source.path} as a Word file ({first_line(error)}). Save it as text."
        ) from None
