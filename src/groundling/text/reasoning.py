"""Keep a model's thinking block apart from its answer."""

from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Tags(NamedTuple):
    """The tags that open and close a thinking block."""

    opening: str
    closing: str


THINK, _MISTRAL = Tags("<think>", "</think>"), Tags("[THINK]", "[/THINK]")
_GEMMA = Tags("<|channel>thought", "<channel|>")
# gpt-oss names a channel for each message, so even an answer without thinking has a header.
_TURN, _FINAL = "<|start|>assistant", Tags("<|channel|>final", "<|message|>")
_ANALYSIS = Tags("<|channel|>analysis<|message|>", f"<|end|>{_TURN}{''.join(_FINAL)}")
KNOWN = THINK, _MISTRAL, _GEMMA, _ANALYSIS, _FINAL


def opened_by(prompt: str) -> Tags | None:
    """Return the tags of the thinking block that a rendered prompt leaves open, if any."""
    return next((tags for tags in KNOWN if prompt.rstrip().endswith(tags.opening)), None)


def skipping(prompt: str) -> str:
    """Return the text to append to a rendered prompt, so that the model skips thinking."""
    if tags := opened_by(prompt):
        return f"{tags.closing}\n\n" if tags is THINK else tags.closing
    if prompt.endswith(_TURN):
        return "".join(_FINAL)
    # Mistral's system prompt asks for a block, so it gets an empty one.
    return "".join(_MISTRAL) if _MISTRAL.opening in prompt else ""


def _found_in(reply: str) -> Tags | None:
    """Return a reply's thinking tags. It may lack `<think>`, which templates often add."""
    begun = (tags for tags in KNOWN if reply.lstrip().startswith(tags.opening))
    return next(begun, THINK if THINK.closing in reply else None)


def has_reasoning(reply: str, opened: Tags | None) -> bool:
    """Return whether a reply has a thinking block. `opened` is any that its prompt left open."""
    return opened.closing in reply if opened else bool(_found_in(reply))


def without_reasoning(reply: str) -> str:
    """Strip the thinking block from a finished reply. One that ends inside it gives ''."""
    tags = _found_in(reply)
    return reply.partition(tags.closing)[2].lstrip() if tags else reply


class _Phase(Enum):
    UNDECIDED = auto()
    THINKING = auto()
    CLOSED = auto()  # white space after the block isn't part of the answer
    ANSWERING = auto()


class ReasoningFilter(Generic[T]):
    """Route pieces of text, each with a payload, to the thinking block or to the answer."""

    def __init__(self, opened: Tags | None) -> None:
        self._phase = _Phase.THINKING if opened else _Phase.UNDECIDED
        self._closing = opened.closing if opened else ""
        self._held: list[tuple[str, T]] = []  # the start of what may be an opening tag
        self._tail = ""  # the start of what may be the closing tag

    def push(self, piece: str, payload: T) -> tuple[str, list[tuple[str, T]]]:
        """Return the thinking, and the pieces of the answer, that are now certain."""
        thought = ""
        if self._phase is _Phase.UNDECIDED:
            self._held.append((piece, payload))
            text = "".join(held for held, _ in self._held).lstrip()
            if not (tags := next((t for t in KNOWN if text.startswith(t.opening)), None)):
                return ("", []) if any(t.opening.startswith(text) for t in KNOWN) else self.finish()
            self._phase, self._held, self._closing = _Phase.THINKING, [], tags.closing
            piece = text.removeprefix(tags.opening)
        if self._phase is _Phase.THINKING:
            thought, closed, piece = (self._tail + piece).partition(self._closing)
            if not closed:
                starts = (self._closing[:size] for size in range(len(self._closing), -1, -1))
                self._tail = next(filter(thought.endswith, starts))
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
