"""A logged answer, and how a row of a file gives one."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from groundling.data.records import Record
from groundling.errors import InputError
from groundling.text.conversation import (
    Context,
    Conversation,
    Prompt,
    converse,
    is_document,
    parse_prompt,
)

COLUMNS = ("prompt", "answer", "context", "id", "model", "system")


@dataclass(frozen=True)
class Case:
    """An answer, and what its writer was given."""

    prompt: Prompt
    text: str
    context: Context = None
    system: str | None = None
    writer: str | None = None
    id: str | int | None = None

    def conversation(self) -> Conversation:
        return converse(self.prompt, self.context, self.system)

    def is_by_another(self, model: str) -> bool:
        return bool(self.writer) and not self.is_by(model)

    def is_by(self, model: str) -> bool:
        """Logs often leave out the owner: `gpt2` names `openai-community/gpt2`."""
        if not self.writer:
            return False
        names = (name.strip().rstrip("/").lower() for name in (self.writer, model))
        shorter, longer = sorted(names, key=len)
        return f"/{longer}".endswith(f"/{shorter}")


def read_case(record: Record, writer: str | None = None) -> Case:
    """`writer` serves where the row names none."""
    row = _with_answer(record.valid_fields())
    if missing := [name for name in ("prompt", "answer") if row.get(name) is None]:
        found = ", ".join(name for name in row if row[name] is not None) or "nothing"
        raise InputError(
            f"This row has no `{missing[0]}`; it has {found}. "
            f"Add one, or name yours with --column {missing[0]}=NAME."
        )
    prompt, answer = row["prompt"], row["answer"]
    return Case(
        prompt=parse_prompt(prompt) if isinstance(prompt, str) else prompt,
        text=json.dumps(answer) if isinstance(answer, int | float) else answer,
        context=_documents(row.get("context")),
        system=row.get("system") or None,
        writer=str(row.get("model") or "") or writer,
        id=record_id(record),
    )


def _with_answer(row: dict[str, Any]) -> dict[str, Any]:
    """Where there is no answer, a conversation's last message is one if the assistant wrote it."""
    prompt = row.get("prompt")
    if row.get("answer") is None and prompt:
        messages = parse_prompt(prompt) if isinstance(prompt, str) else prompt
        last = messages[-1] if isinstance(messages, list) else None
        if isinstance(last, dict) and last.get("role") == "assistant":
            answer = converse(messages).messages[-1]["content"]
            return row | {"prompt": messages[:-1], "answer": answer}
    return row


def record_id(record: Record) -> str | int | None:
    value = record.fields.get("id")
    if value is None or value == "":
        return None
    return value if isinstance(value, str | int) else json.dumps(value)


def _documents(context: Any) -> list[Any]:
    """A list is several documents, also as JSON or Python in a cell. Any other value is one."""
    if isinstance(context, str) and context.startswith("["):
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                items = parse(context)
                if isinstance(items, list) and all(map(_is_text, items)):
                    return items
        return [context]
    items = context if isinstance(context, list) else [context]
    items = ["" if item is None else item for item in items]  # each keeps its number
    return [item if _is_text(item) else json.dumps(item, ensure_ascii=False) for item in items]


def _is_text(item: object) -> bool:
    return isinstance(item, str) or is_document(item)
