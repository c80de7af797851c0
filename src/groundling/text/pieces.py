"""Give each token its piece of the text, so that the pieces join to exactly that text."""

from collections.abc import Callable, Sequence

LETTER = "[0-9A-Za-zÀ-ɏͰ-ԯ]"  # a pattern, for the scripts that put spaces between words
_INCOMPLETE = "\ufffd"
_CONTEXT = 6  # tokens; more than the longest character needs


class Detokenizer:
    """Turn generated tokens into pieces, holding a character back until all its bytes are in.

    Tokens are decoded after those before them, since many tokenizers drop a leading space.
    """

    def __init__(self, decode: Callable[[Sequence[int]], str], prompt: Sequence[int]) -> None:
        self._decode = decode
        self._restart(prompt)

    def push(self, token: int) -> str:
        self._tokens.append(token)
        text = self._decode(self._tokens)
        piece = text.rstrip(_INCOMPLETE)[self._given :]
        self._given += len(piece)
        if len(self._tokens) > 4 * _CONTEXT and not text.endswith(_INCOMPLETE):
            self._restart(self._tokens)
        return piece

    def _restart(self, tokens: Sequence[int]) -> None:
        # Begin on a whole character: one stray byte makes some decoders spoil a whole run of bytes.
        tails = [list(tokens[-size:]) for size in range(_CONTEXT, 0, -1)]
        self._tokens = next((t for t in tails if _INCOMPLETE not in self._decode(t)), tails[0])
        self._given = len(self._decode(self._tokens))


def tile(text: str, offsets: Sequence[tuple[int, int]]) -> list[str]:
    """Cut `text` as `Detokenizer` would, by a tokenizer's offsets, which may overlap or skip."""
    pieces, start = [], 0
    for index, (_, end) in enumerate(offsets):
        end = end or int(text.startswith(" "))  # trimmed offsets give an opening space no length
        end = min(end, offsets[index + 1][0]) if index + 1 < len(offsets) else len(text)
        pieces.append(text[start:end])
        start = max(start, end)
    return pieces
