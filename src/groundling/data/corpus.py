"""Read a user's own text as articles for `fit`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from groundling.data.files import read_text
from groundling.data.records import read_records
from groundling.errors import InputError

_PROSE = (".txt", ".md", ".markdown")
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_TEXT_COLUMNS = ("text", "content", "body", "sentences")
_HEADING = re.compile(r"^#{1,6} +(.+?)[ #]*$", re.MULTILINE)
_MARKUP = re.compile(r"\A---\n.*?\n---\n|^```.*?^```|\*\*|!?\[([^\]\n]*)\]\([^)\n]*\)", re.M | re.S)


@dataclass(frozen=True)
class Article:
    title: str  # empty where the text has none
    text: str


def load_corpus(path: Path) -> list[Article]:
    """The articles in a file, or in every file of a known kind under a folder."""
    files = [path]
    if path.is_dir():
        files = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in _PROSE + _TABLES
            and file.is_file()
            and not any(
                part.startswith(".") or part.endswith(".run")
                for part in file.relative_to(path).parts
            )
        ]
    articles = [
        article
        for file in files
        for article in (_rows(file) if file.suffix.lower() in _TABLES else _sections(file))
        if article.text.strip()
    ]
    if not articles:
        raise InputError(f"{path} holds no text. Give .txt, .md, .jsonl or .csv files.")
    return articles


def _sections(file: Path) -> Iterator[Article]:
    """A Markdown file gives an article per heading; any other file is one, named after it."""
    title, text = re.sub(r"[_-]+", " ", file.stem), read_text(file)
    if file.suffix.lower() not in (".md", ".markdown"):
        yield Article(title, text)
        return
    parts = [title, *_HEADING.split(_MARKUP.sub(r"\1", text))]
    yield from map(Article, parts[::2], parts[1::2])


def _rows(file: Path) -> Iterator[Article]:
    for record in read_records(file, (*_TEXT_COLUMNS, "title")):
        text = next((record.fields[name] for name in _TEXT_COLUMNS if name in record.fields), None)
        if isinstance(text, list):
            text = " ".join(map(str, text))
        if not isinstance(text, str):
            problem = record.error or "This row needs a `text` column."
            raise InputError(f"{file}, line {record.line}: {problem}")
        yield Article(str(record.fields.get("title") or "").strip(), text)
