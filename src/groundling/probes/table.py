"""A probe is a table of heads for one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from groundling.engines.identity import Identity
from groundling.engines.readings import Layer
from groundling.probes.features import Features, portable
from groundling.probes.heads import Calibration, Head, Joint

# The heads that the scorer knows. Every probe has the first.
RISK = "risk"
SMALLTALK = "smalltalk"  # gives the log-odds that a word states no fact
WITH_CONTEXT = "with_context"
AS_OBSERVER = "as_observer"  # for another model's text, where surprisal misleads
SMALL_MODEL = "small_model"  # the portable probe's, as small models doubt more when they are right
GROUNDING = "grounding"  # gives the log-odds that a word came from the context
SUPPORT = "support"  # gives the log-odds that a sentence is unsupported, from the states alone

SMALL_WIDTH = 1024  # that of models under a billion parameters, at most
LANGUAGES = "languages"  # in `validation`: those in which the risk was shown to work


def shift_name(block: int, head: str = RISK) -> str:
    """Return the name of the head that reads this block and adds to another's log-odds."""
    return f"shift_{block}" if head == RISK else f"{head}_shift_{block}"


@dataclass(frozen=True)
class Probe:
    model: Identity
    heads: Mapping[str, Head]
    training: dict[str, Any]  # how it was fitted
    validation: dict[str, Any]  # how well it did
    grounding: str | None = None  # the default method: head, or contrast if that did much better
    support: Calibration | None = None  # of the verifier's risks, from the user's labels
    joint: Joint | None = None  # of the support head and the verifier
    sample: Sequence[float] = ()  # of the model's states, to recognise a quantised copy

    @property
    def head(self) -> Head:
        return self.heads[RISK]

    @property
    def features(self) -> Features:
        return self.head.features

    @property
    def calibration(self) -> Calibration:
        return self.head.calibrated

    @property
    def is_portable(self) -> bool:
        """Whether it reads no states, only probabilities."""
        return not self.layers

    @property
    def serves_any_model(self) -> bool:
        return not self.model.width

    def is_shown_in(self, language: str) -> bool:
        """Whether its risk holds in a language. One that lists none is trusted in all."""
        return language in self.validation.get(LANGUAGES, [language])

    @property
    def reads_top_logprobs(self) -> bool:
        return self.features.names == (portable.NAME,)

    def shifts(self, head: str = RISK) -> list[str]:
        """The names of the heads that add to this one's log-odds."""
        return [name for name, each in self.heads.items() if name == shift_name(each.layer, head)]

    def for_width(self, width: int) -> Self:
        """The same, with the levels for a local model of this width."""
        is_small = width <= SMALL_WIDTH and SMALL_MODEL in self.heads
        return self.with_heads(risk=self.heads[SMALL_MODEL]) if is_small else self

    def with_heads(self, **heads: Head) -> Self:
        return replace(self, heads={**self.heads, **heads})

    def risk_head(self, has_context: bool, foreign: bool = False) -> str:
        """Return the name of the head for an answer. A `foreign` one is by another model."""
        if has_context and WITH_CONTEXT in self.heads:
            return WITH_CONTEXT
        if foreign and AS_OBSERVER in self.heads:
            return AS_OBSERVER
        return RISK

    @cached_property
    def risk_layers(self) -> list[Layer]:
        heads = (head for name, head in self.heads.items() if name != GROUNDING)
        return list(dict.fromkeys(layer for head in heads for layer in head.features.layers))

    @cached_property
    def layers(self) -> list[Layer]:
        """The layers to hook. Those that risk needs come first."""
        every = (layer for head in self.heads.values() for layer in head.features.layers)
        return list(dict.fromkeys([*self.risk_layers, *every]))
