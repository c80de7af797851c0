"""One way in which an answer might go: a sequence that is scored as it is written."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from groundling.answer import Token
from groundling.conversation import Conversation
from groundling.engines.base import KVCache
from groundling.engines.readings import Spread, Step
from groundling.text.stops import before_stop
from groundling.writers.events import Ending, EventQueue, Segment, Wait
from groundling.writers.local.grammar import Guide
from groundling.writers.local.request import Request
from groundling.writers.local.sampler import Sampler, contrasted
from groundling.writers.local.sequence import NextToken, TokenSequence, decode

T = TypeVar("T")

_SPARE = 24  # tokens that a rival may take beyond twice the original's
_ROOM = 32  # tokens that found documents must leave in the window, beyond the doubtful sentence


class Candidate(TokenSequence):
    """A local model's `Draft`."""

    can_be_steered, starts_over = True, False
    failure: BaseException | None = None  # a local failure is raised at once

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
        self._strength = request.strength if conversation.documents else 0
        without_context = setup.without_context(conversation, always=bool(self._strength))
        super().__init__(
            setup.model, [p.ids for p in (request.prompt, without_context) if p], caches, kept
        )
        self.scorer = setup.scorer(request.prompt, conversation)
        self.events = EventQueue()
        self._longest = math.inf  # steps, after which a rival is given up
        self.ending: Ending | None = None
        self._scored = len(kept)  # the later steps may be the start of a stop string
        self._guide = request.grammar and Guide(setup.model, request.grammar, request.prompt)
        self._guided = 0  # steps
        self._replay(kept)

    @classmethod
    def first(cls, request: Request, cache: KVCache | None = None) -> "Candidate":
        """Begin an answer. `cache` holds the prompt, if that has been read for another."""
        setup, ids = request.setup, request.prompt.ids
        sampler = Sampler(setup.model, ids, request.sampling, request.penalties)
        return cls(request, sampler, [cache or setup.prefixes.find(ids)])

    @property
    def conversation(self) -> Conversation:
        return self.request.conversation

    @property
    def writer(self) -> str:
        return self.model.name

    def write(
        self, drafts: Sequence["Candidate"], is_enough: Callable[["Candidate"], object]
    ) -> Iterator[Wait]:
        return decode(drafts, lambda draft: is_enough(draft) or len(draft.steps) > draft._longest)

    def call(self, work: Callable[[], T]) -> Generator[Wait, None, T]:
        yield from ()
        return work()

    def can_rewrite(self, held: Sequence[Segment]) -> bool:
        """It can go back to the start of a sentence of prose, unless that lies inside a token."""
        return len(held) == 1 and held[0].is_prose and _indices(held)[0] >= 0

    def with_documents(
        self, held: Sequence[Segment], found: list[str]
    ) -> tuple["Candidate", list[str]]:
        request, needed = self.request, len(self.steps) + _ROOM
        for count in range(len(found), 0, -1):
            conversation = request.setup.find_evidence(request.conversation.adding(found[:count]))
            prompt = self.model.tokenizer.encode_prompt(conversation)
            size = len(prompt.ids)
            if self.model.fits(size + needed) and size <= (request.longest_prompt or size):
                request = replace(request, conversation=conversation, prompt=prompt)
                return self._rewound(_indices(held)[0], request), found[:count]
        return self, []

    def rivals(self, held: Sequence[Segment], count: int) -> list["Candidate"]:
        indices = _indices(held)
        rivals = [self._rewound(indices[0], explores=True) for _ in range(count)]
        for rival in rivals:
            rival._longest = indices[0] + 2 * len(indices) + _SPARE
        return rivals

    def after(self, held: Sequence[Segment]) -> "Candidate":
        """What follows is chosen as the user asked, and no longer by exploring."""
        following = self.events.first
        is_inside_a_token = following and following.step and following.step.index < 0
        if is_inside_a_token or (self.ending and not following):
            self._explores, self._longest = False, math.inf
            return self
        return self._rewound(max(_indices(held)) + 1)

    def _rewound(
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
            # Any token before them will do, to keep a leading space.
            texts = (
                self.model.tokenizer.detokenizer([token]).push(t) for t in top.indices.tolist()
            )
            alternatives = list(zip(texts, top.values.tolist(), strict=True))
        steered = bool(self._strength and scores.argmax() != likeliest)
        wanted, name = self.request.setup.needs_top_logprobs, self.model.tokenizer.text_of
        return NextToken(token, alternatives, steered, spread.top_logprobs(name) if wanted else ())

    def stop(self) -> None:
        self.events.clear()
        self.ending, self.finished = Ending.NATURAL, True

    def close(self) -> None:
        self.request.setup.prefixes.keep(self.reads[0].cache)

    def _score(self) -> Ending | None:
        """Score the steps that are no part of a stop string. Is that the end?"""
        held = self.steps[self._scored :]
        pieces, stopped = before_stop([step.text for step in held], self.request.stops)
        for step, piece in zip(held, pieces, strict=False):
            shown = step if piece == step.text else replace(step, text=piece)
            self.events.add(self.scorer.push(shown))
        self._scored += len(held if stopped else pieces)
        if stopped:
            return Ending.NATURAL
        if len(self.steps) >= self.request.sampling.max_new_tokens:
            return Ending.LIMIT
        return None if self.model.fits(len(self.reads[0].ids) + 1) else Ending.WINDOW

    def _end(self, ending: Ending) -> NextToken | None:
        for step in self.steps[self._scored :]:
            self.events.add(self.scorer.push(step))
        self.events.add(self.scorer.finish())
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


def _indices(held: Sequence[Segment]) -> list[int]:
    return [step.index for segment in held for _, step in segment.tokens if step] or [-1]
