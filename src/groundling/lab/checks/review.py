"""The page of `check --html`. Rows are written as they come, and its script shows them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from groundling.answer import CONTEXT, Answer, DocumentSource
from groundling.conversation import as_sent
from groundling.errors import InputError
from groundling.files.cases import question_of, read_case
from groundling.files.cells import parsed
from groundling.files.records import Record
from groundling.files.runs import digest
from groundling.files.saving import atomic_write
from groundling.json_values import Row
from groundling.lab.labels.scored import ScoredLog, draw_sample, row_ids
from groundling.lab.labels.sheet import ANSWERS, NO_BAND, RowId, fingerprint
from groundling.protocols.shown import as_text
from groundling.views.pages import SHARED, body, head, read_parts

_MOST_KEYS, _LONGEST_VALUE = 20, 200


class ReviewPage:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0
        self._texts: dict[str, int] = {}  # each text's number, by its hash; many rows share one
        self._log, self._unchecked = ScoredLog(), dict[int, RowId]()

    def add(self, result: Any, record: Record, level: float | None) -> None:
        """Write one row to the page. `result` is an answer or a failure."""
        self._count += 1
        shown = result.to_dict()
        if isinstance(result, Answer):
            shown["tokens"] = [[t.end, t.risk, t.grounding] for t in result.tokens]
            self._log.add(self._count, result)
            if result.unchecked:
                self._unchecked[self._count] = RowId.create(
                    ANSWERS, self._count, NO_BAND, fingerprint(result.text)
                )
        columns = [*_columns({"model": record.fields.get("model")} | record.extra)]
        inputs = self._inputs(result, record)
        self._write("row", {"result": shown, "level": level, "columns": columns, **inputs})

    def finish(self) -> None:
        """Write each answer's id in a sheet, and the sample that `label export` draws."""
        answers = self._log.answers
        tickets = self._unchecked | (row_ids(answers) if answers else {})
        self._write("tickets", [[number, str(each)] for number, each in tickets.items()])
        sample = draw_sample(answers) if answers else []
        self._write("sample", [[each.number, str(each)] for each in sample])

    def _inputs(self, result: Any, record: Record) -> Row:
        """Return a row's messages, documents and answer, or its raw cells if it can't be read."""
        try:
            conversation = (case := read_case(record)).conversation()
        except InputError:
            cells = {name: cell for name, cell in record.fields.items() if cell is not None}
            messages = [{"role": name, "content": self._text(cell)} for name, cell in cells.items()]
            return {"messages": messages, "documents": []}
        messages = [
            each | {key: self._text(each[key]) for key in ("content", "tool_calls") if key in each}
            for each in as_sent(conversation.messages)
        ]
        found = {"messages": messages, "answer": self._text(case.text)}
        if not isinstance(result, Answer):
            return found | {
                "documents": self._documents(conversation.numbered, conversation.sources)
            }
        texts, sources = (
            conversation.texts_behind(result),
            [*conversation.sources, *result.documents],
        )
        return found | {
            "documents": self._documents(texts, sources),
            "question": question_of(case, result),
            # Labels are kept under this, which no other row and no other score changes.
            "key": digest([conversation.messages, conversation.documents, result.text])[:24],
        }

    def _documents(self, texts: Mapping[int, str], sources: Sequence[DocumentSource]) -> list[Row]:
        origins = {each.document: each.origin for each in sources}
        return [
            {
                "number": n,
                "name": getattr(text, "name", None),
                "text": self._text(text),
                "origin": origins.get(n, CONTEXT),
            }
            for n, text in texts.items()
        ]

    def _text(self, value: object) -> int:
        """Write a text to the page unless it is there already, and return its number."""
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if (key := digest([text])[:24]) not in self._texts:
            self._texts[key] = len(self._texts)
            self._write("text", text)
        return self._texts[key]

    def _write(self, kind: str, value: object) -> None:
        data = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
        self._file.write(f'<script type="application/json" data-{kind}>{data}</script>\n'.encode())


def _columns(cells: Row, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the short values by which rows can be grouped, also from an object in a cell."""
    for name, cell in cells.items():
        if isinstance(value := parsed(cell), dict) and not prefix:
            yield from islice(_columns(value, f"{name}."), _MOST_KEYS)
        elif (
            isinstance(value, str | int | float)
            and 0 < len(text := as_text(value)) <= _LONGEST_VALUE
        ):
            yield f"{prefix}{name}", text


@contextmanager
def review_page(path: Path) -> Iterator[ReviewPage]:
    script = read_parts(*SHARED, "labels.js", "sheet.js", "overview.js", "review.js")
    with atomic_write(path) as file:
        file.write((head("Checked answers", script) + body("review.html")).encode())
        yield (page := ReviewPage(file))
        page.finish()
        file.write(f"<script>{script}</script></html>\n".encode())
