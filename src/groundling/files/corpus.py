"""Read a user's own text as articles for `fit`, or to search."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from groundling.errors import InputError
from groundling.files.documents import PAGES, read_document
from groundling.files.records import read_records
from groundling.files.sources import rereadable, suffix_of

logger = logging.getLogger(__name__)

_PROSE = (".txt", ".md", ".markdown", ".pdf", ".docx", *PAGES)
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
# In a folder, these are left out if unreadable, since they may be scans or figures.
_SKIPPABLE = (".pdf", ".docx", ".xlsx", ".parquet")
_NAMED = 5  # files, in a warning
_TEXT_COLUMNS = ("text", "content", "body", "sentences")
_COLUMNS = (*_TEXT_COLUMNS, "title")
_HEADING = re.compile(r"^#{1,6} +(.+?)[ #]*$", re.MULTILINE)
_LINK = r"!?\[([^\]\n]{0,500})\]\([^)\n]*\)"  # bounded, or unclosed brackets take quadratic time
_MARKUP = re.compile(rf"\A---\n.*?\n---\n|^```.*?^```|\*\*|{_LINK}", re.M | re.S)


@dataclass(frozen=True)
class Article:
    title: str  # empty where the text has none
    text: str


def load_corpus(path: Path) -> list[Article]:
    """Read the articles in a file, or in every file of a known kind under a folder."""
    articles = []
    files, others = _known_and_other_files(path)
    if others:
        names = ", ".join(str(each.relative_to(path)) for each in others[:_NAMED])
        more = f" and {len(others) - _NAMED} more" if len(others) > _NAMED else ""
        logger.warning("Of unknown kinds, and left out of %s: %s%s.", path, names, more)
    for file in files:
        try:
            found = _articles(file)
        except InputError as error:
            if file == path or suffix_of(file) not in _SKIPPABLE:
                raise
            logger.warning("%s It is left out.", error)
        else:
            articles += [article for article in found if article.text.strip()]
    if not articles:
        raise InputError(
            f"{path} holds no text. Give .txt, .md, .html, .pdf, .docx, .jsonl or .csv files."
        )
    return articles


def corpus_files(path: Path | None) -> list[Path]:
    return _known_and_other_files(path)[0] if path else []


def _known_and_other_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Split a folder's files into known kinds and others. A single file always counts as known."""
    if not path.is_dir():
        return [path], []
    known, others = list[Path](), list[Path]()
    for file in _files_under(path):
        (known if suffix_of(file) in _PROSE + _TABLES else others).append(file)
    return known, others


def _files_under(folder: Path) -> list[Path]:
    """List a folder's files, without hidden ones, Office's lock files and run folders."""
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file()
        and not any(
            part.startswith((".", "~$")) or part.endswith(".run")
            for part in file.relative_to(folder).parts
        )
    ]


def _articles(file: Path) -> list[Article]:
    """Read a file's articles. If its name doesn't give its kind, try it as a table first."""
    if suffix_of(file) in _TABLES:
        return list(_rows(file))
    with rereadable(file) as readable:
        if suffix_of(file) not in _PROSE and _is_table(readable):
            return list(_rows(readable))
        return list(_sections(file, read_document(readable)))


def _is_table(file: Path) -> bool:
    """Return whether a file opens with a known header. Prose may have `Content` further down."""
    try:
        first = next(read_records(file, _COLUMNS), None)
    except InputError:
        return False
    return bool(first and first.line <= 2 and first.fields.keys() & _TEXT_COLUMNS)


def _sections(file: Path, text: str) -> Iterator[Article]:
    """Yield an article for each heading of a Markdown file, or one for any other file."""
    title = re.sub(r"[_-]+", " ", file.stem)
    if suffix_of(file) not in (".md", ".markdown"):
        yield Article(title, text)
        return
    parts = [title, *_HEADING.split(_MARKUP.sub(r"\1", text))]
    yield from map(Article, parts[::2], parts[1::2])


def _rows(file: Path) -> Iterator[Article]:
    for record in read_records(file, _COLUMNS):
        cells = [record.fields[name] for name in _TEXT_COLUMNS if name in record.fields]
        text = next(("" if cell is None else cell for cell in cells), None)
        if isinstance(text, list):
            text = " ".join(map(str, text))
        if not isinstance(text, str):
            problem = record.error or "This row needs a `text` column."
            raise InputError(f"{file}, line {record.line}: {problem}")
        yield Article(str(record.fields.get("title") or "").strip(), text)
