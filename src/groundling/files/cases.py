"""A logged answer, and how a row of a file gives one."""

import json
from dataclasses import dataclass
from typing import Any

from groundling import json_values
from groundling.answer import USER, Answer
from groundling.conversation import (
    Context,
    Conversation,
    Prompt,
    converse,
    is_document,
    listed_documents,
    parse_prompt,
)
from groundling.errors import InputError
from groundling.files.cells import is_filled, parsed
from groundling.files.exports.messages import CONTEXTS, text_of, to_message
from groundling.files.exports.payloads import to_document
from groundling.files.records import Record
from groundling.json_values import Row
from groundling.protocols.recognition import dialect_of

COLUMNS = ("prompt", "answer", "context", "id", "model", "system")
_LONGEST_QUESTION = 300  # characters


@dataclass(frozen=True)
class Case:
    """An answer, and what its writer was given."""

    prompt: Prompt | Conversation | Row  # the last is a request of any protocol
    text: str
    context: Context = None
    system: str | None = None
    writer: str | None = None
    id: str | int | None = None

    def conversation(self) -> Conversation:
        if isinstance(self.prompt, Conversation):
            return self.prompt
        if not isinstance(self.prompt, dict):
            return converse(self.prompt, self.context, self.system)
        (shown := dialect_of(self.prompt).shown()).require_whole()
        documents = [*listed_documents(self.context), *shown.documents]
        return converse(shown.messages, documents, self.system)

    def is_by_another(self, model: str) -> bool:
        return bool(self.writer) and not self.is_by(model)

    def is_by(self, model: str) -> bool:
        """Return whether `model` wrote it. A log's `gpt2` matches `openai-community/gpt2`."""
        if not self.writer:
            return False
        names = (name.strip().rstrip("/").lower() for name in (self.writer, model))
        shorter, longer = sorted(names, key=len)
        return f"/{longer}".endswith(f"/{shorter}")


def read_case(record: Record, writer: str | None = None) -> Case:
    """Return the case in a row. `writer` is the default for a row that names no model."""
    row = _with_answer(record.valid_fields())
    if missing := [name for name in ("prompt", "answer") if row.get(name) is None]:
        found = ", ".join(name for name in row if row[name] is not None) or "nothing"
        raise InputError(
            f"This row has no `{missing[0]}`; it has {found}. "
            f"Add one, or name yours with --column {missing[0]}=NAME."
        )
    answer = row["answer"]
    return Case(
        prompt=row["prompt"],
        text=json.dumps(answer) if isinstance(answer, int | float) else answer,
        context=_documents(row.get("context")),
        system=json_values.text_of(row.get("system")) or row.get("system") or None,
        writer=str(row.get("model") or "") or writer,
        id=record_id(record),
    )


def _with_answer(row: dict[str, Any]) -> dict[str, Any]:
    """Fill a missing answer from the conversation's last message, if that is the assistant's.

    Documents attached to that message, or to the user's before it, join the context.
    """
    row = row | {"prompt": (prompt := _prompt(row.get("prompt"))), "context": row.get("context")}
    if not _is_conversation(prompt):
        return row
    last = prompt[-1]
    if has_answer := last.get("role") == "assistant" and row.get("answer") is None:
        text = converse(prompt).messages[-1]["content"] or text_of(to_message(last) or last)
        row |= {"prompt": prompt[:-1], "answer": text}
    if own := _own_context(prompt[-2:] if has_answer else prompt[-1:]):
        given = _documents(row["context"]) if is_filled(row["context"]) else []
        row["context"] = given + [each for each in _documents(own) if each not in given]
    return row


def _prompt(cell: Any) -> Any:
    if isinstance(cell, str) and isinstance(value := parsed(cell), list | dict):
        return messages if isinstance(messages := parse_prompt(json.dumps(value)), list) else cell
    return cell


def _is_conversation(prompt: Any) -> bool:
    return isinstance(prompt, list) and bool(prompt) and all(isinstance(m, dict) for m in prompt)


def _own_context(messages: list[dict[str, Any]]) -> Any:
    found = (each.get(key) for each in messages[::-1] for key in CONTEXTS)
    context = next(filter(is_filled, found), None)
    if isinstance(context, dict) and isinstance(cited := context.get("citations"), list):  # Azure's
        return list(map(to_document, cited))
    return context


def question_of(case: Case, answer: Answer) -> str:
    """Return the end of the last user message, or of the part of it that asks something."""
    try:
        conversation = case.conversation()
    except InputError:
        return ""
    question = conversation.question
    own = (conversation.text_of(each) for each in answer.documents if each.origin == USER)
    parts = [each for each in own if each in question]
    question = next((each for each in parts[::-1] if each.endswith(("?", "？"))), question)
    return " ".join(question.split())[-_LONGEST_QUESTION:]


def describe_fields(record: Record) -> str:
    """Return a notice of which columns gave the prompt, the answer and the context."""
    named = {
        ours: path if path.startswith("the ") else f"`{path}`"
        for ours, path in record.origins.items()
    }
    prompt = _prompt(record.fields.get("prompt"))
    if _is_conversation(prompt):
        if has_answer := record.fields.get("answer") is None:
            named["answer"] = "its last message"
        if _own_context(prompt[-2:] if has_answer else prompt[-1:]):
            named["context"] = " and ".join(filter(None, [named.get("context"), "its messages"]))
    parts = [
        f"{ours} from {named[ours]}"
        for ours in ("prompt", "answer", "context", "system")
        if ours in named
    ]
    if "context" not in named:
        parts.append("no context")
    return f"Reading rows: {', '.join(parts)}."


def record_id(record: Record) -> str | int | None:
    value = record.fields.get("id")
    if value is None or value == "":
        return None
    return value if isinstance(value, str | int) else json.dumps(value)


def _documents(context: Any) -> list[Any]:
    """Return a cell's documents: the items of a list, in JSON or Python too, or else its value."""
    if isinstance(context, str) and isinstance(items := parsed(context), list):
        return items if all(map(_is_text, items)) else [context]
    items = context if isinstance(context, list) else [context]
    items = ["" if item is None else item for item in items]  # each keeps its number
    return [item if _is_text(item) else json.dumps(item, ensure_ascii=False) for item in items]


def _is_text(item: object) -> bool:
    return isinstance(item, str) or is_document(item)
