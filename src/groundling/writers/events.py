"""What every writer gives out, and what guards and scorers must offer it."""

from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from groundling.answer import Action, Answer, Event, Reasoning, Sentence, Token
from groundling.conversation import Conversation
from groundling.engines.readings import Step
from groundling.text.words import DECLINES

T = TypeVar("T")

# What a draft needs done before it can go on: passes of a local model, or news from a server.
Wait = list[Any] | Awaitable[object]


class Emitted(NamedTuple):
    event: Event | Action
    step: Step | None = None  # behind a token that the model wrote


class Ending(Enum):
    NATURAL = auto()  # an end token, a stop string or a guard
    LIMIT = auto()
    WINDOW = auto()


@dataclass(frozen=True)
class Segment:
    """A sentence with its tokens. Without a sentence, it is white space or the markup of data."""

    tokens: list[tuple[Token, Step | None]]
    sentence: Sentence | None

    @property
    def text(self) -> str:
        return "".join(token.text for token, _ in self.tokens)

    @property
    def is_prose(self) -> bool:
        return self.sentence is not None and self.sentence.path is None

    @property
    def is_data(self) -> bool:
        """Is it a part of a JSON answer or of a tool call?"""
        return not self.is_prose and bool(self.text.strip() or self.sentence)

    @property
    def is_flagged(self) -> bool:
        return self.sentence is not None and self.sentence.flagged

    @property
    def declines(self) -> bool:
        return self.is_prose and bool(DECLINES.search(self.text.replace("\u2019", "'")))


class EventQueue:
    """A draft's scored events that haven't been taken yet."""

    def __init__(self) -> None:
        self._events: deque[Emitted] = deque()
        self.sentences = 0

    def __bool__(self) -> bool:
        return bool(self._events)

    def add(self, events: Iterable[Emitted]) -> None:
        for each in events:
            self._events.append(each)
            if isinstance(each.event, Sentence):
                self.sentences += 1

    def clear(self) -> None:
        self._events.clear()
        self.sentences = 0

    @property
    def first(self) -> Emitted | None:
        return self._events[0] if self._events else None

    @property
    def is_thinking(self) -> bool:
        return bool(self._events) and isinstance(self._events[0].event, Reasoning)

    def take(self) -> Emitted:
        if isinstance((first := self._events.popleft()).event, Sentence):
            self.sentences -= 1
        return first

    def take_sentence(self, thoughts: list[Emitted]) -> list[Segment]:
        """Take all up to the next sentence, and put any thinking among it in `thoughts`.

        The end of data that comes before a sentence of prose gets a segment of its own.
        """
        tokens: list[tuple[Token, Step | None]] = []
        while self._events:
            event, step = emitted = self.take()
            if isinstance(event, Token):
                tokens.append((event, step))
            elif isinstance(event, Sentence):
                before = Segment([each for each in tokens if each[0].end <= event.start], None)
                if event.path is None and before.is_data:
                    return [before, Segment(tokens[len(before.tokens) :], event)]
                return [Segment(tokens, event)]
            else:
                thoughts.append(emitted)
        return [Segment(tokens, None)]


class EvidenceReader(Protocol):
    def find_evidence(self, conversation: Conversation) -> Conversation:
        """Add what an answer is judged against, as far as it isn't there yet."""

    def read_ahead(self, conversation: Conversation) -> None:
        """Read that evidence before the answer exists."""


class AnswerScorer(Protocol):
    """Steps in, tokens and sentences out."""

    @property
    def signals(self) -> tuple[str, ...]: ...

    @property
    def level(self) -> float: ...

    def push(self, step: Step) -> list[Emitted]: ...

    def give_up(self, reason: str) -> None: ...

    def ignore_probabilities(self) -> None:
        """Score as if the writer had given none, since they have proved false."""

    def finish(self) -> list[Emitted]: ...

    def verdict(self, sentences: Sequence[Sentence]) -> tuple[float, bool]: ...

    def answer(self, model: str) -> Answer: ...


class Draft(Protocol):
    """One way in which an answer might go, scored as it is written.

    `held` is what a guard has taken from `events`, and hasn't shown.
    """

    events: EventQueue
    finished: bool
    ending: Ending | None
    failure: BaseException | None  # why it ended early
    can_be_steered: bool
    starts_over: bool  # it can't go on from the middle of an answer, only write a whole new one

    @property
    def conversation(self) -> Conversation: ...

    @property
    def scorer(self) -> AnswerScorer: ...

    @property
    def writer(self) -> str: ...

    def write(self, drafts: Sequence[Self], is_enough: Callable[[Self], object]) -> Iterator[Wait]:
        """Write these drafts side by side, until each has finished or has enough."""

    def call(self, work: Callable[[], T]) -> Generator[Wait, None, T]:
        """Call a function that may block."""

    def can_rewrite(self, held: Sequence[Segment]) -> bool: ...

    def with_documents(self, held: Sequence[Segment], found: list[str]) -> tuple[Self, list[str]]:
        """A draft that writes `held` again with further documents, and those that had room."""

    def rivals(self, held: Sequence[Segment], count: int) -> list[Self]:
        """Drafts that each write `held` again, in another way."""

    def after(self, held: Sequence[Segment]) -> Self:
        """The draft that goes on once this rival's `held` has been chosen."""

    def stop(self) -> None:
        """End here, and drop what hasn't been taken."""

    def close(self) -> None:
        """The answer is complete."""
