"""The page of `check --html`. Rows are written as they come, and its script shows them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from groundling.answer import Answer
from groundling.conversation import as_sent
from groundling.errors import InputError
from groundling.files.cases import read_case
from groundling.files.records import Record
from groundling.files.runs import digest
from groundling.files.saving import atomic_write
from groundling.json_values import Row
from groundling.lab.labels.scored import ScoredLog, draw_sample
from groundling.views.pages import body, head, read_parts


class ReviewPage:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0
        self._texts: dict[str, int] = {}  # each text's number, by its hash; many rows share one
        self._log = ScoredLog()

    def add(self, result: Any, record: Record, level: float | None) -> None:
        """Write one row to the page. `result` is an answer or a failure."""
        self._count += 1
        shown = result.to_dict()
        if isinstance(result, Answer):
            shown["tokens"] = [[t.end, t.risk, t.grounding] for t in result.tokens]
            self._log.add(self._count, result)
        self._write("row", {"result": shown, "level": level, **self._inputs(result, record)})

    def finish(self) -> None:
        """Write the sample that `label export` draws from these scores."""
        sample = draw_sample(self._log.answers) if self._log.answers else []
        self._write("sample", [[each.number, str(each)] for each in sample])

    def _inputs(self, result: Any, record: Record) -> Row:
        """Return a row's messages, documents and answer, or its raw cells if it can't be read."""
        try:
            conversation = (case := read_case(record)).conversation()
        except InputError:
            cells = {name: cell for name, cell in record.fields.items() if cell is not None}
            return {
                "messages": [[name, self._text(cell)] for name, cell in cells.items()],
                "documents": [],
            }
        messages = [
            [each["role"], self._text(each["content"] or each.get("tool_calls", ""))]
            for each in as_sent(conversation.messages)
        ]
        texts = (
            conversation.texts_behind(result)
            if isinstance(result, Answer)
            else conversation.numbered
        )
        documents = [
            [number, getattr(text, "name", None), self._text(text)]
            for number, text in texts.items()
        ]
        return {"messages": messages, "documents": documents, "answer": self._text(case.text)}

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


@contextmanager
def review_page(path: Path) -> Iterator[ReviewPage]:
    script = read_parts("elements.js", "view.js", "labels.js", "review.js")
    with atomic_write(path) as file:
        file.write((head("Checked answers", script) + body("review.html")).encode())
        yield (page := ReviewPage(file))
        page.finish()
        file.write(f"<script>{script}</script></html>\n".encode())
