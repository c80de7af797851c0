"""Find the prompt, the answer and the documents in what an application sent and got back."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from groundling.files.cells import is_filled, parsed
from groundling.files.columns import ALIASES
from groundling.files.exports.messages import message_in, messages_in, text_of

_PROMPTS = "messages", "prompt", *ALIASES["prompt"]
_ANSWERS = "answer", *ALIASES["answer"], "result", "generation", "message", "messages", "text"
_WRAPPERS = *_ANSWERS, "choices", "generations"
_CONTEXTS = "context", *ALIASES["context"], "documents", "source_documents", "docs"


class Taken(NamedTuple):
    """A value, and where the row has it."""

    value: Any
    path: str

    def __truediv__(self, key: str | int) -> "Taken":
        """What is missing is None."""
        if isinstance(key, int):
            items = self.value[key:][:1] if isinstance(self.value, list) else []
            return Taken(next(iter(items), None), f"{self.path}[{key}]")
        found = self.value.get(key) if isinstance(self.value, dict) else None
        return Taken(found, f"{self.path}.{key}" if self.path else key)

    def __bool__(self) -> bool:
        return is_filled(self.value)

    def first(self, keys: Iterable[str]) -> "Taken":
        return next(filter(None, (self / key for key in keys)), Taken(None, self.path))

    def holding(self, value: Any) -> "Taken":
        return Taken(value, self.path)

    @property
    def opened(self) -> "Taken":
        return self.holding(parsed(self.value))


Fields = dict[str, Taken]


def in_request(given: Taken) -> Fields:
    if messages := messages_in(given.value) or messages_in([given.opened.value]):
        return {"prompt": given.holding(messages)}
    if not isinstance((request := given.opened).value, dict):
        return {"prompt": given}
    if isinstance((request / "kwargs").value, dict):  # a decorated function's arguments
        return in_request(request / "kwargs") | (
            in_request(a) if (a := request / "args" / 0) else {}
        )
    found = {"system": request.first(["system", "instructions"]), "model": request / "model"}
    found = {name: each for name, each in found.items() if isinstance(each.value, str)}
    others = [key for key, value in request.value.items() if key not in _CONTEXTS and value]
    if prompt := request.first(_PROMPTS) or request.first(others[: len(others) == 1]):
        found |= in_request(prompt)
    if (earlier := messages_in((request / "chat_history").value)) and "prompt" in found:
        last = found["prompt"].value
        turns = last if isinstance(last, list) else [{"role": "user", "content": last}]
        found["prompt"] = found["prompt"].holding([*earlier, *turns])
    return found | _documents_in(request)


def in_response(given: Taken) -> Fields:
    """An object with no known key is an answer in JSON, and stays as it is."""
    response = given.opened
    named = {"model": model} if (model := response / "model") else {}
    if choice := response / "choices" / 0:
        return in_response(choice.first(["message", "text"])) | named
    if generation := response / "generations" / 0:
        return in_response((generation / 0 or generation).first(["message", "text"]))
    if message := message_in(response.value):
        return {"answer": given.holding(text_of(message))} | named
    if (messages := messages_in(response.value)) and messages[-1]["role"] == "assistant":
        answer = {"answer": given.holding(text_of(messages[-1]))}
        has_question = any(each["role"] == "user" for each in messages)  # an agent's whole state
        return answer | ({"prompt": given.holding(messages[:-1])} if has_question else {})
    if inner := response.first(_ANSWERS):
        is_text = isinstance(inner.value, str)
        return (
            ({"answer": inner} if is_text else in_response(inner)) | named | _documents_in(response)
        )
    if isinstance(response.value, dict) and not response.value.keys().isdisjoint(_WRAPPERS):
        return {}  # its answer is empty
    if isinstance(given.value, dict | list):
        return (
            {"answer": given.holding(json.dumps(given.value, ensure_ascii=False))} if given else {}
        )
    return {"answer": given}


def is_response(value: Any) -> bool:
    """Of OpenAI's chat, completions or responses route."""
    response = Taken(value, "").opened
    choice = (response / "choices" / 0).first(["message", "finish_reason"])
    return bool(choice) or (response / "object").value == "response"


def _documents_in(holder: Taken) -> Fields:
    if not (found := holder.first(_CONTEXTS)):
        return {}
    items = found.value if isinstance(found.value, list) else None
    return {"context": found.holding(list(map(document_in, items))) if items else found}


def document_in(given: Any) -> Any:
    """LangChain's, LlamaIndex's and the like lose their scores, and keep their names."""
    item = Taken(given, "")
    item = item.first(["kwargs", "node"]) or item
    if not isinstance(text := item.first(["page_content", "text", "content"]).value, str):
        return given
    name = (item / "metadata").first(["source", "file_name"]) or item.first(["source", "id"])
    return {"text": text, "source": str(name.value)} if name else text
