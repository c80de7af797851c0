"""Split an answer that may be JSON or end in calls: prose into sentences, data into values."""

import json
import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field

from groundling.text.calls import CallFormat
from groundling.text.sentences import SentenceSplitter

_OPENS_JSON = re.compile(r'\s*(?:```json\s*)?(?=\{\s*"|\[\s*["{])')
_MAY_OPEN_JSON = re.compile(r"\s*(?:`{0,3}|```(?:j|js|jso)|(?:```json\s*)?(?:[{\[]\s*)?)")
_AFTER_JSON = re.compile(r"[\s`]*")
_PLAIN_KEY = re.compile(r"[^\W\d]\w*")
_SENTENCE_WORDS = 6  # a value with so many is checked as a sentence, without its key
_MAX_PATH_DEPTH = 32
_LONGEST_OPENING = 1024  # characters, within which JSON or a call shows that it has begun


@dataclass
class JsonValue:
    """A string, number or boolean in an answer's JSON, and its span without any quotes."""

    path: str
    key: str  # the nearest that it stands under
    subject: str  # the first text of its object, which mostly names it
    is_argument: bool
    start: int
    end: int = -1  # while it is open

    def claim(self, text: str) -> str:
        """Return the value as a sentence for the verifier. `text` is its span of the answer."""
        text = _unescaped(text).strip()
        key = " ".join(re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])", self.key)).lower()
        if not key or len(text.split()) >= _SENTENCE_WORDS:
            return text
        told = {"true": f"{key}: yes", "false": f"{key}: no"}.get(text, f"the {key} is {text}")
        return f"{self.subject}: {told}." if self.subject else f"{told[0].upper()}{told[1:]}."


def _unescaped(text: str) -> str:
    with suppress(ValueError):
        return json.loads(f'"{text}"', strict=False).encode(errors="replace").decode()
    return text


@dataclass
class _Level:
    is_object: bool
    key: str = ""
    index: int = 0
    wants_key: bool = True
    subject: str = ""

    @property
    def step(self) -> str:
        if not self.is_object:
            return f"[{self.index}]"
        return f".{self.key if _PLAIN_KEY.fullmatch(self.key) else json.dumps(self.key)}"


@dataclass
class _JsonReader:
    """An incremental JSON reader, which tolerates invalid and unfinished JSON."""

    values: list[JsonValue]
    prefix: str = ""
    is_closed: bool = False
    _levels: list[_Level] = field(default_factory=list)
    _letters: list[str] | None = None  # of the text or bare word in hand
    _is_quoted: bool = False
    _is_escaped: bool = False

    def read(self, sign: str, place: int) -> None:
        if self._letters is not None:
            is_end = sign == '"' if self._is_quoted else sign in ",]}" or sign.isspace()
            if self._is_escaped or not is_end:
                self._is_escaped = self._is_quoted and sign == "\\" and not self._is_escaped
                self._letters.append(sign)
                return
            self.close(place)
            if self._is_quoted:
                return
        self._structure(sign, place)

    def close(self, place: int) -> None:
        if self._letters is None:
            return
        text, level, self._letters = "".join(self._letters), self._levels[-1], None
        if level.is_object and level.wants_key:
            level.key, level.wants_key = _unescaped(text), False
        elif not text.strip() or (text == "null" and not self._is_quoted):
            self.values.pop()
        else:
            self.values[-1].end = place
            if self._is_quoted and level.is_object and len(text.split()) < _SENTENCE_WORDS:
                level.subject = level.subject or _unescaped(text)

    def _structure(self, sign: str, place: int) -> None:
        if sign in "{[":
            self._levels.append(_Level(sign == "{"))
        elif not self._levels or sign == ":" or sign.isspace():
            return
        elif sign in "}]":
            self._levels.pop()
            self.is_closed = not self._levels
        elif sign == ",":
            self._levels[-1].index += 1
            self._levels[-1].wants_key = True
        else:
            self._is_quoted = sign == '"'
            self._letters = [] if self._is_quoted else [sign]
            if not (self._levels[-1].is_object and self._levels[-1].wants_key):
                self.values.append(self._opened(place + self._is_quoted))

    def _opened(self, start: int) -> JsonValue:
        levels = self._levels[:_MAX_PATH_DEPTH]
        path = (self.prefix + "".join(level.step for level in levels)).removeprefix(".")
        inner = next((level for level in levels[::-1] if level.is_object), _Level(True))
        return JsonValue(path, inner.key, inner.subject, bool(self.prefix), start)


class AnswerSplitter:
    """Splits a streamed answer as `SentenceSplitter` does, but JSON and tool calls by value.

    An answer is JSON if it opens as such. With `calls`, all from the first call on is data.
    """

    def __init__(self, offset: int = 0, calls: CallFormat | None = None) -> None:
        self._calls, self._count = calls, 0
        self._rest, self._offset = "", offset  # what hasn't been dealt with, and where it begins
        self._step = self._opening
        self._prose, self._json = SentenceSplitter(offset), _JsonReader([])
        self._values: list[JsonValue] = []
        self._edges: list[int] = []  # where data begins, ends, begins again
        self._given = 0  # values whose end has been returned

    @property
    def settled(self) -> int:
        return self._prose.settled if self._step == self._in_prose else self._offset

    def feed(self, piece: str, *, final: bool = False) -> list[int]:
        self._rest += piece
        starts, step = [], None
        while step != self._step:
            starts += (step := self._step)(final)
        return starts

    def is_data(self, place: int) -> bool:
        return bool(self._edges and bisect_right(self._edges, place) % 2)

    def value_before(self, end: int) -> JsonValue | None:
        """Return the last value that begins before `end`, if any."""
        index = bisect_right(self._values, end - 1, key=lambda value: value.start)
        return self._values[index - 1] if index else None

    def _take(self, count: int) -> str:
        taken, self._rest = self._rest[:count], self._rest[count:]
        self._offset += count
        return taken

    def _opening(self, final: bool) -> list[int]:
        opening = self._rest[:_LONGEST_OPENING]
        is_due = final or len(opening) == _LONGEST_OPENING
        trigger, text = self._calls.trigger if self._calls else None, opening.lstrip()
        if trigger and (text.startswith(trigger) or trigger.startswith(text)):
            self._step = self._in_prose if is_due or text.startswith(trigger) else self._step
        elif found := _OPENS_JSON.match(opening):
            self._edges.append(self._offset)
            self._take(found.end())
            self._json, self._step = _JsonReader(self._values), self._in_json
        elif is_due or not _MAY_OPEN_JSON.fullmatch(opening):
            self._step = self._in_prose
        return []

    def _in_prose(self, final: bool) -> list[int]:
        if not self._calls:
            return self._prose.feed(self._take(len(self._rest)), final=final)
        trigger, text = self._calls.trigger, self._rest
        if trigger not in text:
            free = len(text) if final else self._calls.free(text)
            return self._prose.feed(self._take(free), final=final)
        starts = self._prose.feed(self._take(text.index(trigger)), final=True)
        self._edges.append(self._offset)
        self._step = self._between_calls
        return [*starts, self._offset]

    def _between_calls(self, final: bool) -> list[int]:
        assert self._calls
        if head := self._calls.head.search(self._rest):
            self._take(head.end())
            self._json = _JsonReader(self._values, f"tool_calls[{self._count}]")
            self._count, self._step = self._count + 1, self._in_json
        else:
            self._take(max(len(self._rest) - _LONGEST_OPENING, 0))
        return []

    def _in_json(self, final: bool) -> list[int]:
        read = 0
        while read < len(self._rest) and not self._json.is_closed:
            self._json.read(self._rest[read], self._offset + read)
            read += 1
        self._take(read)
        if final:
            self._json.close(self._offset)
        if self._json.is_closed:
            self._step = self._between_calls if self._count else self._after_json
        ends = [value.end for value in self._values[self._given :] if value.end >= 0]
        self._given += len(ends)
        return ends

    def _after_json(self, final: bool) -> list[int]:
        fence = _AFTER_JSON.match(self._rest)
        self._take(fence.end() if fence else 0)
        if not self._rest:
            return []
        self._edges.append(self._offset)
        self._prose, self._step = SentenceSplitter(self._offset), self._opening
        return [self._offset]
