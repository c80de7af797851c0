"""Score how likely a language model's text is wrong, from its own states, while it writes."""

from typing import TYPE_CHECKING, Any

from groundling.answer import (
    Action,
    Answer,
    Citation,
    DocumentSource,
    Evidence,
    Reasoning,
    Sentence,
    Support,
    SupportSpan,
    Token,
    Untested,
)
from groundling.errors import GroundlingError, InputError, ModelError, ProbeError
from groundling.guards.settings import Guard

if TYPE_CHECKING:
    from groundling.monitor import Monitor

__all__ = [
    "Action",
    "Answer",
    "Citation",
    "DocumentSource",
    "Evidence",
    "GroundlingError",
    "Guard",
    "InputError",
    "ModelError",
    "Monitor",
    "ProbeError",
    "Reasoning",
    "Sentence",
    "Support",
    "SupportSpan",
    "Token",
    "Untested",
]


def __getattr__(name: str) -> Any:
    if name == "Monitor":  # it imports torch, which `--help` mustn't wait for
        from groundling.monitor import Monitor

        return Monitor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
