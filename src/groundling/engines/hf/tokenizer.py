"""Our `Tokenizer` interface over a transformers tokenizer."""

import threading
from collections.abc import Sequence
from typing import Any

from groundling.conversation import Message
from groundling.engines.tokenizer import Tokenizer
from groundling.errors import ModelError


class TransformersTokenizer(Tokenizer):
    def __init__(self, tokenizer: Any) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise ModelError(
                "groundling needs the model's fast tokenizer, which gives character offsets. "
                "Load it with AutoTokenizer, from a folder or repository with a tokenizer.json."
            )
        added = tokenizer.added_tokens_decoder.items()
        control = {token.content: id_ for id_, token in added if token.special}
        super().__init__(control, bool(tokenizer.chat_template))
        self._tokenizer, self._lock = tokenizer, threading.Lock()

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def plain(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(
            list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def _plain(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        encoded = self._tokenise(
            text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )
        return encoded["input_ids"], encoded["offset_mapping"]

    def _marked(self, text: str, *, whole: bool = False) -> list[int]:
        return self._tokenise(text, add_special_tokens=whole)["input_ids"]

    def _apply_template(self, messages: list[Message], options: dict[str, Any]) -> str:
        return self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **options
        )

    def for_grammars(self, size: int) -> Any:
        from llguidance.hf import from_tokenizer

        with self._lock:
            return from_tokenizer(self._tokenizer, max(size, len(self._tokenizer)))

    def _tokenise(self, text: str, **options: bool) -> Any:
        with self._lock:  # transformers keeps a call's options in the tokenizer
            return self._tokenizer(text, verbose=False, **options)
