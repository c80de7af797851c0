"""An answer that is wanted, and what writing it needs of whoever scores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from groundling.conversation import Conversation
from groundling.engines.base import Engine
from groundling.engines.prefixes import Prefixes
from groundling.engines.tokenizer import EncodedPrompt
from groundling.errors import InputError
from groundling.writers.events import AnswerScorer, EvidenceReader
from groundling.writers.local.grammar import Grammar
from groundling.writers.local.sampler import Penalties, Sampling


class SealingScorer(AnswerScorer, Protocol):
    def seal(self) -> None:
        """End the sentence here, whatever comes next."""


class ScoredModel(EvidenceReader, Protocol):
    """A model, and how its answers are scored."""

    prefixes: Prefixes
    needs_top_logprobs: bool

    @property
    def model(self) -> Engine: ...

    def scorer(self, prompt: EncodedPrompt, conversation: Conversation) -> SealingScorer: ...

    def without_context(
        self, conversation: Conversation, always: bool = False
    ) -> EncodedPrompt | None: ...


@dataclass(frozen=True)
class Request:
    setup: ScoredModel
    conversation: Conversation
    prompt: EncodedPrompt
    sampling: Sampling
    strength: float = 0  # with which it is steered toward its documents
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
