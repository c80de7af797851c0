"""Read JSON whose shape isn't guaranteed."""

import json
from contextlib import suppress
from typing import Any

Row = dict[str, Any]


def rows(value: object) -> list[Row]:
    """The objects of what should be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def row(value: object) -> Row:
    return value if isinstance(value, dict) else {}


def text_of(content: object) -> str | None:
    """A message's content is text, or a list of parts. None for anything else."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else None
    texts = (part.get("text") for part in content if isinstance(part, dict))
    return "\n".join(text for text in texts if isinstance(text, str))


def as_json(record: Row) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode()


def parsed(data: bytes) -> Row | None:
    with suppress(ValueError, RecursionError):
        return row(json.loads(data)) or None
    return None
