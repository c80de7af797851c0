"""What every loaded model offers, whichever engine runs it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch

from groundling.engines.readings import Layer
from groundling.engines.tokenizer import Codec
from groundling.errors import InputError, ModelError


class Model(ABC):
    name: str
    codec: Codec
    architecture: str
    depth: int
    width: int
    vocabulary: int
    window: int | None

    @property
    @abstractmethod
    def device(self) -> torch.device:
        """Where inputs go."""

    @property
    @abstractmethod
    def end_tokens(self) -> frozenset[int]: ...

    @property
    @abstractmethod
    def precision(self) -> str:
        """The weights' type: one of torch's by name, or a quantisation."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Of the weights, in bytes."""

    @abstractmethod
    def sample_weights(self) -> list[float]:
        """A few values, by which these weights are known again."""

    @property
    def revision(self) -> str | None:
        return None

    def shows(self, layer: Layer) -> bool:
        """Can the engine give this layer's states?"""
        return True

    def require_layers(self, layers: Sequence[Layer]) -> None:
        if hidden := [layer for layer in layers if not self.shows(layer)]:
            wanted = "the mean of all blocks" if hidden[0] == "mean" else f"block {hidden[0]}"
            raise ModelError(
                f"This needs {wanted}, but of {self.name} ({self.architecture}) the engine shows "
                f"only the last, {self.depth}. Fit a probe on this file with the default settings, "
                "or use the model's safetensors weights."
            )

    def fits(self, tokens: int) -> bool:
        return self.window is None or tokens <= self.window

    def encode_after(self, prompt: list[int], answer: str) -> tuple[list[int], list[str]]:
        """An answer's tokens and their pieces, if the model can read it whole after the prompt."""
        ids, pieces = self.codec.encode_answer(answer)
        if not ids:
            raise InputError("The model's tokenizer finds no token in the answer.")
        self.require_room(len(prompt), len(ids))
        return ids, pieces

    def require_room(self, prompt: int, answer: int = 0) -> None:
        """Refuse text that the model can't read whole. A prompt needs room for one more token."""
        if self.fits(prompt + max(answer, 1)):
            return
        found = f"The prompt has {prompt} tokens"
        if answer:
            found += f" and the answer {answer}, {prompt + answer} in all"
        raise InputError(
            f"{found}, but {self.name} reads at most {self.window}, the answer included. "
            "Shorten the prompt or its context, or use a model with a longer window."
        )
