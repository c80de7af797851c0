"""An engine runs a model: sequences of tokens in, states and logits out.

Writing, checking and serving are all built on `forward`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from groundling.engines.readings import Layer
from groundling.engines.tokenizer import Tokenizer
from groundling.errors import InputError, ModelError, WindowError

if TYPE_CHECKING:
    from groundling.engines.hf.engine import TransformersEngine

# Is shown each block's attention weights in turn: [heads, the query's last tokens, all tokens]
Attend = Callable[[Tensor], object]

_CPU_BUDGET, _ACCELERATOR_BUDGET = 512, 4096
_MOST_IN_A_GROUP = 128
INT8 = "int8"
_PROCESSORS = (  # an option, the value at which it does nothing, and transformers' class for it
    ("repetition_penalty", 1, "RepetitionPenaltyLogitsProcessor"),
    ("temperature", 1, "TemperatureLogitsWarper"),
    ("top_k", 0, "TopKLogitsWarper"),
    ("top_p", 1, "TopPLogitsWarper"),
)


@dataclass(eq=False)
class KVCache:
    """An engine's handle on tokens that it has read. It keeps them for as long as this lives.

    A cache only saves time, and never changes a result, so any number of queries may build on one.
    """

    ids: list[int]

    @property
    def memory(self) -> Mapping[object, int]:
        """Return the size in bytes of each buffer that it holds. Caches may share buffers."""
        return {}


class Query(NamedTuple):
    """A request for the states and logits at the `last` few of these tokens."""

    ids: list[int]
    last: int = 1
    cache: KVCache | None = None  # of an earlier query; what the two share needn't be read again

    @property
    def cached(self) -> int:
        """Return how many of its tokens the cache saves reading."""
        shared = common_prefix(self.cache.ids, self.ids) if self.cache else 0
        return min(shared, len(self.ids) - self.last)


class Output(NamedTuple):
    states: Tensor  # [the wanted tokens of all queries, layers, width], in float32, on the CPU
    logits: Tensor  # [the same, vocabulary], in float32
    caches: list[KVCache]  # one for each query


class Engine(ABC):
    name: str
    tokenizer: Tokenizer
    architecture: str
    depth: int
    width: int
    vocabulary: int
    window: int | None
    revision: str | None = None  # the hub's commit, if the model came from there
    attention_heads = 0  # of a block; 0 if it shows no attention weights
    resumes = True  # it can go on from a cache by many tokens, so a prompt may come in chunks

    @abstractmethod
    def forward(self, queries: Sequence[Query], layers: Sequence[Layer]) -> Output:
        """Run the model on the queries, reading shared prefixes once.

        Any thread may call it, with caches of its own.
        """

    @abstractmethod
    def batch_size(self, length: int) -> int:
        """Return how many sequences of this length it can decode at once."""

    @property
    @abstractmethod
    def end_tokens(self) -> frozenset[int]: ...

    @property
    @abstractmethod
    def precision(self) -> str:
        """The weights' type: one of torch's by name, `int8`, or a GGUF file's quantisation."""

    @property
    def is_quantised(self) -> bool:
        return not hasattr(torch, self.precision) or self.precision == INT8

    @property
    @abstractmethod
    def size(self) -> int:
        """The size of the weights, in bytes."""

    @abstractmethod
    def sample_weights(self) -> list[float]:
        """Return a few of the weights, as a fingerprint of the model."""

    @property
    def device(self) -> torch.device:
        """The device for inputs."""
        return torch.device("cpu")

    @property
    def budget(self) -> int:
        """The most tokens in one pass. A CPU gains nothing from more, and the logits grow."""
        return _CPU_BUDGET if self.device.type == "cpu" else _ACCELERATOR_BUDGET

    def use_model(self) -> Any:
        """Return the underlying model for the user, who may change it from now on."""
        return self

    def use_tokenizer(self) -> Any:
        return None

    def retained(self, cache: KVCache) -> KVCache | None:
        """Return a cache that any thread can build on later, or None if the engine has none."""
        return None

    @cached_property
    def grammar_vocabulary(self) -> Any:
        return self.tokenizer.for_grammars(self.vocabulary)

    def logits_processors(
        self, prompt: list[int], max_new_tokens: int, options: dict[str, Any]
    ) -> tuple[Any, bool]:
        """Return the processors that `generate` makes of these options, and whether it samples."""
        samples = bool(options.get("do_sample"))
        wanted = [
            (kind, options[name])
            for name, neutral, kind in _PROCESSORS
            if options.get(name, neutral) != neutral and (samples or name == "repetition_penalty")
        ]
        if not wanted:
            return [], samples
        import transformers  # slow, and greedy writing needs none of it

        made = (getattr(transformers, kind)(value) for kind, value in wanted)
        return transformers.LogitsProcessorList(made), samples

    def attend(self, query: Query, layers: Sequence[Layer], show: Attend) -> Output:
        """Run one query as `forward` does, and pass each block's attention weights to `show`."""
        return self.hookable("Attention").attend(query, layers, show)

    def hookable(self, purpose: str) -> "TransformersEngine":
        """Return an engine whose modules can be hooked, or raise `ModelError`."""
        raise ModelError(
            f"{purpose} needs the transformers engine, and {self.name} runs on another. "
            "Name the model's safetensors weights instead."
        )

    def shows(self, layer: Layer) -> bool:
        """Return whether it can give this layer's states."""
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
        """Return an answer's tokens and pieces. Raise if they don't fit after the prompt."""
        ids, pieces = self.tokenizer.encode_answer(answer)
        if not ids:
            raise InputError("The model's tokenizer finds no token in the answer.")
        self.require_room(len(prompt), len(ids))
        return ids, pieces

    def refuse_huge(
        self, texts: Sequence[str], most: int | None = None, any_window: bool = False
    ) -> None:
        """Refuse what is far too long, without tokenising it whole. `most` may be a lower limit."""
        limit = min(filter(None, [most, None if any_window else self.window]), default=0)
        if limit and self.tokenizer.exceeds(texts, limit):
            raise WindowError(
                f"The prompt has {sum(map(len, texts)):,} characters, which is more than the "
                f"{limit} tokens that {self.name} reads at most here. "
                "Shorten the prompt or its context, or use a model with a longer window."
            )

    def require_room(self, prompt: int, answer: int = 0) -> None:
        """Refuse text that the model can't read whole. A prompt needs room for one more token."""
        if self.fits(prompt + max(answer, 1)):
            return
        found = f"The prompt has {prompt} tokens"
        if answer:
            found += f" and the answer {answer}, {prompt + answer} in all"
        raise WindowError(
            f"{found}, but {self.name} reads at most {self.window}, the answer included. "
            "Shorten the prompt or its context, or use a model with a longer window."
        )


def joined(outputs: Sequence[Output]) -> Output:
    if len(outputs) == 1:
        return outputs[0]
    states, logits, caches = zip(*outputs, strict=True)
    return Output(torch.cat(states), torch.cat(logits), [one for each in caches for one in each])


def token_set(ids: int | list[int] | None) -> frozenset[int]:
    """Return a generation config's end tokens, of which it may name none, one or several."""
    return frozenset([] if ids is None else [ids] if isinstance(ids, int) else ids)


def common_prefix(first: list[int], second: list[int]) -> int:
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    return next(place for place in range(shorter) if first[place] != second[place])


def prefix_groups(texts: Sequence[list[int]], size: int, growth: int = 0) -> Iterator[slice]:
    """Yield slices of about `size` tokens, counting a prefix that neighbours share once."""
    start = tokens = 0
    for index, text in enumerate(texts):
        shared = common_prefix(texts[index - 1], text) if index > start else 0
        full = tokens >= size and 2 * shared < len(text)  # never part two alike
        if full or tokens >= 2 * size or index - start == _MOST_IN_A_GROUP:
            yield slice(start, index)
            start, tokens, shared = index, 0, 0
        tokens += len(text) - shared + growth
    if texts:
        yield slice(start, len(texts))
