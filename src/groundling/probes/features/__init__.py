"""What the heads read. A new group is a file here, and a row of `GROUPS`.

A name ends in its version. Released probes go on using the groups that they were fitted with, so
what a group gives never changes: an improvement is a new version, beside the old.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from groundling.engines.readings import Layer, Readings
from groundling.errors import InputError
from groundling.probes.features import (
    claim_states,
    claims,
    cues,
    grounding,
    overlap,
    pooling,
    portable,
    sentence,
)
from groundling.probes.features.group import Group
from groundling.text.words import Sources

GROUPS: dict[str, Group] = {
    **{f"states-{name}@1": pooling.pooled_group(parts) for name, parts in pooling.PARTS.items()},
    cues.NAME: cues.GROUP,
    claims.NAME: claims.GROUP,
    overlap.NAME: overlap.GROUP,
    grounding.NAME: grounding.GROUP,
    sentence.NAME: sentence.GROUP,
    portable.NAME: portable.GROUP,
    claim_states.NAME: claim_states.GROUP,
}

CLAIMS, WORDS = "claims", "words"  # the poolings that judge each token; they differ in signals
DOUBTS = "doubts"  # the portable head, shifted by the states of several blocks
# What `fit --pooling` names: the states' parts, and any signals beside them.
POOLINGS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in pooling.PARTS if name != pooling.TOKEN},
    CLAIMS: (pooling.TOKEN, cues.NAME),
    WORDS: (pooling.TOKEN, claims.NAME),
}


@dataclass(frozen=True)
class Features:
    names: tuple[str, ...]  # of groups
    layer: int  # the chosen block, from 1

    @classmethod
    def of(cls, pooling: str, layer: int) -> Self:
        if pooling not in POOLINGS:
            raise InputError(f"Unknown pooling {pooling!r}. Use one of: {', '.join(POOLINGS)}.")
        states, *signals = POOLINGS[pooling]
        return cls((f"states-{states}@1", *signals), layer)

    @cached_property
    def pooling(self) -> str:
        """The name that `fit --pooling` has for these features, or ''."""
        other = DOUBTS if self.names == (portable.NAME,) else ""
        return next((name for name in POOLINGS if self == self.of(name, self.layer)), other)

    @cached_property
    def groups(self) -> dict[str, Group]:
        return {name: GROUPS[name] for name in self.names}

    @property
    def per_token(self) -> bool:
        """Whether the head scores each token, rather than the sentence so far."""
        return bool(self.size(0))

    @cached_property
    def layers(self) -> list[Layer]:
        wanted = (layer for group in self.groups.values() for layer in group.layers)
        return list(dict.fromkeys(layer or self.layer for layer in wanted))

    def size(self, width: int) -> int:
        return sum(group.states * width + group.signals for group in self.groups.values())

    @property
    def cue_group(self) -> str:
        """The group that tells which tokens claim something."""
        return next(
            (name for name in (claims.NAME, portable.NAME) if name in self.names), cues.NAME
        )

    def cues(self, sources: Sources) -> claims.Claims | cues.TokenCues:
        return claims.Claims(sources) if self.cue_group == claims.NAME else cues.TokenCues()

    def of_sentence(self, readings: Readings, signals: Sequence[list[float]]) -> Tensor:
        """Return the features at every token of a sentence, for training: [tokens, size]."""
        parts = pooling.PARTS[POOLINGS[self.pooling][0]]
        states = pooling.pool_sentence(parts, self.layers, self.layer, readings)
        return torch.cat([states, torch.tensor(signals)], dim=-1) if self.per_token else states
