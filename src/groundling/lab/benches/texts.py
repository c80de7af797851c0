"""An item as the model reads it, with what detectors share: one pass, and further samples."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from torch import Tensor

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.errors import GroundlingError
from groundling.lab.benches.items import Item, Span


@dataclass(frozen=True)
class Pass:
    readings: Readings
    layers: list[Layer]
    # By name, each [tokens, blocks, heads]: at the position that predicts a token, the weight on
    # the token before it (`previous`), and the prompt's share of the mean weight (`lookback`).
    attention: dict[str, Tensor]
    seconds: float

    def at(self, layers: Sequence[Layer]) -> Readings:
        columns = [self.layers.index(layer) for layer in layers]
        return replace(self.readings, states=self.readings.states[:, columns].float())


@dataclass(frozen=True)
class Sample:
    text: str
    log_p: float  # the mean over its tokens
    cut_off: bool


@dataclass
class Text:
    """An answer that a detector is to score."""

    item: Item
    prompt: list[int]
    ids: list[int]
    pieces: list[str]
    found: Pass | GroundlingError | None = None
    samples: list[Sample] = field(default_factory=list)

    @property
    def source(self) -> str:
        return self.item.source

    @property
    def answer(self) -> str:
        return self.item.case.text

    @property
    def spans(self) -> list[Span]:
        """The spans of the answer to score."""
        return [piece.span for piece in self.item.pieces]

    @property
    def read(self) -> Pass:
        if isinstance(self.found, GroundlingError):
            raise self.found
        if self.found is None:
            raise GroundlingError("To read the model, set the detector's `layers`, if only to ().")
        return self.found

    @cached_property
    def documents(self) -> list[str]:
        return self.item.case.conversation().documents

    @property
    def question(self) -> str:
        """The last user message, without any documents in it."""
        return self.item.case.conversation().question

    @property
    def surprisal(self) -> Tensor:
        """-log p of each token of the answer: [tokens]"""
        return self.read.readings.uncertainty[:, 0]

    @property
    def entropy(self) -> Tensor:
        """The entropy of the distribution that each token came from, in nats: [tokens]"""
        return self.read.readings.uncertainty[:, 1]

    def states(self, layer: Layer) -> Tensor:
        """The state after each token, at one of the detector's `layers`: [tokens, width]"""
        if layer not in self.read.layers:
            raise GroundlingError(f"To read layer {layer}, name it in the detector's `layers`.")
        return self.read.at([layer]).states[1:, 0]

    def sample_texts(self) -> list[str]:
        if not (texts := [each.text.strip() for each in self.samples if each.text.strip()]):
            raise GroundlingError("The model wrote no sample to compare the answer with.")
        return texts

    def tokens(self, span: Span) -> slice:
        """Return the tokens that hold any of a span's characters, or the first bytes of one."""
        first, last = (bisect_left(self._ends, edge) for edge in span)
        return slice(first + (0 < span[0] == self._ends[first]), last + 1)

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(map(len, self.pieces)))


def encode_prompt(model: Engine, item: Item) -> list[int]:
    conversation = item.case.conversation()
    if item.plain:
        return model.tokenizer.encode(conversation.for_completion())
    return model.tokenizer.encode_prompt(conversation, think=False).ids


def encode(model: Engine, item: Item) -> Text:
    prompt = encode_prompt(model, item)
    return Text(item, prompt, *model.encode_after(prompt, item.case.text))
