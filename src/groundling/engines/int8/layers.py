"""Any transformers model with its linear layers in int8, and the rest as it was."""

from typing import Any

from groundling.engines.base import INT8
from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.int8.matrix import int8_twin


class Int8Layers(TransformersEngine):
    """A copy of a model with int8 linear layers. The original is kept for exact work."""

    def __init__(self, original: TransformersEngine) -> None:
        super().__init__(int8_twin(original.module), original.hf_tokenizer, is_ours=True)
        self._original, self.tokenizer = original, original.tokenizer

    def hookable(self, purpose: str) -> Any:
        return self._original

    def use_model(self) -> Any:
        return self._original.use_model()

    @property
    def precision(self) -> str:
        return INT8
