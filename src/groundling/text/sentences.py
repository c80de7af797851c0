"""Split text into sentences as it arrives.

Each possible boundary is judged once, from the text before it and the word after it. So a
boundary is final, and the result doesn't depend on how the text was cut into pieces.
"""

import re

import sentencex

from groundling.text.words import is_function_word

_CLOSERS = "\"'”’»)\\]*_」』）】"
_STOPS = ".!?…।؟۔"
_CANDIDATE = re.compile(
    rf"(?P<stop>(?<![{_STOPS}])[{_STOPS}]+[{_CLOSERS}]*(?=\s|\Z))"
    rf"|(?P<wide>[。！？｡]+[{_CLOSERS}]*)|(?P<line>\n)"
)
_SPACE = re.compile(r"\s*")
_NEXT_WORD = re.compile(r"\S{1,11}(?=\s)|\S{12}")
_LIST_MARKER = re.compile(r"[#>*_\s-]*(?:\d{1,3}(?:\.\d+)*|[A-Za-z]|[ivx]+|[IVX]+)\.[*_]*")
_INITIALS = re.compile(r"(?<![\w.])(?!U\.[SKN]\.|D\.C\.|[AB]\.[CD]\.|[AP]\.M\.)(?:[A-Z]\.){2,3}\Z")
_FENCE = re.compile(r"`{3,}|~{3,}")
_QUOTE = re.compile(r'(?<!\d)"|"(?=\w)')  # not the mark for inches
_PAIRS = {"“": "”", "(": ")", "「": "」", "『": "』", "«": "»"}
# A quote or bracket that stays open for longer than this was probably never meant to close.
_LONGEST_QUOTE = 240
_PIECE = 2**14  # characters


class SentenceSplitter:
    """Feed it pieces of text; it returns the offsets at which new sentences begin."""

    def __init__(self, offset: int = 0) -> None:
        self._text = ""  # from the start of the open sentence
        self._offset = offset  # of `_text` in the whole
        self._judged = 0  # every candidate in `_text` before this has been ruled out
        self._waiting = 0  # characters at the end of `_text` that may open a new sentence

    @property
    def settled(self) -> int:
        """Every boundary before this offset has been returned."""
        return self._offset + len(self._text) - self._waiting

    def feed(self, piece: str, *, final: bool = False) -> list[int]:
        """Add text. With `final`, judge what was waiting for more."""
        self._text += piece
        starts = []
        while (start := self._next_start(final)) is not None:
            self._text, self._offset, self._judged = self._text[start:], self._offset + start, 0
            starts.append(self._offset)
        return starts

    def _next_start(self, final: bool) -> int | None:
        text, self._waiting = self._text, 0
        first = _skip_space(text, 0)
        if fence := _FENCE.match(text, first):
            return self._after_code(fence)
        while candidate := _CANDIDATE.search(text, max(self._judged, first)):
            start = _skip_space(text, candidate.end())
            wait_for = _NEXT_WORD.match(text, start) if candidate["stop"] else None
            if start == len(text) or (candidate["stop"] and not wait_for and not final):
                self._judged, self._waiting = candidate.start(), len(text) - start
                return None
            word = wait_for[0] if wait_for else text[start : start + 12]
            if _is_boundary(text[first:start], candidate, word):
                return start
            self._judged = candidate.end()
        self._judged = len(text)
        return None

    def _after_code(self, fence: re.Match[str]) -> int | None:
        """A fenced block is one sentence, up to the end of the line that closes it."""
        closing = re.compile(rf"{fence[0]}[`~]*[ \t\r]*\n\s*(?=\S)")
        found = closing.search(self._text, fence.end() + 1)
        return found.end() if found else None


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _is_boundary(before: str, candidate: re.Match[str], word: str) -> bool:
    """Does a sentence end with `before`, when `word` comes next?"""
    sentence = before.rstrip()
    gap = before[len(sentence) :]
    if "\n" in gap:
        wrapped = gap.count("\n") == 1 and word[0].islower() and candidate["line"]
        return not (wrapped and (sentence[-1].isalnum() or sentence[-1] == ","))
    if _is_open(sentence) or _LIST_MARKER.fullmatch(sentence):
        return False
    if candidate["wide"]:
        return True
    if word[0].islower() and (not sentence.endswith(".") or sentence.endswith("..")):
        return False  # `"Why?" she asked`, `well... maybe`
    if _INITIALS.search(sentence[-12:]) and not is_function_word(word.rstrip(",")):
        return False  # `J.D. Salinger`
    # sentencex knows abbreviations and initials. It sees only the last words, stripped of quotes
    # and emphasis, because its verdict on those changes with text that is yet to come.
    tail = " ".join(re.sub(rf"[{_CLOSERS}(\[“‘]", "", sentence[-80:]).split()[-3:])
    lead = f"so {tail} "
    found = sentencex.get_sentence_boundaries("en", lead + word)
    return any(len(lead) - 1 <= sentence["start_index"] <= len(lead) for sentence in found)


def _is_open(sentence: str) -> bool:
    """Does the text end inside a quote, a bracket or inline code?"""
    near = max(0, len(sentence) - _LONGEST_QUOTE)
    quotes = [found.start() for found in _QUOTE.finditer(sentence, near)]
    opened = [
        sentence.rfind(left, near)
        for left, right in _PAIRS.items()
        if sentence.rfind(left, near) > sentence.rfind(right, near)
    ]
    if quotes and sentence.count('"') % 2:
        opened.append(quotes[-1])
    if "`" in sentence[near:] and sentence.count("`") % 2:
        opened.append(sentence.rfind("`"))
    return any(len(sentence) - position < _LONGEST_QUOTE for position in opened)


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """Narrow a span to leave out the white space at its ends."""
    piece = text[start:end]
    return start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of each sentence of a finished text."""
    splitter, starts = SentenceSplitter(), [0]
    for cut in range(0, len(text), _PIECE):  # whole, it would be copied once for every sentence
        starts += splitter.feed(text[cut : cut + _PIECE], final=cut + _PIECE >= len(text))
    spans = (trimmed(text, *span) for span in zip(starts, [*starts[1:], len(text)], strict=True))
    return [(start, end) for start, end in spans if start < end]
