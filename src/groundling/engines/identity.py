"""Identify a model by its shape and weights, so that a copy in any dtype or name matches."""

from dataclasses import dataclass
from typing import Self

import torch

from groundling.engines.base import INT8, Engine
from groundling.files.runs import digest

GGUF = "GGUF"
_SAMPLE = "In 1843, Ada Lovelace's notes weren't (yet) famous: naïve façade, Привет, 你好!"


@dataclass(frozen=True)
class Identity:
    name: str  # for messages only
    architecture: str
    depth: int
    width: int
    tokenizer: str  # a hash of how it encodes a sample
    dtype: str  # or `GGUF` and the file's quantisation
    weights: list[float]  # a few

    @classmethod
    def of(cls, model: Engine) -> Self:
        return cls(
            name=model.name,
            architecture=model.architecture,
            depth=model.depth,
            width=model.width,
            tokenizer=digest(model.tokenizer.encode_answer(_SAMPLE)[0])[:16],
            dtype=model.precision,
            weights=model.sample_weights(),
        )

    @property
    def shape(self) -> str:
        return f"{self.architecture}, {self.depth} blocks of width {self.width}"

    def same_shape(self, other: "Identity") -> bool:
        """Compare sizes, tokenizers and architectures, which GGUF names in its own way."""
        ours, theirs = ((each.depth, each.width, each.tokenizer) for each in (self, other))
        named_alike = self._is_gguf == other._is_gguf
        return ours == theirs and (self.architecture == other.architecture or not named_alike)

    @property
    def _is_gguf(self) -> bool:
        return self.dtype.startswith(GGUF)

    def same_weights(self, other: "Identity") -> bool:
        """Return whether the weights are equal, up to rounding to the coarser dtype."""
        if not self.same_shape(other) or len(self.weights) != len(other.weights):
            return False
        if self._is_gguf or other._is_gguf:
            return (self.dtype, self.weights) == (other.dtype, other.weights)
        # An int8 model's sample is that of the original.
        types = (
            torch.float32 if m.dtype == INT8 else getattr(torch, m.dtype) for m in (self, other)
        )
        step = max(torch.finfo(each).eps for each in types)
        ours, theirs = torch.tensor(self.weights), torch.tensor(other.weights)
        return torch.allclose(ours, theirs, rtol=step, atol=1e-7)


def describe(model: Engine) -> dict[str, str | None]:
    """Return a model's entry in a run's manifest. A run resumes only if it is unchanged."""
    identity = Identity.of(model)
    return {
        "name": model.name,
        "revision": model.revision,
        "dtype": identity.dtype,
        "fingerprint": digest([identity.tokenizer, identity.weights])[:16],
    }
