"""Find the prompt, the answer and the documents in what an application sent and got back."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from groundling.files.cells import is_filled, parsed
from groundling.files.columns import ALIASES
from groundling.files.exports.messages import text_of, to_message, to_messages
from groundling.json_values import row, rows
from groundling.protocols.dialects import written
from groundling.protocols.recognition import (
    dialect_of,
    has_anthropic_blocks,
    has_response_items,
    replying,
)

_PROMPTS = "messages", "prompt", *ALIASES["prompt"], "raw"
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


def exchange_fields(request: Located | None, response: Located | None, is_answered: bool) -> Fields:
    """Find the fields of a request and its response. Unless it `is_answered`, the request has both.

    What the upstream's own tools found is in the response, and joins the prompt.
    """
    if request and not is_answered:
        request, response = _parted(request)
    found = request_fields(request) if request else {}
    if not response:
        return found
    if not (dialect := replying(reply := row(response.opened.value))):
        return found | response_fields(response)
    text = written([*dialect.deltas(reply | ({"type": "message"} if "role" in reply else {}))])
    (shown := dialect.shown()).require_whole()
    if shown.messages and (prompt := found.get("prompt")):
        found["prompt"] = prompt.with_value([*as_turns(prompt.value), *shown.messages])
    if shown.documents:
        earlier = found["context"].value if "context" in found else []
        earlier = earlier if isinstance(earlier, list) else [earlier]
        found["context"] = response.with_value([*earlier, *shown.documents])
    named = {"model": model} if (model := response.opened / "model") else {}
    return found | named | ({"answer": response.with_value(text)} if text else {})


def _parted(given: Located) -> tuple[Located, Located | None]:
    """Take the answer off the end of Anthropic's messages, where it may be several blocks."""
    messages = given.opened / "messages" or given.opened
    turns = rows(messages.value)
    if not (has_anthropic_blocks(turns) and turns[-1].get("role") == "assistant"):
        return given, None
    request = row(given.opened.value) | {"messages": turns[:-1]}
    content = turns[-1].get("content")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    reply = {"type": "message", "stop_reason": None, "content": blocks}
    return given.with_value(request), (messages / -1).with_value(reply)


def _by_protocol(given: Located) -> Fields:
    """Read Anthropic's blocks and the Responses route's items as the gateway does."""
    request = given.opened.value
    if isinstance(request, list):
        request = {"input" if has_response_items(rows(request)) else "messages": request}
    items, turns = rows(row(request).get("input")), rows(row(request).get("messages"))
    is_anthropics = has_anthropic_blocks(turns) and all("role" in each for each in turns)
    goes_on = row(request).get("previous_response_id")
    if not (
        is_anthropics or has_response_items(items) or goes_on or rows(row(request).get("system"))
    ):
        return {}
    (shown := dialect_of(request).shown()).require_whole()
    found = {
        "prompt": given.with_value(shown.messages),
        "context": given.with_value(shown.documents),
    }
    return {
        name: each for name, each in (found | {"model": given.opened / "model"}).items() if each
    }


def request_fields(given: Located) -> Fields:
    """Find the prompt, the system message, the model and the documents in a request."""
    if found := _by_protocol(given):
        return found
    if messages := to_messages(given.value) or to_messages([given.opened.value]):
        return {"prompt": given.with_value(messages)}
    if isinstance(given.value, list) and list(map(type, given.value)) == [str]:  # a batch of one
        return {"prompt": given / 0}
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
        turns = as_turns(last)
        found["prompt"] = found["prompt"].with_value([*earlier, *turns])
    return found | documents_in(request)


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
            | documents_in(response)
        )
    if (response / "role").value == "assistant" or row(response.value).keys() & _WRAPPERS:
        return {}  # its answer is empty
    if isinstance(given.value, dict | list):
        return (
            {"answer": given.with_value(json.dumps(given.value, ensure_ascii=False))}
            if given
            else {}
        )
    return {"answer": given}


def is_response(value: Any) -> bool:
    """Return whether a value is a protocol's response, or the assistant's message."""
    response = Located(value, "").opened
    choice = (response / "choices" / 0).first(["message", "finish_reason"])
    last = (response / -1 or response).value
    is_message = isinstance(last, dict) and (to_message(last) or {}).get("role") == "assistant"
    return bool(choice or is_message or replying(row(response.value)))


def documents_in(holder: Located) -> Fields:
    if not (found := holder.first(_CONTEXTS)):
        return {}
    items = found.value if isinstance(found.value, list) else None
    return {"context": found.with_value(list(map(to_document, items))) if items else found}


def to_document(given: Any) -> Any:
    """Reduce a document of LangChain, LlamaIndex or the like to its text and its source."""
    item = Located(given, "")
    item = item.first(["kwargs", "node", "document"]) or item
    if not isinstance(text := item.first(["page_content", "text", "content"]).value, str):
        return given
    name = (item / "metadata").opened.first(["source", "file_name"]) or item.first(["source", "id"])
    return {"text": text, "source": str(name.value)} if name else text


def as_turns(prompt: Any) -> list[Any]:
    return prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
