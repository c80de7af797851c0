"""Keep a model's thinking block apart from its answer."""

from enum import Enum, auto
from typing import Generic, TypeVar

OPEN, CLOSE = "<think>", "</think>"

T = TypeVar("T")


def opens_reasoning(prompt: str) -> bool:
    """Does this rendered prompt leave the model inside a thinking block?"""
    return prompt.rstrip().endswith(OPEN)


def without_reasoning(text: str) -> str:
    """The answer in a finished reply. One that ends inside its thinking block has none."""
    if CLOSE in text:
        return text.partition(CLOSE)[2].lstrip()
    return "" if text.lstrip().startswith(OPEN) else text


class _Phase(Enum):
    UNDECIDED = auto()
    THINKING = auto()
    CLOSED = auto()  # white space after the block isn't part of the answer
    ANSWERING = auto()


class ReasoningFilter(Generic[T]):
    """Route pieces of text, each with a payload, to the thinking block or to the answer."""

    def __init__(self, opened: bool) -> None:
        self._phase = _Phase.THINKING if opened else _Phase.UNDECIDED
        self._held: list[tuple[str, T]] = []  # the start of what may be the opening tag
        self._tail = ""  # the start of what may be the closing tag

    def push(self, piece: str, payload: T) -> tuple[str, list[tuple[str, T]]]:
        """Return the thinking, and the pieces of the answer, that are now certain."""
        thought = ""
        if self._phase is _Phase.UNDECIDED:
            self._held.append((piece, payload))
            text = "".join(held for held, _ in self._held).lstrip()
            if not text.startswith(OPEN):
                return ("", []) if OPEN.startswith(text) else self.finish()
            self._phase, self._held, piece = _Phase.THINKING, [], text.removeprefix(OPEN)
        if self._phase is _Phase.THINKING:
            thought, closed, piece = (self._tail + piece).partition(CLOSE)
            if not closed:
                cut = thought.rfind("<")
                self._tail = thought[cut:] if cut >= 0 and CLOSE.startswith(thought[cut:]) else ""
                return thought.removesuffix(self._tail), []
            self._phase, self._tail = _Phase.CLOSED, ""
        if self._phase is _Phase.CLOSED:
            if not (piece := piece.lstrip()):
                return thought, []
            self._phase = _Phase.ANSWERING
        return thought, [(piece, payload)]

    def finish(self) -> tuple[str, list[tuple[str, T]]]:
        """Release what was held back in case it began a tag."""
        released = self._tail, self._held
        self._phase, self._tail, self._held = _Phase.ANSWERING, "", []
        return released
