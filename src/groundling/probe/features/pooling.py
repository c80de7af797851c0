"""What the head is shown at each token. Training and live scoring share these functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from groundling.engines.readings import Layer, Reading, Readings
from groundling.errors import InputError
from groundling.probe.features import claims, cues
from groundling.probe.features.claims import Claims
from groundling.probe.features.cues import TokenCues
from groundling.probe.heads import Vector
from groundling.text.words import Sources

A = TypeVar("A", Tensor, Vector)

CLAIMS, WORDS = "claims", "words"  # the poolings that judge each token; they differ in signals

# A pooling is a list of parts, concatenated; a part is a term or the average of two. A term is a
# state ("before" or "after" the token, or the "mean" over the sentence so far) at a layer, where
# None is the chosen block. The first seven are MIND's, in its order, with the last block chosen.
_Term = tuple[str, Layer | None]
POOLINGS: dict[str, list[list[_Term]]] = {
    "mean-all": [[("mean", "mean")]],
    "mean-ends": [[("mean", None), ("mean", 1)]],
    "mean": [[("mean", None)]],
    "mean-first": [[("mean", 1)]],
    "last": [[("after", None)]],
    "last-all": [[("after", "mean")]],
    "mean-last": [[("mean", None), ("after", None)]],
    "mind-code": [[("after", "mean")], [("mean", None)]],
    CLAIMS: [[("before", None)], [("after", None)], [("mean", None)]],
    WORDS: [[("before", None)], [("after", None)], [("mean", None)]],
}
_SIGNALS = {CLAIMS: cues.SIGNALS, WORDS: claims.SIGNALS}


@dataclass(frozen=True)
class Features:
    pooling: str
    layer: int  # the chosen block, from 1

    def __post_init__(self) -> None:
        if self.pooling not in POOLINGS:
            raise InputError(
                f"Unknown pooling {self.pooling!r}. Use one of: {', '.join(POOLINGS)}."
            )

    @property
    def per_token(self) -> bool:
        """Does the head judge each token, rather than the sentence so far?"""
        return self.pooling in _SIGNALS

    @cached_property
    def layers(self) -> list[Layer]:
        """The layers to tap, in the order in which `parts` expects them."""
        terms = [term for part in POOLINGS[self.pooling] for term in part]
        return list(dict.fromkeys(layer or self.layer for _, layer in terms))

    def size(self, width: int) -> int:
        return len(POOLINGS[self.pooling]) * width + _SIGNALS.get(self.pooling, 0)

    def parts(self, states: dict[str, A], signals: A) -> list[A]:
        """What is to be joined. The states before, after and mean are [..., layers, width]."""
        found = []
        for part in POOLINGS[self.pooling]:
            terms = [states[name][..., self.layers.index(at or self.layer), :] for name, at in part]
            found.append(terms[0] if len(terms) == 1 else (terms[0] + terms[1]) / 2)
        if self.per_token:
            found.append(signals)
        return found

    def cues(self, sources: Sources) -> Claims | TokenCues:
        """What gives the signals of one answer."""
        return Claims(sources) if self.pooling == WORDS else TokenCues()


def sentence_vectors(
    features: Features, readings: Readings, signals: Sequence[list[float]]
) -> Tensor:
    """What `SentenceReader` would give at every token, all at once: [tokens, size]"""
    before, after = readings.states[:-1].float(), readings.states[1:].float()
    mean = after.cumsum(dim=0) / torch.arange(1, len(after) + 1)[:, None, None]
    states = {"before": before, "after": after, "mean": mean}
    return torch.cat(features.parts(states, torch.tensor(signals)), dim=-1)


class SentenceReader:
    """Gives the features at each token of one sentence, as the tokens come."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._total: Vector | float = 0.0
        self._count = 0

    def push(self, reading: Reading, signals: list[float]) -> Vector:
        before, after = reading.before.numpy(), reading.after.numpy()
        self._total, self._count = self._total + after, self._count + 1
        states = {"before": before, "after": after, "mean": self._total / self._count}
        return np.concatenate(self._features.parts(states, np.array(signals, np.float32)))
