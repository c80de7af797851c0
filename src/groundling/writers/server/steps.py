"""Give a server's log-probabilities to the text that they belong to.

They don't tile it: they may cover thinking or a stop string too, and lack parts of characters.
"""

import codecs
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from groundling.conversation import valid_text
from groundling.defaults import TOP
from groundling.engines.readings import Step, unseen
from groundling.json_values import Row, rows
from groundling.protocols.dialects import Delta, call_name
from groundling.text.calls import HERMES

_OPENING = 24  # characters by which a text is found among the tokens
_LONGEST_GAP = 8  # characters
_UNLIKELY = -9999.0  # what servers write for the log of 0


class ReplySteps:
    """Turns one choice's deltas into steps. Tool calls follow the text, written in one format."""

    def __init__(self, alternatives: int = 0) -> None:
        self._aligner, self._has_text = StepAligner(alternatives), False
        self._calls: dict[int, tuple[list[str], list[Step]]] = {}
        self.has_placeholders = False

    def push(self, delta: Delta) -> list[Step]:
        self.has_placeholders |= any(map(_is_placeholder, delta.logprobs))
        self._aligner.add(delta.logprobs)
        steps = self._aligner.steps(valid_text(delta.text, "The answer"))
        self._has_text |= bool(steps)
        for call in delta.calls:
            names, arguments = self._calls.setdefault(call.number, ([], []))
            names.append(valid_text(call.name, "A tool call"))
            arguments += self._aligner.steps(valid_text(call.arguments, "A tool call"))
        if delta.reasoning and not delta.text:
            self._aligner.clear()
        return steps

    def finish(self) -> list[Step]:
        steps: list[Step] = []
        for names, arguments in self._calls.values():
            gap = "\n" if steps or self._has_text else ""
            steps.append(unseen(f"{gap}{HERMES.before}{call_name(names)}{HERMES.between}"))
            steps += [*(arguments or [unseen("{}")]), unseen(HERMES.after)]
        return steps


def _is_placeholder(entry: Row) -> bool:
    """llama-server calls a token from speculative decoding certain, and gives it no alternative."""
    return entry.get("logprob") == 0 and entry.get("top_logprobs") == []


class StepAligner:
    def __init__(self, alternatives: int = 0) -> None:
        self._alternatives = alternatives  # that each step keeps for the client
        self._waiting: deque[Step] = deque()
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")

    def add(self, entries: Sequence[Row]) -> None:
        for entry in entries:
            with suppress(LookupError, TypeError, ValueError):
                raw = entry.get("bytes")
                text = self._decoder.decode(bytes(raw)) if isinstance(raw, list) else entry["token"]
                self._waiting.append(_step(str(text), entry, self._alternatives))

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
                self._waiting.appendleft(_part(step, step.text[len(rest) :]))
                step = _part(step, rest)
            if step.text and (gap := rest.find(step.text)) >= 0:
                steps += [unseen(rest[:gap]), step] if gap else [step]
                place += gap + len(step.text)
        return [*steps, unseen(text[place:])] if place < len(text) else steps

    def _skip_to(self, text: str) -> None:
        joined = "".join(step.text for step in self._waiting)
        if joined.startswith(text) or not text:
            return
        openings = (text[:size] for size in range(_OPENING, 2, -1) if text[:size] in joined)
        start = joined.rfind(text) if text in joined else joined.find(next(openings, text))
        while start > 0:
            step = self._waiting.popleft()
            if (start := start - len(step.text)) < 0:
                self._waiting.appendleft(_part(step, step.text[start:]))


def _part(step: Step, text: str) -> Step:
    return replace(step, text=text, alternatives=())


def _step(text: str, entry: Row, alternatives: int) -> Step:
    """A server that reports after greedy sampling calls all certain, and so tells nothing."""
    own = min(max(float(entry["logprob"]), _UNLIKELY), 0.0)
    given = [(str(e["token"]), e["logprob"]) for e in rows(entry.get("top_logprobs"))]
    top = sorted(((t, min(float(p), 0.0)) for t, p in given if p is not None), key=lambda t: -t[1])
    if not math.isfinite(own) or len(top) < 2 or not top[1][1] > _UNLIKELY:
        return unseen(text)
    return Step(0, text, -own, 0.0, alternatives=top[:alternatives], top_logprobs=top[:TOP])
