"""Our `Tokenizer` interface over a GGUF file's own tokenizer and chat template."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import llama_cpp as llama

from groundling.conversation import Message
from groundling.engines.llamacpp.weights import Weights
from groundling.engines.templates import render
from groundling.engines.tokenizer import Tokenizer


class LlamaTokenizer(Tokenizer):
    def __init__(self, weights: Weights) -> None:
        self._weights, self._pieces = weights, dict[int, bytes]()
        self._vocab = vocab = llama.llama_model_get_vocab(weights.pointer)
        self.size: int = llama.llama_vocab_n_tokens(vocab)
        self._hidden = {t for t in range(self.size) if llama.llama_vocab_is_control(vocab, t)}
        named = {
            "bos_token": llama.llama_vocab_bos(vocab),
            "eos_token": llama.llama_vocab_eos(vocab),
        }
        named = {name: token for name, token in named.items() if token >= 0}
        self._named = {name: self.decode([token]) for name, token in named.items()}
        self.end_tokens = frozenset(
            t for t in {*self._hidden, *named.values()} if llama.llama_vocab_is_eog(vocab, t)
        )
        self._template = weights.metadata("tokenizer.chat_template")
        super().__init__({self.decode([t]): t for t in self._hidden}, bool(self._template))

    def decode(self, ids: Sequence[int]) -> str:
        """Decode piece by piece, since `llama_detokenize` drops spaces before punctuation."""
        return b"".join(map(self._piece, ids)).decode(errors="replace")

    def plain(self, ids: Sequence[int]) -> str:
        return self.decode([token for token in ids if token not in self._hidden])

    def _plain(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the ids and their character offsets, which llama.cpp doesn't give."""
        raw = text.encode()
        pieces = list(map(self._piece, ids := self._tokenise(raw, False, False)))
        joined = b"".join(pieces)
        added = len(joined) - len(raw) if joined.endswith(raw) else 0  # SentencePiece's space
        # By place in the bytes, how many whole characters lie before it.
        whole = [*(n - 1 for n in accumulate(int(byte >> 6 != 0b10) for byte in raw)), len(text)]
        ends = accumulate(map(len, pieces), initial=-added)
        return ids, list(pairwise(whole[min(max(end, 0), len(raw))] for end in ends))

    def _marked(self, text: str, *, whole: bool = False) -> list[int]:
        return self._tokenise(text.encode(), whole, True)

    def _apply_template(self, messages: list[Message], options: dict[str, Any]) -> str:
        return render(self._template, messages, self._named | options)

    def for_grammars(self, size: int) -> Any:
        from llguidance.llamacpp import lltokenizer_from_vocab

        return lltokenizer_from_vocab(self._vocab, size)

    def _tokenise(self, raw: bytes, whole: bool, marked: bool) -> list[int]:
        room = len(raw) + 8
        while True:
            tokens = (llama.llama_token * room)()
            count = llama.llama_tokenize(self._vocab, raw, len(raw), tokens, room, whole, marked)
            if count >= 0:
                return tokens[:count]
            room = -count

    def _piece(self, token: int) -> bytes:
        if token not in self._pieces:
            size = -llama.llama_token_to_piece(self._vocab, token, None, 0, 0, True)
            buffer = ctypes.create_string_buffer(size)
            llama.llama_token_to_piece(self._vocab, token, buffer, size, 0, True)
            self._pieces[token] = buffer.raw
        return self._pieces[token]
