"""One way in which an answer might go: its tokens so far, scored, and what it needs read next."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import torch

from groundling.answer import Event, Sentence, Token
from groundling.engines.batching import Past, Read
from groundling.engines.decoding import Sampling
from groundling.engines.readings import Reading, doubt, require_finite
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import InputError
from groundling.generation.sampler import Chooser, Penalties, contrasted, require_tokens
from groundling.guard import GROUND, RETRIEVE, Guard
from groundling.scoring.setup import Setup
from groundling.text.conversation import Conversation
from groundling.text.stops import before_stop


@dataclass(frozen=True)
class Order:
    """An answer that is wanted."""

    setup: Setup
    conversation: Conversation
    prompt: EncodedPrompt
    sampling: Sampling
    guard: Guard | None = None
    penalties: Penalties = field(default_factory=Penalties)
    stops: Sequence[str] = ()
    alternatives: int = 0  # of the likeliest tokens, to be recorded at each step
    longest_prompt: int | None = None  # tokens, with what a guard adds

    def __post_init__(self) -> None:
        self.setup.model.require_room(len(self.prompt.ids))
        require_tokens(self.setup.model, self.penalties)
        if GROUND in self.guards and not (self.conversation.documents or RETRIEVE in self.guards):
            raise InputError("The guard ground leans on a context, and there is none. Give one.")

    @property
    def guards(self) -> frozenset[str]:
        return self.guard.kinds if self.guard else frozenset()


@dataclass(frozen=True, eq=False)
class Step:
    piece: str
    reading: Reading
    alternatives: list[tuple[int, float]]  # tokens, with their log-probabilities
    steered: bool  # the contrast changed which token was the likeliest


class Ending(Enum):
    NATURAL = auto()  # an end token, a stop string or a guard
    LIMIT = auto()
    WINDOW = auto()


@dataclass(frozen=True)
class Stretch:
    """A sentence, or the white space after the last one, with the step behind each token."""

    tokens: list[tuple[Token, Step]]
    sentence: Sentence | None

    @property
    def text(self) -> str:
        return "".join(token.text for token, _ in self.tokens)


class Pen:
    """Have its `reads` read, and `advance` it, until it has an `ending`."""

    def __init__(
        self,
        order: Order,
        chooser: Chooser,
        pasts: Sequence[Past] = (),
        kept: Sequence[Step] = (),
        explores: bool = False,
    ) -> None:
        self.order, self._chooser, self._explores = order, chooser, explores
        setup, conversation = order.setup, order.conversation
        grounds = GROUND in order.guards and conversation.documents
        self._strength = order.guard.strength if order.guard and grounds else 0
        bare = setup.bare(conversation, always=bool(grounds))
        self._prompts = [prompt.ids for prompt in (order.prompt, bare) if prompt]
        self.scorer = setup.scorer(order.prompt, conversation.documents)
        self._pieces = setup.model.codec.detokenizer(order.prompt.ids)
        self.steps, self._scored = list(kept), len(kept)
        self.events: deque[tuple[Event, Step | None]] = deque()
        self.ending: Ending | None = None
        self._chosen: Step | None = None  # but not yet read
        self._written = [step.reading.token for step in kept]
        self._replay(kept)
        self._ask(pasts)

    def rewound(self, steps: int, order: Order | None = None, explores: bool = False) -> "Pen":
        """Another that keeps only so many steps, perhaps under another prompt."""
        pasts = [read.past for read in self.reads]
        return Pen(order or self.order, self._chooser, pasts, self.steps[:steps], explores)

    def advance(self) -> None:
        model, read = self.order.setup.model, self.reads[0]
        require_finite(read.state, *(each.logits.max() for each in self.reads))
        if chosen := self._chosen:
            self.steps.append(replace(chosen, reading=replace(chosen.reading, after=read.state)))
            pieces = [step.piece for step in self.steps[self._scored :]]
            pieces, stopped = before_stop(pieces, self.order.stops)
            self._score(pieces)
            if stopped:
                return self._end(Ending.NATURAL, [])
        held = [step.piece for step in self.steps[self._scored :]]
        if len(self.steps) >= self.order.sampling.max_new_tokens:
            return self._end(Ending.LIMIT, held)
        if not model.fits(len(read.ids) + 1):
            return self._end(Ending.WINDOW, held)
        self._chosen = self._choose()
        if self._chosen is None:
            return self._end(Ending.NATURAL, held)
        self._written.append(self._chosen.reading.token)
        return self._ask([each.past for each in self.reads])

    @property
    def has_stretch(self) -> bool:
        return bool(self.ending) or any(isinstance(event, Sentence) for event, _ in self.events)

    def take_stretch(self) -> Stretch:
        tokens: list[tuple[Token, Step]] = []
        while self.events:
            event, step = self.events.popleft()
            if isinstance(event, Sentence):
                return Stretch(tokens, event)
            if isinstance(event, Token) and step:
                tokens.append((event, step))
        return Stretch(tokens, None)

    def _ask(self, pasts: Sequence[Past]) -> None:
        self.reads = [
            Read(prompt + self._written, pasts[min(row, len(pasts) - 1)] if pasts else None)
            for row, prompt in enumerate(self._prompts)
        ]

    def _choose(self) -> Step | None:
        state, logits = self.reads[0].state, [read.logits for read in self.reads]
        scores = contrasted(logits[0], logits[1], self._strength) if self._strength else logits[0]
        token = self._chooser(self._prompts[0], self._written, scores, self._explores)
        if token in self.order.setup.model.end_tokens:
            return None
        tokens = torch.tensor([token] * len(logits))
        (surprise, entropy), *second = doubt(torch.stack(logits), tokens).tolist()
        reading = Reading(token, state, state, surprise, entropy, *(row[0] for row in second))
        alternatives = []
        if count := self.order.alternatives:
            top = logits[0].log_softmax(dim=-1).topk(count)
            alternatives = list(zip(top.indices.tolist(), top.values.tolist(), strict=True))
        steered = bool(self._strength and scores.argmax() != logits[0].argmax())
        return Step(self._pieces.push(token), reading, alternatives, steered)

    def _replay(self, kept: Sequence[Step]) -> None:
        """Bring the scorer to where it was. What it says of these tokens has been shown already."""
        events = []
        for step in kept:
            self._pieces.push(step.reading.token)
            reading = step.reading
            if math.isnan(reading.without):  # it was written before there was a context
                reading = replace(reading, without=reading.surprise)
            events += self.scorer.push(step.piece, reading)
        if any(isinstance(event, Token) for event in events):
            self.scorer.seal()

    def _score(self, pieces: Sequence[str]) -> None:
        for piece in pieces:
            self._scored += 1
            self._note(self.scorer.push(piece, self.steps[self._scored - 1].reading))

    def _end(self, ending: Ending, held: Sequence[str]) -> None:
        self._score(held)
        self._note(self.scorer.finish())
        self.ending = ending

    def _note(self, events: list[Event]) -> None:
        given = self._scored - self.scorer.waiting
        steps = iter(self.steps[given - sum(isinstance(e, Token) for e in events) : given])
        self.events += [(e, next(steps) if isinstance(e, Token) else None) for e in events]
