"""Split text into sentences as it arrives.

Each possible boundary is judged once, from the text before it and the word after it. So a
boundary is final, and the result doesn't depend on how the text was cut into pieces.
"""

import re
from collections import Counter

import sentencex

from groundling.text.language import language_chances
from groundling.text.words import is_function_word

_CLOSERS = "\"'”’»)\\]*_」』）】"
_STOPS, _WIDE_STOPS = ".!?…।؟۔", "。！？｡"
_CANDIDATE = re.compile(
    rf"(?P<stop>(?<![{_STOPS}])[{_STOPS}]+[{_CLOSERS}]*(?=\s|\Z))"
    rf"|(?P<wide>[{_WIDE_STOPS}]+[{_CLOSERS}]*)|(?P<line>\n)"
)
_RUN = re.compile(rf"\s+|[{_STOPS}]+|[{_WIDE_STOPS}]+|[{_CLOSERS}]+|[`~]+")
_SPACE = re.compile(r"\s*")
_NEXT_WORD = re.compile(r"\S{1,11}(?=\s)|\S{12}")
_LIST_MARKER = re.compile(r"[#>*_\s-]*(?:\d{1,3}(?:\.\d+)*|[A-Za-z]|[ivx]+|[IVX]+)\.[*_]*")
_INITIALS = re.compile(r"(?<![\w.])(?!U\.[SKN]\.|D\.C\.|[AB]\.[CD]\.|[AP]\.M\.)(?:[A-Z]\.){2,3}\Z")
_GOES_ON_IN_GERMAN = re.compile(  # an ordinal, or an abbreviation that sentencex lacks
    r"(?i)\b(?:(?:[ai]m|[vz][ou][mr]|ab|bis|und|\w*de[mnrs]|das|die) \d\d?"
    r"|inkl|exkl|zzgl|max|mind|gem|bspw|tel|abs)\.\Z"
)
_ABBREVIATING = "de", "es", "fr", "pt"  # the languages whose abbreviations are known too
_PLAINLY_ENGLISH = re.compile(r"(?i)\b(?:the|and|you|to|of|is|with)\b")  # spares the identifier
_FENCE = re.compile(r"`{3,}|~{3,}")
_FENCE_MARKS = re.compile(r"(?P<marks>[`~]+)(?P<line_end>[ \t\r]*\n\s*(?=\S))?")
_QUOTE = re.compile(r'(?<!\d)"|"(?=\w)')  # not the mark for inches
_PAIRS = {"“": "”", "(": ")", "「": "」", "『": "』", "«": "»"}
# A quote or bracket that stays open for longer than this was probably never meant to close.
_LONGEST_QUOTE = 240
_KEPT = 256  # characters before a possible boundary; more than any rule reads
_PIECE = 1024  # characters that are scanned at once


class SentenceSplitter:
    """Feed it pieces of text; it returns the offsets at which new sentences begin.

    It keeps only the end of a long sentence, so its work is linear in the text's length.
    """

    def __init__(self, offset: int = 0) -> None:
        self._text = ""  # the open sentence, or its end
        self._offset = offset  # of `_text` in the whole
        self._end = offset  # of all that was fed
        self._held: list[str] = []  # pieces that come after `_text`, and can decide nothing yet
        self._waiting = 0  # characters at the end of `_text` that may open a new sentence
        self._open_sentence(0)

    @property
    def settled(self) -> int:
        """Every boundary before this offset has been returned."""
        return self._end - self._waiting

    def feed(self, piece: str, *, final: bool = False) -> list[int]:
        """Add text. With `final`, judge what was waiting for more."""
        starts = []
        for cut in range(0, len(piece), _PIECE):
            last = (self._held[-1] if self._held else self._text)[-1:]
            self._held.append(part := piece[cut : cut + _PIECE])
            self._end += len(part)
            if self._waiting or not _RUN.fullmatch(last + part):
                starts += self._scan(final=False)
        return starts + self._scan(final=True) if final else starts

    def _scan(self, final: bool) -> list[int]:
        self._text, self._held, starts = self._text + "".join(self._held), [], []
        while (start := self._next_start(final)) is not None:
            self._open_sentence(start)
            starts.append(self._offset)
        self._shorten()
        return starts

    def _open_sentence(self, start: int) -> None:
        self._text, self._offset = self._text[start:], self._offset + start
        self._judged = 0  # every candidate in `_text` before this has been ruled out
        self._fence = ""  # the marks with which it opens, if it is a block of code
        self._dropped: Counter[str] = Counter()  # the characters that `_text` has lost

    def _shorten(self) -> None:
        """Drop the start of the sentence, as far as no boundary depends on it."""
        cut = len(self._text[: self._judged].rstrip()) - _KEPT
        if cut > 0 and self._text != self._fence:  # a fence that ends the text may still grow
            self._dropped.update(self._text[:cut])
            self._text, self._offset = self._text[cut:], self._offset + cut
            self._judged -= cut

    def _next_start(self, final: bool) -> int | None:
        if not self._dropped:
            if self._text[:1].isspace():
                self._open_sentence(_skip_space(self._text, 0))
            if fence := _FENCE.match(self._text):
                self._fence, self._judged = fence[0], max(self._judged, fence.end() + 1)
        text, self._waiting = self._text, 0
        if self._fence:
            return self._after_code()
        while candidate := _CANDIDATE.search(text, self._judged):
            start = _skip_space(text, candidate.end())
            wait_for = _NEXT_WORD.match(text, start) if candidate["stop"] else None
            if start == len(text) or (candidate["stop"] and not wait_for and not final):
                self._judged, self._waiting = candidate.start(), len(text) - start
                return None
            word = wait_for[0] if wait_for else text[start : start + 12]
            if _is_boundary(text[:start], candidate, word, self._dropped):
                return start
            self._judged = candidate.end()
        self._judged = len(text)
        return None

    def _after_code(self) -> int | None:
        """Return where the text goes on after the line that closes a fenced block, if it does."""
        for found in _FENCE_MARKS.finditer(self._text, self._judged):
            if found["line_end"] and self._fence in found["marks"]:
                return found.end()
        self._judged = max(self._judged, len(self._text.rstrip().rstrip("`~")))
        return None


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _is_boundary(before: str, candidate: re.Match[str], word: str, dropped: Counter[str]) -> bool:
    """Return whether a sentence ends with `before`, when `word` comes next."""
    sentence = before.rstrip()
    gap = before[len(sentence) :]
    if "\n" in gap:
        wrapped = gap.count("\n") == 1 and word[0].islower() and candidate["line"]
        return not (wrapped and (sentence[-1].isalnum() or sentence[-1] == ","))
    if _is_open(sentence, dropped) or (len(sentence) < _KEPT and _LIST_MARKER.fullmatch(sentence)):
        return False
    if candidate["wide"]:
        return True
    if word[0].islower() and (not sentence.endswith(".") or sentence.endswith("..")):
        return False  # `"Why?" she asked`, `well... maybe`
    if _INITIALS.search(sentence[-12:]) and not is_function_word(word.rstrip(",")):
        return False  # `J.D. Salinger`
    tail = " ".join(re.sub(rf"[{_CLOSERS}(\[“‘]", "", sentence[-80:]).split()[-3:])
    if not _ends_in("en", tail, word):
        return False
    sample = f"{sentence[-120:]} {word}"
    if _PLAINLY_ENGLISH.search(sample):
        return True
    going_on = [code for code in _ABBREVIATING if not _ends_in(code, tail, word)]
    chances = language_chances(sample) if going_on else {}
    return sum(chances[code] for code in going_on) < 0.5


def _ends_in(language: str, tail: str, word: str) -> bool:
    """sentencex knows a language's abbreviations and initials.

    It sees only the last words, stripped of quotes and emphasis, because its verdict on those
    changes with text that is yet to come.
    """
    if language == "de" and _GOES_ON_IN_GERMAN.search(tail):
        return False
    lead = f"so {tail} "
    found = sentencex.get_sentence_boundaries(language, lead + word)
    return any(len(lead) - 1 <= sentence["start_index"] <= len(lead) for sentence in found)


def _is_open(sentence: str, dropped: Counter[str]) -> bool:
    """Return whether the sentence ends inside a quote, a bracket or inline code."""
    near = max(0, len(sentence) - _LONGEST_QUOTE)
    quotes = [found.start() for found in _QUOTE.finditer(sentence, near)]
    opened = [
        sentence.rfind(left, near)
        for left, right in _PAIRS.items()
        if sentence.rfind(left, near) > sentence.rfind(right, near)
    ]
    if quotes and (dropped['"'] + sentence.count('"')) % 2:
        opened.append(quotes[-1])
    if "`" in sentence[near:] and (dropped["`"] + sentence.count("`")) % 2:
        opened.append(sentence.rfind("`"))
    return any(len(sentence) - position < _LONGEST_QUOTE for position in opened)


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """Narrow a span to leave out the white space at its ends."""
    piece = text[start:end]
    return start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each sentence of a finished text."""
    starts = [0, *SentenceSplitter().feed(text, final=True)]
    spans = (trimmed(text, *span) for span in zip(starts, [*starts[1:], len(text)], strict=True))
    return [(start, end) for start, end in spans if start < end]
