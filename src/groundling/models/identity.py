"""Know a model by what it is rather than by its name, so that a copy in any dtype matches."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self

import torch
from torch import nn

from groundling.models.model import LanguageModel
from groundling.runs import digest

_SAMPLE = "In 1843, Ada Lovelace's notes weren't (yet) famous: naïve façade, Привет, 你好!"


@dataclass(frozen=True)
class Identity:
    name: str  # for messages only
    architecture: str
    depth: int
    width: int
    tokenizer: str  # a hash of how it encodes a sample
    dtype: str
    weights: list[float]  # a few from each matrix of three blocks, sorted

    @classmethod
    def of(cls, model: LanguageModel) -> Self:
        blocks = [model.blocks[index] for index in (0, model.depth // 2, model.depth - 1)]
        return cls(
            name=model.name,
            architecture=model.config.model_type,
            depth=model.depth,
            width=model.width,
            tokenizer=digest(model.codec.encode_answer(_SAMPLE)[0])[:16],
            dtype=str(model.dtype).removeprefix("torch."),
            weights=sorted(
                w for block in blocks for part in block.modules() for w in _sample(part)
            ),
        )

    @property
    def shape(self) -> str:
        return f"{self.architecture}, {self.depth} blocks of width {self.width}"

    def same_shape(self, other: "Identity") -> bool:
        return (self.shape, self.tokenizer) == (other.shape, other.tokenizer)

    def same_weights(self, other: "Identity") -> bool:
        """Equal, but for rounding to the coarser of the two dtypes."""
        if not self.same_shape(other) or len(self.weights) != len(other.weights):
            return False
        step = max(torch.finfo(getattr(torch, model.dtype)).eps for model in (self, other))
        ours, theirs = torch.tensor(self.weights), torch.tensor(other.weights)
        return torch.allclose(ours, theirs, rtol=step, atol=1e-7)


def describe(model: LanguageModel) -> dict[str, str | None]:
    """What a run's manifest says of its model. Another name, dtype or weight is another run."""
    identity = Identity.of(model)
    return {
        "name": model.name,
        "revision": getattr(model.module.config, "_commit_hash", None),
        "dtype": identity.dtype,
        "fingerprint": digest([identity.tokenizer, identity.weights])[:16],
    }


def _sample(part: nn.Module) -> list[float]:
    onload = nullcontext()
    if any(weight.is_meta for weight in part.parameters(recurse=False)):
        from accelerate.utils import align_module_device  # only accelerate offloads weights

        onload = align_module_device(part)
    with onload:
        matrices = [weight for weight in part.parameters(recurse=False) if weight.ndim > 1]
        return [value for weight in matrices for value in weight.flatten()[:3].float().tolist()]
