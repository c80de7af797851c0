"""An answer that is wanted, and what writing it needs of whoever scores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from groundling.answer import Action, Answer, Event
from groundling.conversation import Conversation
from groundling.engines.base import Engine
from groundling.engines.prefixes import Prefixes
from groundling.engines.readings import Step
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import InputError
from groundling.guards.settings import GROUND, RETRIEVE, Guard
from groundling.writers.local.grammar import Grammar
from groundling.writers.local.sampler import Penalties, Sampling


class Emitted(NamedTuple):
    event: Event | Action
    step: Step | None = None  # behind a token that the model wrote


class Verdicts(Protocol):
    def verdict(self, risks: Sequence[float]) -> tuple[float, bool]: ...

    def answer(self, model: str) -> Answer: ...


class AnswerScorer(Verdicts, Protocol):
    """Steps in, tokens and sentences out."""

    def push(self, step: Step) -> list[Emitted]: ...

    def finish(self) -> list[Emitted]: ...

    def seal(self) -> None: ...


class ScoredModel(Protocol):
    """A model, and how its answers are scored."""

    model: Engine
    prefixes: Prefixes
    needs_top_logprobs: bool

    def scorer(self, prompt: EncodedPrompt, conversation: Conversation) -> AnswerScorer: ...

    def without_context(
        self, conversation: Conversation, always: bool = False
    ) -> EncodedPrompt | None: ...

    def level(self, has_context: bool = False) -> float: ...


@dataclass(frozen=True)
class Request:
    setup: ScoredModel
    conversation: Conversation
    prompt: EncodedPrompt
    sampling: Sampling
    guard: Guard | None = None
    penalties: Penalties = field(default_factory=Penalties)
    stops: Sequence[str] = ()
    alternatives: int = 0  # of the likeliest tokens, to be recorded at each step
    longest_prompt: int | None = None  # tokens, with what a guard adds
    grammar: Grammar | None = None

    def __post_init__(self) -> None:
        model = self.setup.model
        model.require_room(len(self.prompt.ids))
        if unknown := [token for token in self.penalties.bias if not 0 <= token < model.vocabulary]:
            raise InputError(
                f"`logit_bias` names token {unknown[0]}, which this model doesn't have."
            )
        if GROUND in self.guards and not (self.conversation.documents or RETRIEVE in self.guards):
            raise InputError("The guard ground leans on a context, and there is none. Give one.")

    @property
    def guards(self) -> frozenset[str]:
        return self.guard.kinds if self.guard else frozenset()
