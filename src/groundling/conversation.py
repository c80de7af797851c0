"""Turn a prompt, a system message and context documents into one checked conversation."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from groundling.answer import CALL, CONTEXT, RETRIEVED, TOOL, Answer, DocumentSource, Evidence
from groundling.errors import InputError
from groundling.text.words import STOPS, split_words

Prompt = str | Sequence[Mapping[str, Any]]
Context = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
Message = dict[str, Any]

LONGEST_TEXT = 2**23  # characters: about two million tokens, and quickly told
_UNMISTAKABLE = 40  # characters; a text of this length is in a message by no accident
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


class NamedDocument(str):
    """A document's text, with the `id` or `source` by which citations and results name it."""

    name: str


@dataclass(frozen=True)
class Conversation:
    """Messages with plain text content, and the documents that the answer may draw on."""

    messages: list[Message]
    documents: list[str]  # the given context, tool results, then any found in the messages
    unplaced: list[str]  # those of the documents that no message holds yet
    numbers: Sequence[int] = ()  # each document's place in the caller's list, blank ones counted
    plain: bool = False  # it is text to go on from, outside any chat template
    thinking: bool | None = None  # may the model think first? None leaves that to its template
    tools: Sequence[Mapping[str, Any]] = ()  # in OpenAI's shape
    template: Mapping[str, Any] = field(default_factory=dict)  # further variables for it
    # The evidence beside the documents, by number: the system message, the user's words and calls.
    facts: Mapping[int, str] = field(default_factory=dict)
    sources: Sequence[DocumentSource] = ()  # of the documents and the facts

    @property
    def numbered(self) -> dict[int, str]:
        """All that an answer is judged against."""
        return {**dict(zip(self.numbers, self.documents, strict=True)), **self.facts}

    @property
    def has_evidence(self) -> bool:
        return bool(self.documents or self.facts)

    @property
    def is_grounded(self) -> bool:
        """Is a claim wrong if nothing bears it out? Otherwise the answer is from memory."""
        return bool(self.documents) or any("tool_calls" in each for each in self.messages)

    @property
    def next_number(self) -> int:
        return max([*self.numbers, *self.facts], default=-1) + 1

    def texts_behind(self, answer: Answer) -> dict[int, str]:
        """The texts that an answer's spans point into, with those found or retrieved for it."""
        texts = self.numbered
        retrieved = (text for action in answer.actions for text in action.documents)
        for source in answer.documents:
            if source.origin == RETRIEVED:
                texts[source.document] = next(retrieved)
            elif source.message is not None:
                texts[source.document] = self.text_of(source)
        return texts

    def text_of(self, source: DocumentSource) -> str:
        """The text of a source that stands in a message."""
        message = self.messages[source.message or 0]
        text = "\n".join(call_texts(message)) if source.origin == CALL else message["content"]
        return text[source.start : source.end]

    @property
    def texts(self) -> list[str]:
        """All that the model is to read."""
        return [*(message["content"] for message in self.messages), *self.unplaced]

    @property
    def last_reply(self) -> str:
        """What the assistant last wrote before the question."""
        roles = [message["role"] for message in self.messages]
        asked = max((at for at, role in enumerate(roles) if role == "user"), default=0)
        replies = (m["content"] for m in self.messages[:asked][::-1] if m["role"] == "assistant")
        return next(filter(None, replies), "")

    @property
    def question(self) -> str:
        """The last user message, without the documents that it holds."""
        messages = self.keeping([]).messages
        return next((m["content"] for m in messages[::-1] if m["role"] == "user"), "")

    def holds(self, text: str) -> bool:
        everything = [*self.documents, *(message["content"] for message in self.messages)]
        return any(_quotes(each, text) for each in everything)

    def adding(self, documents: Sequence[str]) -> "Conversation":
        """With further documents, which are numbered after the last one that isn't blank."""
        numbers = range(self.next_number, self.next_number + len(documents))
        return replace(
            self,
            documents=[*self.documents, *documents],
            unplaced=[*self.unplaced, *documents],
            numbers=[*self.numbers, *numbers],
            sources=[*self.sources, *(DocumentSource(number, RETRIEVED) for number in numbers)],
        )

    def for_chat(self) -> list[Message]:
        """The messages, with the unplaced documents before the last user message."""
        if not self.unplaced:
            return self.messages
        block = context_block(self.unplaced)
        users = [i for i, message in enumerate(self.messages) if message["role"] == "user"]
        if not users:
            return [*self.messages, {"role": "user", "content": block}]
        messages = [dict(message) for message in self.messages]
        messages[users[-1]]["content"] = f"{block}\n\nQuestion: {messages[users[-1]]['content']}"
        return messages

    def for_completion(self) -> str:
        """Plain text for a base model: a lone prompt as it stands, or else a transcript."""
        turns = [message for message in self.messages if message["role"] != "system"]
        parts = [message["content"] for message in self.messages if message["role"] == "system"]
        if self.unplaced:
            parts.append(context_block(self.unplaced))
        if len(turns) == 1 and turns[0]["role"] == "user":
            parts.append(turns[0]["content"])
        else:
            lines = [f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns]
            parts.append("\n".join([*lines, "Assistant:"]))
        return "\n\n".join(parts)

    def keeping(self, spans: Sequence[Evidence]) -> "Conversation":
        """The conversation with no more of its documents than these spans, which are in order."""
        kept = dict.fromkeys(self.documents, "")
        for span in spans:
            text = self.documents[span.document]
            kept[text] = f"{kept[text]} {text[span.start : span.end]}".lstrip()
        placed = {text.strip(): kept[text] for text in kept if text not in self.unplaced}
        results = {m["content"].strip() for m in self.messages if m["role"] == "tool"}
        elsewhere = {d: left for d, left in placed.items() if d not in results or _is_distinct(d)}
        messages = [
            {**m, "content": _swap(m["content"], placed if m["role"] == "tool" else elsewhere)}
            for m in self.messages
        ]
        unplaced = [kept[text] for text in kept if kept[text] and text in self.unplaced]
        documents = list(filter(None, kept.values()))
        return replace(self, messages=messages, documents=documents, unplaced=unplaced, numbers=())


def context_block(documents: Sequence[str]) -> str:
    return "Context:\n" + "\n\n".join(map(tidied, documents))


def as_sent(messages: Sequence[Message]) -> list[Message]:
    """In OpenAI's format again, where a call's arguments are a JSON string."""

    def sent(call: Any) -> Any:
        with suppress(KeyError, TypeError):
            if not isinstance(arguments := call["function"]["arguments"], str):
                return {
                    **call,
                    "function": {**call["function"], "arguments": json.dumps(arguments)},
                }
        return call

    calls = [
        {"tool_calls": [*map(sent, m["tool_calls"])]} if "tool_calls" in m else {} for m in messages
    ]
    return [message | each for message, each in zip(messages, calls, strict=True)]


def call_texts(message: Message) -> list[str]:
    """Each call of a message, as its name, a space, and its arguments in JSON."""

    def text(call: Any) -> str:
        with suppress(KeyError, TypeError):
            name, arguments = call["function"]["name"], call["function"].get("arguments", {})
            return f"{name} {arguments if isinstance(arguments, str) else _as_json(arguments)}"
        return f"tool {_as_json(call)}"

    return [text(call).encode(errors="replace").decode() for call in message.get("tool_calls", ())]


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def tidied(document: str) -> str:
    """As the model reads it: accents in one piece, plain spaces, and none at the end of a line."""
    text = unicodedata.normalize("NFC", document).replace("\xa0", " ")
    return "\n".join(line.rstrip() for line in text.split("\n")).strip()


def _is_distinct(document: str) -> bool:
    """Is it long, or a whole sentence? Anything else, such as `4`, may occur by chance."""
    is_sentence = document.rstrip("\"'”’)")[-1:] in STOPS
    return len(document) >= _UNMISTAKABLE or (is_sentence and len(split_words(document)) > 1)


def _pattern(document: str) -> str:
    """Where a message quotes it. A short one must fill a line, or follow a label or a tag."""
    if _is_distinct(document):
        return re.escape(document)
    return rf"(?:(?<![^\n>])|(?<=: )){re.escape(document)}(?=[ \t\r]*(?:\n|</|\Z))"


def _quotes(message: str, document: str) -> bool:
    return (text := document.strip()) in message and (
        _is_distinct(text) or text == message.strip() or bool(re.search(_pattern(text), message))
    )


def quoted_at(message: str, document: str) -> tuple[int, int] | None:
    """Where a message first quotes a document, if it does."""
    if not _quotes(message, text := document.strip()):
        return None
    found = None if _is_distinct(text) else re.search(_pattern(text), message)
    start = found.start() if found else message.index(text)
    return start, start + len(text)


def _swap(text: str, replacements: dict[str, str]) -> str:
    """In one sweep, and the longest first, as one document may hold another."""
    if (whole := text.strip()) in replacements:
        return text.replace(whole, replacements[whole])
    pattern = "|".join(map(_pattern, sorted(replacements, key=len, reverse=True)))
    return re.sub(pattern, lambda found: replacements[found[0]], text) if pattern else text


def converse(prompt: Prompt, context: Context = None, system: str | None = None) -> Conversation:
    """Check what the caller gave, and bring it into one shape."""
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, Sequence):
        raise InputError("A prompt must be text or a list of chat messages.")
    messages = [_message(raw, number) for number, raw in enumerate(prompt, 1)]
    if not any(message["content"].strip() for message in messages):
        raise InputError("The prompt is empty. Give a question or some text to continue.")
    if system:
        messages.insert(0, {"role": "system", "content": valid_text(system, "The system message")})
    given = as_documents(context)
    _require_short(sum(map(len, [*given, *(m["content"] for m in messages)])), "The prompt")
    unplaced = [d for d in given if not any(_quotes(m["content"], d) for m in messages)]
    named, documents = listed_documents(context), list(given)
    sources = [
        DocumentSource(number, CONTEXT, name=getattr(text, "name", None))
        for number, text in enumerate(named)
        if text.strip()
    ]
    for place, message in enumerate(messages):
        text = message["content"]
        if message["role"] == "tool" and text.strip() and text not in given:
            sources.append(DocumentSource(len(named) + len(documents) - len(given), TOOL, place))
            documents.append(text)
    numbers = [source.document for source in sources]
    return Conversation(messages, documents, unplaced, numbers, sources=sources)


def parse_prompt(text: str) -> Prompt:
    """Text that is the JSON of chat messages, bare or under `messages`, is those messages."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        messages = value.get("messages") if isinstance(value, dict) else value
        if isinstance(messages, list) and any(
            isinstance(m, dict) and "role" in m for m in messages
        ):
            return messages
    return text


def as_documents(context: Context) -> list[str]:
    """A string is one document, whatever it holds; blank documents are none."""
    return [text for text in listed_documents(context) if text.strip()]


def listed_documents(context: Context) -> list[str]:
    if context is None:
        return []
    if isinstance(context, str | Mapping):
        context = [context]
    if not isinstance(context, Sequence):
        raise InputError("The context must be text, or a list of texts.")
    return [valid_text(_document(each), "Each context document") for each in context]


def is_document(value: object) -> bool:
    """Is it an object with `text`, a name, and nothing that would be lost?"""
    names = {"id", "source"}
    return (
        isinstance(value, Mapping)
        and isinstance(value.get("text"), str)
        and bool(names & {*value})
        and {*value} <= {"text", *names}
    )


def _document(given: Any) -> object:
    if not is_document(given):
        return given
    if (
        name := next((given[k] for k in ("id", "source") if given.get(k) not in (None, "")), None)
    ) is None:
        return given["text"]
    document = NamedDocument(given["text"])
    document.name = valid_text(str(name), "A document's name")
    return document


def valid_text(value: object, what: str) -> str:
    """Return `value` if a tokenizer can take it."""
    if not isinstance(value, str):
        raise InputError(f"{what} must be text, not {type(value).__name__}.")
    _require_short(len(value), what)
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{what} isn't valid Unicode at character {error.start}. Save it as UTF-8."
        ) from None
    return value


def _require_short(size: int, what: str) -> None:
    if size > LONGEST_TEXT:
        raise InputError(f"{what} has {size:,} characters, and the limit is {LONGEST_TEXT:,}.")


def _message(raw: object, number: int) -> Message:
    if not isinstance(raw, Mapping) or str(raw.get("role")) not in _ROLES:
        raise InputError(f"Message {number} needs a `role`: system, user, assistant or tool.")
    content = raw.get("content")
    if isinstance(content, list):
        content = "\n".join(_part_text(part, number) for part in content)
    if content is None and raw["role"] == "assistant":
        content = ""
    message = {key: raw[key] for key in ("name", "tool_call_id") if raw.get(key)}
    if calls := raw.get("tool_calls"):
        if not isinstance(calls, list):
            raise InputError(f"The `tool_calls` of message {number} must be a list.")
        message["tool_calls"] = [_tool_call(call) for call in calls]
    text = valid_text(content, f"The content of message {number}")
    return {"role": _ROLES[raw["role"]], "content": text, **message}


def _part_text(part: object, number: int) -> str:
    if isinstance(part, Mapping) and isinstance(part.get("text"), str):
        return part["text"]
    raise InputError(f"Message {number} has a part that isn't text. Only text can be scored.")


def _tool_call(call: Any) -> Any:
    """OpenAI's format holds arguments as a JSON string; chat templates expect an object."""
    with suppress(KeyError, TypeError, ValueError):
        function = call["function"]
        return {**call, "function": {**function, "arguments": json.loads(function["arguments"])}}
    return call
