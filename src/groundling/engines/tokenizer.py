"""Text to tokens and back. Users' text never becomes a control token."""

import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from jinja2 import TemplateError

from groundling.conversation import Conversation, Message, converse
from groundling.errors import InputError, first_line
from groundling.text import reasoning
from groundling.text.calls import HERMES, CallFormat, with_calls_as_text, with_tools_listed
from groundling.text.pieces import Detokenizer, tile
from groundling.text.words import Sources

logger = logging.getLogger(__name__)

# A Unicode noncharacter, put inside a control token's name to carry it through a template as text.
_BREAK = "\ufdd0"
_LONGEST_TAG = 12  # tokens
_SLICE = 2**13  # characters that are counted at a time
_MARKER = re.compile(r"<[^>]+>|\[[^]]+]")  # the parts of a tag that may be control tokens


@dataclass(frozen=True)
class EncodedPrompt:
    ids: list[int]
    thinking: reasoning.Tags | None = None  # of a block that the template has opened
    calls: CallFormat | None = None  # how the model is to write a tool call, if it has tools


class Tokenizer(ABC):
    """A tokenizer and its chat template. An engine gives the abstract methods."""

    def __init__(self, control: Mapping[str, int], is_chat: bool) -> None:
        self.is_chat = is_chat
        self._control = {name: id_ for name, id_ in control.items() if len(name) > 1}
        self._control_names = _any_of(self._control)
        self._noticed, self._texts = set[str](), dict[int, str]()

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def plain(self, ids: Sequence[int]) -> str:
        """Decode the tokens, leaving out control tokens."""

    @abstractmethod
    def _plain(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return tokens and their offsets, reading the names of control tokens as plain text."""

    @abstractmethod
    def _marked(self, text: str, *, whole: bool = False) -> list[int]:
        """Encode text, with control tokens for their names. `whole` adds the start token."""

    @abstractmethod
    def _apply_template(self, messages: list[Message], options: dict[str, Any]) -> str: ...

    @abstractmethod
    def for_grammars(self, size: int) -> Any:
        """Return the vocabulary in llguidance's form, for `size` logits."""

    def text_of(self, token: int) -> str:
        if token not in self._texts:
            self._texts[token] = self.decode([token])
        return self._texts[token]

    def detokenizer(self, prompt: Sequence[int]) -> Detokenizer:
        return Detokenizer(self.decode, prompt)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Return each token's piece of a whole sequence's text."""
        return list(map(self.detokenizer([]).push, ids))

    def first_token(self, name: str) -> int:
        """Return the first token of a name in the middle of a sentence."""
        return self.encode_answer(f" {name}")[0][0]

    def single_token(self, text: str) -> int | None:
        """Return the one token, control or plain, that spells this text; None if there is none."""
        ids = [self._control[text]] if text in self._control else self.encode_answer(text)[0]
        return ids[0] if len(ids) == 1 else None

    def encode(self, text: str) -> list[int]:
        """Encode plain text that opens a sequence, with the model's start token if it has one."""
        return self._start_tokens + self._plain(text)[0]

    def encode_prompt(self, conversation: Conversation, *, think: bool = True) -> EncodedPrompt:
        """Encode a conversation for the model to answer. Without `think`, it answers at once."""
        if conversation.plain or not self.is_chat:
            # A prompt that was nothing but its context leaves no token to go on from.
            return EncodedPrompt(self.encode(conversation.for_completion()) or self.encode("\n"))
        messages, options = conversation.for_chat(), dict(conversation.template)
        calls = (self._call_format or HERMES) if conversation.tools else None
        if calls and not self._call_format:
            messages = with_calls_as_text(messages)
        if calls and (self._call_format or self._asks_for_hermes):
            options["tools"] = list(conversation.tools)
        elif calls:
            messages = with_tools_listed(messages, conversation.tools)
        if (wanted := think and conversation.thinking) is not None:
            options["enable_thinking"] = wanted
        text = self._render(*_map_text(self._escape_controls, [messages, options]))
        ids = self._encode_rendered(text)
        if wanted is False:
            return EncodedPrompt(ids + self.encode_answer(reasoning.skipping(text))[0], None, calls)
        return EncodedPrompt(ids, reasoning.opened_by(text), calls)

    @cached_property
    def _call_format(self) -> CallFormat | None:
        """The template's format for tool calls, if it lists tools and has arguments in JSON."""
        prompt, whole = self._sample_call
        shared = re.sub(r"<[^>]*\Z", "", os.path.commonprefix([prompt, whole]))  # noqa: RUF071
        reply = reasoning.without_reasoning(whole[len(shared) :]).lstrip()
        found = re.match(r'([<\[{].*?)fname(.+?)\{\s*"akey":\s*"avalue"\s*}', reply, re.DOTALL)
        is_usable = found and "fname" in prompt and "call00001" not in found[0]
        return CallFormat(*found.groups()) if found and is_usable else None

    @property
    def _asks_for_hermes(self) -> bool:
        """Whether the template lists tools, and tells the model to call them in that format."""
        prompt, _ = self._sample_call
        return "fname" in prompt and HERMES.before.removesuffix('"') in prompt

    @cached_property
    def _sample_call(self) -> tuple[str, str]:
        """A prompt with one tool, before and after its call. Both are empty if it is refused."""
        takes = {"type": "object", "properties": {"akey": {"type": "string", "description": "It."}}}
        function = {"name": "fname", "description": "It.", "parameters": takes}
        made = {"name": "fname", "arguments": {"akey": "avalue"}}
        call = {"id": "call00001", "type": "function", "function": made}
        turns: list[Message] = [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "Ho", "tool_call_id": "call00001", "name": "fname"},
        ]
        options = {"tools": [{"type": "function", "function": function}]}
        try:
            return self._apply_template(turns[:1], options), self._apply_template(turns, options)
        except (TemplateError, TypeError, ValueError):
            return "", ""

    def encode_marked(self, text: str) -> list[int]:
        """Encode trusted text that follows other text, with control tokens for their names."""
        parts = enumerate(self._control_names.split(text))
        found = ([self._control[p]] if n % 2 else self._continuation(p)[0] for n, p in parts if p)
        return [token for tokens in found for token in tokens]

    def exceeds(self, texts: Sequence[str], tokens: int) -> bool:
        """Return whether the texts have far more than `tokens`, tokenising only what it must."""
        if sum(map(len, texts)) <= max(_SLICE, 2 * tokens):
            return False
        slices = (text[at : at + _SLICE] for text in texts for at in range(0, len(text), _SLICE))
        counts = accumulate(len(self._plain(each)[0]) - 2 for each in slices)
        return any(count > 1.1 * tokens for count in counts)

    def replies_in(self, prompt: Sequence[int]) -> list[str]:
        """Return the assistant's earlier replies in a prompt."""
        return self._reply.findall(self.decode(prompt))

    @cached_property
    def _reply(self) -> re.Pattern[str]:
        """A pattern that matches a reply by what the template writes around one."""
        turns = zip(("user", "assistant", "user"), "123", strict=True)
        marked = converse([{"role": role, "content": f"turn{n}turn"} for role, n in turns])
        try:
            text = self.decode(self.encode_prompt(marked).ids)
        except InputError:
            text = ""
        found = re.search("turn1turn(.+)turn2turn(.+)turn3turn", text, re.DOTALL)
        opening, closing = map(re.escape, found.groups()) if found else ("(?!)", "")
        return re.compile(f"{opening}(.*?){closing}", re.DOTALL)

    def sources(self, prompt: Sequence[int], documents: Sequence[str] = ()) -> Sources:
        return Sources(documents, self.plain(prompt), self.replies_in(prompt))

    def close_thinking(self, prompt: EncodedPrompt) -> EncodedPrompt:
        """Close a prompt's open thinking block, for an answer that is given without thinking."""
        closing = self.encode_answer(reasoning.skipping(self._end(prompt.ids)))[0]
        return EncodedPrompt(prompt.ids + closing, None, prompt.calls)

    def thinking_after(self, prompt: Sequence[int]) -> reasoning.Tags | None:
        """Return the tags of the thinking block that a tokenised prompt leaves open, if any."""
        return reasoning.opened_by(self._end(prompt))

    def _end(self, prompt: Sequence[int]) -> str:
        return self.decode(prompt[-_LONGEST_TAG:])

    def encode_answer(self, text: str) -> tuple[list[int], list[str]]:
        """Return the tokens of text that follows a prompt, and their pieces, which tile it."""
        ids: list[int] = []
        pieces: list[str] = []
        for place, stretch in enumerate(self._thinking_tags.split(text)):
            for part in filter(
                None, self._control_names.split(stretch) if place % 2 else [stretch]
            ):
                is_control = place % 2 and part in self._control
                found = ([self._control[part]], [part]) if is_control else self._continuation(part)
                ids += found[0]
                pieces += found[1]
        return ids, pieces

    @cached_property
    def _thinking_tags(self) -> re.Pattern[str]:
        """A pattern for the thinking tags that this model writes with control tokens."""
        own = [
            tags
            for tags in reasoning.KNOWN
            if {*_MARKER.findall("".join(tags))} <= {*self._control}
        ]
        return _any_of(tag for tags in own for tag in tags)

    def _continuation(self, text: str) -> tuple[list[int], list[str]]:
        """Encode text without SentencePiece's leading space, which a dummy prefix absorbs."""
        for anchor in ("\n", "\t", "|") if self._adds_space else ():
            lead = self._plain(anchor)[0]
            ids, offsets = self._plain(anchor + text)
            if lead and ids[: len(lead)] == lead:
                shifted = [(max(start - 1, 0), end - 1) for start, end in offsets[len(lead) :]]
                return ids[len(lead) :], tile(text, shifted)
        ids, offsets = self._plain(text)
        return ids, tile(text, offsets)

    @cached_property
    def _adds_space(self) -> bool:
        return self.decode(self._plain("a")[0] * 2).strip() != "aa"

    @cached_property
    def _start_tokens(self) -> list[int]:
        ids = self._marked("a", whole=True)
        return ids[: ids.index(self._plain("a")[0][0])]

    def _escape_controls(self, text: str) -> str:
        """Break up the names of control tokens, so that they pass through a template as text."""
        return self._control_names.sub(lambda name: name[0][0] + _BREAK + name[0][1:], text)

    def _encode_rendered(self, text: str) -> list[int]:
        if _BREAK not in text:
            return self._marked(text)
        ids = []
        for index, part in enumerate(self._control_names.split(text)):
            if index % 2:
                ids.append(self._control[part])
            elif part:
                ids += (self._continuation if index else self._plain)(part.replace(_BREAK, ""))[0]
        return ids

    def _render(self, messages: list[Message], options: dict[str, Any]) -> str:
        """Apply the template. Roles that it rejects, or silently drops, become the user's."""
        problem = "it leaves out a message"
        for roles in (), ("system",), ("tool",), ("system", "tool"):
            try:
                text = self._apply_template(_as_user(messages, roles), options)
            except (TemplateError, TypeError) as error:
                problem = first_line(error)
                continue
            if all(_is_rendered(message, text) for message in messages):
                for role in set(roles) - self._noticed:
                    logger.warning(
                        "This model has no %s role; that text goes in as the user's.", role
                    )
                self._noticed.update(roles)
                return text
        raise InputError(f"The model's chat template refuses this conversation: {problem}")


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _is_rendered(message: Message, text: str) -> bool:
    """Return whether a message is in the text, by its longest word: templates trim and escape."""
    if message["role"] not in ("system", "tool"):
        return True
    return max(re.findall(r"[A-Za-z0-9]+", message["content"]), key=len, default="") in text


def _as_user(messages: list[Message], roles: tuple[str, ...]) -> list[Message]:
    """Give the messages of `roles` to the user, joining user turns that then meet."""
    if not roles:
        return messages
    joined: list[Message] = []
    for message in messages:
        if "tool" in roles and message.get("tool_calls"):
            if not message["content"]:
                continue
            message = {"role": message["role"], "content": message["content"]}
        if message["role"] in roles:
            label = "Tool result:\n" if message["role"] == "tool" else ""
            message = {"role": "user", "content": label + message["content"]}
        if joined and joined[-1]["role"] == message["role"] == "user":
            message = {**message, "content": f"{joined.pop()['content']}\n\n{message['content']}"}
        joined.append(message)
    return joined


def _map_text(change: Callable[[str], str], value: Any) -> Any:
    """Apply `change` to every string in nested lists and dictionaries."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_map_text(change, item) for item in value]
    if isinstance(value, dict):
        return {_map_text(change, key): _map_text(change, item) for key, item in value.items()}
    return value
