"""What a writer was shown, in one shape for every protocol."""

import json
from dataclasses import dataclass, field

from groundling.answer import UNSUPPORTED_FORM
from groundling.errors import NotScoredError
from groundling.json_values import Row


@dataclass
class Shown:
    messages: list[Row] = field(default_factory=list)  # as OpenAI's chat route has them
    documents: list[str | Row] = field(default_factory=list)
    missing: str | None = None  # names something else that it saw, and that we can't read

    def say(self, role: object, text: str | None) -> None:
        if text:
            self.messages.append({"role": role, "content": text})

    def call(self, id: object, name: object, arguments: object) -> None:
        function = {"name": str(name), "arguments": as_text(arguments)}
        call = {"id": id, "type": "function", "function": function}
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [call]})

    def result(self, id: object, content: object) -> None:
        self.messages.append({"role": "tool", "tool_call_id": id, "content": as_text(content)})

    def document(self, text: object, name: object = None) -> None:
        if isinstance(text, str) and text.strip():
            self.documents.append({"text": text, "source": str(name)} if name else text)

    def lacks(self, what: str) -> None:
        self.missing = self.missing or what

    def require_whole(self) -> None:
        """Without all the evidence, a right answer would look wrong, or a wrong one right."""
        if self.missing:
            message = f"The writer saw {self.missing}, which groundling can't read."
            raise NotScoredError(message, UNSUPPORTED_FORM)

    @property
    def is_grounded(self) -> bool:
        return bool(self.documents) or any(each["role"] == "tool" for each in self.messages)

    @property
    def size(self) -> int:
        """The characters that may be evidence."""
        texts = [each["content"] or "" for each in self.messages if each["role"] != "assistant"]
        texts += [
            each if isinstance(each, str) else each.get("text", "") for each in self.documents
        ]
        return sum(len(str(text)) for text in texts)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
