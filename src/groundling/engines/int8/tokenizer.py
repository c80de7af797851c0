"""A transformers tokenizer's own backend and chat template, which load without transformers."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import tokenizers

from groundling.conversation import Message
from groundling.engines.hf.tokenizer import TransformersTokenizer
from groundling.engines.templates import render
from groundling.engines.tokenizer import Tokenizer


class Vocabulary(TypedDict):
    backend: str  # as JSON
    templates: dict[str, str]  # by name
    named: dict[str, Any]  # the special tokens, as templates see them


def vocabulary_of(tokenizer: Any) -> Vocabulary:
    given = tokenizer.chat_template or {}
    templates = given if isinstance(given, dict) else {"default": given}
    backend, named = tokenizer.backend_tokenizer.to_str(), tokenizer.special_tokens_map
    return Vocabulary(backend=backend, templates=templates, named=named)


class BackendTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary, original: Callable[[], Any]) -> None:
        self._backend = backend = tokenizers.Tokenizer.from_str(vocabulary["backend"])
        self._templates, self._named = vocabulary["templates"], vocabulary["named"]
        self._original, self._lock = original, threading.Lock()
        backend.no_truncation()
        backend.no_padding()
        added = backend.get_added_tokens_decoder().items()
        control = {token.content: id_ for id_, token in added if token.special}
        super().__init__(control, "default" in self._templates)

    @property
    def end_of_turn(self) -> int | None:
        name = self._named.get("eos_token")
        return self._backend.token_to_id(name) if name and self.is_chat else None

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=False)

    def plain(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=True)

    def _plain(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        encoded = self._tokenise(text, as_text=True, whole=False)
        return encoded.ids, encoded.offsets

    def _marked(self, text: str, *, whole: bool = False) -> list[int]:
        return self._tokenise(text, as_text=False, whole=whole).ids

    def _apply_template(self, messages: list[Message], options: dict[str, Any]) -> str:
        name = "tool_use" if "tools" in options and "tool_use" in self._templates else "default"
        return render(self._templates[name], messages, self._named | options)

    def for_grammars(self, size: int) -> Any:
        return TransformersTokenizer(self._original()).for_grammars(size)

    def _tokenise(self, text: str, as_text: bool, whole: bool) -> Any:
        with self._lock:  # only a batch is encoded without holding the other threads up
            self._backend.encode_special_tokens = as_text
            return self._backend.encode_batch([text], add_special_tokens=whole)[0]
