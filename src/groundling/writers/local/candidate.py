"""One way in which an answer might go: a sequence that is scored as it is written."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from groundling.answer import Sentence, Token
from groundling.engines.base import KVCache
from groundling.engines.readings import Spread, Step
from groundling.guards.settings import GROUND
from groundling.text.stops import before_stop
from groundling.text.words import DECLINES
from groundling.writers.local.grammar import Guide
from groundling.writers.local.request import Emitted, Request
from groundling.writers.local.sampler import Sampler, contrasted
from groundling.writers.local.sequence import NextToken, TokenSequence


class Ending(Enum):
    NATURAL = auto()  # an end token, a stop string or a guard
    LIMIT = auto()
    WINDOW = auto()


@dataclass(frozen=True)
class Segment:
    """A sentence, or the white space after the last one, with the step behind each token."""

    tokens: list[tuple[Token, Step]]
    sentence: Sentence | None

    @property
    def text(self) -> str:
        return "".join(token.text for token, _ in self.tokens)

    @property
    def is_prose(self) -> bool:
        """Guards leave JSON values alone: a notice in their place would break the whole."""
        return bool(self.sentence and not self.sentence.path)

    @property
    def is_doubtful(self) -> bool:
        return bool(self.is_prose and self.sentence and self.sentence.flagged)

    @property
    def declines(self) -> bool:
        return self.is_prose and bool(DECLINES.search(self.text.replace("\u2019", "'")))


class Candidate(TokenSequence):
    def __init__(
        self,
        request: Request,
        sampler: Sampler,
        caches: Sequence[KVCache | None],
        kept: Sequence[Step] = (),
        explores: bool = False,
    ) -> None:
        self.request, self._sampler, self._explores = request, sampler, explores
        setup, conversation = request.setup, request.conversation
        grounds = GROUND in request.guards and conversation.documents
        self._strength = request.guard.strength if request.guard and grounds else 0
        without_context = setup.without_context(conversation, always=bool(grounds))
        super().__init__(
            setup.model, [p.ids for p in (request.prompt, without_context) if p], caches, kept
        )
        self.scorer = setup.scorer(request.prompt, conversation)
        self.events: deque[Emitted] = deque()
        self.ending: Ending | None = None
        self._scored = len(kept)  # the later steps may be the start of a stop string
        self._guide = request.grammar and Guide(setup.model, request.grammar, request.prompt)
        self._guided = 0  # steps
        self._replay(kept)

    def rewound(
        self, steps: int, request: Request | None = None, explores: bool = False
    ) -> "Candidate":
        """Another that keeps only so many steps, perhaps under another prompt."""
        caches, kept = [read.cache for read in self.reads], self.steps[:steps]
        return Candidate(request or self.request, self._sampler, caches, kept, explores)

    def choose(self, spread: Spread) -> NextToken | None:
        if ending := self._score():
            return self._end(ending)
        logits = scores = self.reads[0].logits
        if self._strength:
            scores = contrasted(logits, self.reads[1].logits, self._strength)
        if self._guide:
            for step in self.steps[self._guided :]:
                self._guide.push(step.token, step.text)
            self._guided = len(self.steps)
            if self._guide.is_done:
                return self._end(Ending.NATURAL)
            scores = self._guide.masked(scores)
        token = likeliest = spread.tokens[0]
        if scores is not logits or self._explores or not self._sampler.is_greedy:
            token = self._sampler(self.prompts[0], self.written, scores, self._explores)
        if token in self.model.end_tokens:
            return self._end(Ending.NATURAL)
        alternatives = []
        if count := self.request.alternatives:
            top = logits.log_softmax(dim=-1).topk(count)
            alternatives = list(zip(top.indices.tolist(), top.values.tolist(), strict=True))
        steered = bool(self._strength and scores.argmax() != likeliest)
        wanted, name = self.request.setup.needs_top_logprobs, self.model.tokenizer.text_of
        return NextToken(token, alternatives, steered, spread.top_logprobs(name) if wanted else ())

    def stop(self) -> None:
        """End here, and drop what hasn't been taken."""
        self.events.clear()
        self.ending, self.finished = Ending.NATURAL, True

    @property
    def has_segment(self) -> bool:
        return self.finished or any(isinstance(event, Sentence) for event, _ in self.events)

    def take_segment(self) -> Segment:
        tokens: list[tuple[Token, Step]] = []
        while self.events:
            event, step = self.events.popleft()
            if isinstance(event, Sentence):
                return Segment(tokens, event)
            if isinstance(event, Token) and step:
                tokens.append((event, step))
        return Segment(tokens, None)

    def _score(self) -> Ending | None:
        """Score the steps that are no part of a stop string. Is that the end?"""
        held = self.steps[self._scored :]
        pieces, stopped = before_stop([step.text for step in held], self.request.stops)
        for step, piece in zip(held, pieces, strict=False):
            self.events += self.scorer.push(
                step if piece == step.text else replace(step, text=piece)
            )
        self._scored += len(held if stopped else pieces)
        if stopped:
            return Ending.NATURAL
        if len(self.steps) >= self.request.sampling.max_new_tokens:
            return Ending.LIMIT
        return None if self.model.fits(len(self.reads[0].ids) + 1) else Ending.WINDOW

    def _end(self, ending: Ending) -> NextToken | None:
        for step in self.steps[self._scored :]:
            self.events += self.scorer.push(step)
        self.events += self.scorer.finish()
        self.ending = ending
        return None

    def _replay(self, kept: Sequence[Step]) -> None:
        """Bring the scorer to where it was. What it says of these tokens has been shown already."""
        events = []
        for step in kept:
            if math.isnan(step.without):  # it was written before there was a context
                step = replace(step, without=step.surprisal)
            events += self.scorer.push(step)
        if any(isinstance(event, Token) for event, _ in events):
            self.scorer.seal()
