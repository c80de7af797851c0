"""Find the prompt, the answer and the documents in what an application sent and got back."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from groundling.files.cells import is_filled, parsed
from groundling.files.columns import ALIASES
from groundling.files.exports.messages import text_of, to_message, to_messages

_PROMPTS = "messages", "prompt", *ALIASES["prompt"]
_ANSWERS = "answer", *ALIASES["answer"], "result", "generation", "message", "messages", "text"
_WRAPPERS = *_ANSWERS, "choices", "generations"
_CONTEXTS = "context", *ALIASES["context"], "documents", "source_documents", "docs"


class Located(NamedTuple):
    """A value, and where the row has it."""

    value: Any
    path: str

    def __truediv__(self, key: str | int) -> "Located":
        """Step to a key or an index. Its value is None if it is missing."""
        if isinstance(key, int):
            items = self.value[key:][:1] if isinstance(self.value, list) else []
            return Located(next(iter(items), None), f"{self.path}[{key}]")
        found = self.value.get(key) if isinstance(self.value, dict) else None
        return Located(found, f"{self.path}.{key}" if self.path else key)

    def __bool__(self) -> bool:
        return is_filled(self.value)

    def first(self, keys: Iterable[str]) -> "Located":
        return next(filter(None, (self / key for key in keys)), Located(None, self.path))

    def with_value(self, value: Any) -> "Located":
        return Located(value, self.path)

    @property
    def opened(self) -> "Located":
        return self.with_value(parsed(self.value))


Fields = dict[str, Located]


def request_fields(given: Located) -> Fields:
    """Find the prompt, the system message, the model and the documents in a request."""
    if messages := to_messages(given.value) or to_messages([given.opened.value]):
        return {"prompt": given.with_value(messages)}
    if not isinstance((request := given.opened).value, dict):
        return {"prompt": given}
    if isinstance((request / "kwargs").value, dict):  # a decorated function's arguments
        first = request / "args" / 0
        return request_fields(request / "kwargs") | (request_fields(first) if first else {})
    found = {"system": request.first(["system", "instructions"]), "model": request / "model"}
    found = {name: each for name, each in found.items() if isinstance(each.value, str)}
    others = [key for key, value in request.value.items() if key not in _CONTEXTS and value]
    if prompt := request.first(_PROMPTS) or request.first(others if len(others) == 1 else ()):
        found |= request_fields(prompt)
    if (earlier := to_messages((request / "chat_history").value)) and "prompt" in found:
        last = found["prompt"].value
        turns = last if isinstance(last, list) else [{"role": "user", "content": last}]
        found["prompt"] = found["prompt"].with_value([*earlier, *turns])
    return found | _documents_in(request)


def response_fields(given: Located) -> Fields:
    """Find the answer in a response. An object with no known key is itself an answer in JSON."""
    response = given.opened
    named = {"model": model} if (model := response / "model") else {}
    if choice := response / "choices" / 0:
        return response_fields(choice.first(["message", "text"])) | named
    if generation := response / "generations" / 0:
        return response_fields((generation / 0 or generation).first(["message", "text"]))
    if message := to_message(response.value):
        return {"answer": given.with_value(text_of(message))} | named
    if (messages := to_messages(response.value)) and messages[-1]["role"] == "assistant":
        answer = {"answer": given.with_value(text_of(messages[-1]))}
        has_question = any(each["role"] == "user" for each in messages)  # an agent's whole state
        return answer | ({"prompt": given.with_value(messages[:-1])} if has_question else {})
    if inner := response.first(_ANSWERS):
        is_text = isinstance(inner.value, str)
        return (
            ({"answer": inner} if is_text else response_fields(inner))
            | named
            | _documents_in(response)
        )
    if isinstance(response.value, dict) and not response.value.keys().isdisjoint(_WRAPPERS):
        return {}  # its answer is empty
    if isinstance(given.value, dict | list):
        return (
            {"answer": given.with_value(json.dumps(given.value, ensure_ascii=False))}
            if given
            else {}
        )
    return {"answer": given}


def is_response(value: Any) -> bool:
    """Return whether a value is a response of OpenAI's chat, completions or responses route."""
    response = Located(value, "").opened
    choice = (response / "choices" / 0).first(["message", "finish_reason"])
    return bool(choice) or (response / "object").value == "response"


def _documents_in(holder: Located) -> Fields:
    if not (found := holder.first(_CONTEXTS)):
        return {}
    items = found.value if isinstance(found.value, list) else None
    return {"context": found.with_value(list(map(to_document, items))) if items else found}


def to_document(given: Any) -> Any:
    """Reduce a document of LangChain, LlamaIndex or the like to its text and its source."""
    item = Located(given, "")
    item = item.first(["kwargs", "node"]) or item
    if not isinstance(text := item.first(["page_content", "text", "content"]).value, str):
        return given
    name = (item / "metadata").first(["source", "file_name"]) or item.first(["source", "id"])
    return {"text": text, "source": str(name.value)} if name else text
