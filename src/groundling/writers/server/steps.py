"""Give a server's log-probabilities to the text that they belong to.

They don't tile it: they may cover thinking or a stop string too, and lack parts of characters.
"""

import codecs
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from groundling.defaults import TOP
from groundling.engines.readings import Step
from groundling.json_values import Row, rows

_OPENING = 24  # characters by which a text is found among the tokens
_LONGEST_GAP = 8  # characters
_UNLIKELY = -9999.0  # what servers write for the log of 0


def unseen(text: str) -> Step:
    """A step of which nothing is known but its text."""
    return Step(0, text, 0.0, 0.0)


class StepAligner:
    def __init__(self) -> None:
        self._waiting: deque[Step] = deque()
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")

    def add(self, entries: Sequence[Row]) -> None:
        for entry in entries:
            with suppress(LookupError, TypeError, ValueError):
                raw = entry.get("bytes")
                text = self._decoder.decode(bytes(raw)) if isinstance(raw, list) else entry["token"]
                self._waiting.append(_step(str(text), entry))

    def clear(self) -> None:
        self._waiting.clear()

    def steps(self, text: str) -> list[Step]:
        """They tile the text. The tokens that come after it go on waiting."""
        self._skip_to(text)
        steps, place = [], 0
        while self._waiting and place < len(text):
            step = self._waiting.popleft()
            rest = text[place : place + len(step.text) + _LONGEST_GAP]
            if step.text.startswith(rest) and step.text != rest:  # the server holds its end back
                self._waiting.appendleft(replace(step, text=step.text[len(rest) :]))
                step = replace(step, text=rest)
            if step.text and (gap := rest.find(step.text)) >= 0:
                steps += [unseen(rest[:gap])] * bool(gap) + [step]
                place += gap + len(step.text)
        return steps + [unseen(text[place:])] * (place < len(text))

    def _skip_to(self, text: str) -> None:
        joined = "".join(step.text for step in self._waiting)
        if joined.startswith(text) or not text:
            return
        openings = (text[:size] for size in range(_OPENING, 2, -1) if text[:size] in joined)
        start = joined.rfind(text) if text in joined else joined.find(next(openings, text))
        while start > 0:
            step = self._waiting.popleft()
            if (start := start - len(step.text)) < 0:
                self._waiting.appendleft(replace(step, text=step.text[start:]))


def _step(text: str, entry: Row) -> Step:
    """A server that reports after greedy sampling calls all certain, and so tells nothing."""
    own = min(max(float(entry["logprob"]), _UNLIKELY), 0.0)
    given = [(str(e["token"]), e["logprob"]) for e in rows(entry.get("top_logprobs"))]
    top = sorted(((t, min(float(p), 0.0)) for t, p in given if p is not None), key=lambda t: -t[1])
    if not math.isfinite(own) or len(top) < 2 or not top[1][1] > _UNLIKELY:
        return unseen(text)
    return Step(0, text, -own, 0.0, top_logprobs=top[:TOP])
