"""Follow a user's own `generate` call, and change nothing about it.

Hooks can't see which token was chosen, or when a row has ended. `generate` tells both to its
stopping criteria, and shows its raw logits when it updates its inputs, so those two methods are
wrapped on the instance for the length of the call.
"""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import DynamicCache, StoppingCriteriaList
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from groundling.engines.base import token_set
from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.hf.hooks import StateHooks, hooked, in_this_thread
from groundling.engines.readings import Layer, Step, top_logprobs, top_tokens, uncertainty
from groundling.errors import GroundlingError, InputError

# States stay on the device for this many steps, so that watching adds no sync of its own to each.
_FLUSH_EVERY = 32


class Listener(Protocol):
    needs_top_logprobs: bool

    def start(self, prompts: list[list[int]]) -> None:
        """A call has begun, with these rows, padding removed."""

    def push(self, row: int, step: Step) -> None:
        """A row has a new token."""

    def end(self) -> None:
        """The call has returned."""

    def fail(self, error: GroundlingError) -> None:
        """The call can't be scored. It runs on regardless, so that its output isn't lost."""


@contextmanager
def watch(model: TransformersEngine, layers: Sequence[Layer], listener: Listener) -> Iterator[None]:
    """Report to `listener` every `generate` call made on the model inside the block."""
    original, busy = model.module.generate, threading.Lock()
    if getattr(original, "is_watched", False):
        raise InputError("This model is being watched already. Use one watch() block at a time.")

    def generate(*arguments: Any, **options: Any) -> Any:
        if not busy.acquire(blocking=False):
            raise InputError("watch() follows one generate call at a time. Batch the prompts.")
        try:
            _refuse_options(options)
            with hooked(model, layers) as hooks:
                call = _Call(model, layers, hooks, listener, options)
                with call.following():
                    output = original(*arguments, **options)
            call.guarded(call.finish)
            return output
        finally:
            busy.release()

    generate.is_watched = True  # type: ignore[attr-defined]
    with patch.object(model.module, "generate", generate):
        yield


def _refuse(mode: str) -> InputError:
    return InputError(
        f"watch() can't follow {mode}. Use greedy decoding or sampling, "
        "or score the finished text with Monitor.check."
    )


def _refuse_options(options: dict[str, Any]) -> None:
    for name in ("assistant_model", "custom_generate", "inputs_embeds"):
        if options.get(name) is not None:
            raise _refuse(f"`{name}`")
    if options.get("cache_implementation") == "paged":
        raise _refuse("continuous batching")


class _Call:
    """Observes one `generate` call, a step at a time."""

    def __init__(
        self,
        model: TransformersEngine,
        layers: Sequence[Layer],
        hooks: StateHooks,
        listener: Listener,
        options: dict[str, Any],
    ) -> None:
        self._model, self._layers, self._hooks, self._listener = model, layers, hooks, listener
        self._shares_cache = any(
            options.get(name) is not None for name in ("cache", "past_key_values")
        )
        self._ids: Tensor | None = None
        self._states: list[Tensor] = []  # before each token, [rows, layers, width]
        self._steps: list[tuple[Tensor, Tensor, Tensor]] = []  # tokens, uncertainty, ended
        self._tops: list[tuple[Tensor, Tensor]] = []  # if the listener needs them
        self._failed = False

    def guarded(self, work: Callable[[], None]) -> None:
        """Pass a failure to the listener, and stop following, rather than break the user's call."""
        try:
            if not self._failed:
                work()
        except GroundlingError as error:
            self._failed = True
            self._listener.fail(error)

    @contextmanager
    def following(self) -> Iterator[None]:
        module, call = self._model.module, self
        make_criteria, update = (
            module._get_stopping_criteria,
            module._update_model_kwargs_for_generation,
        )

        class Criteria(StoppingCriteriaList):
            def __call__(self, input_ids: Any, scores: Any, **options: Any) -> Any:
                ended = super().__call__(input_ids, scores, **options)
                call.guarded(lambda: call._observe(input_ids, ended))
                return ended

        def criteria(generation_config: Any, *arguments: Any, **options: Any) -> Criteria:
            self._configure(generation_config)
            return Criteria(make_criteria(generation_config, *arguments, **options))

        def remember(outputs: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
            self._logits = outputs.logits[:, -1]
            self._inputs: dict[str, Any] = update(outputs, *arguments, **options)
            return self._inputs

        with ExitStack() as cleanup:
            for name, ours, theirs in (
                ("_get_stopping_criteria", criteria, make_criteria),
                ("_update_model_kwargs_for_generation", remember, update),
            ):
                cleanup.enter_context(patch.object(module, name, in_this_thread(ours, theirs)))
            yield

    def _configure(self, config: Any) -> None:
        mode = config.get_generation_mode().value
        if mode not in ("greedy_search", "sample"):
            raise _refuse(mode.replace("_", " "))
        if config.guidance_scale not in (None, 1):
            raise _refuse("classifier-free guidance")
        self._ends = token_set(config.eos_token_id) | self._model.end_of_turn
        self._shares_cache |= bool(config.return_dict_in_generate)

    def _observe(self, ids: Tensor, ended: Tensor) -> None:
        if self._ids is None:
            mask = self._inputs.get("attention_mask")
            kept = torch.ones_like(ids) if mask is None else mask.to(ids.device)
            prompts = [row[keep > 0].tolist()[:-1] for row, keep in zip(ids, kept, strict=True)]
            self._prompt_lengths, self._width = list(map(len, prompts)), ids.shape[1] - 1
            self._open, self._reported = set(range(len(ids))), 0
            self._pieces = list(map(self._model.tokenizer.detokenizer, prompts))
            self._listener.start(prompts)
        self._ids, tokens = ids, ids[:, -1].clone()
        self._states.append(self._hooks.take(len(ids)))
        self._steps.append((tokens, uncertainty(self._logits, tokens), ended))
        if self._listener.needs_top_logprobs:
            self._tops.append(top_tokens(self._logits))
        if len(self._steps) > _FLUSH_EVERY:
            self._flush()

    def _flush(self) -> None:
        """Report to the listener every token that the model has read, and so has a state for."""
        count, decode = len(self._states) - 1, self._model.tokenizer.decode
        states = torch.stack(self._states).cpu()
        for index, parts in enumerate(self._steps[:count]):
            tokens, uncertainties, ended = (part.tolist() for part in parts)
            tops = top_logprobs(*self._tops[index], decode) if self._tops else None
            for row in sorted(self._open):
                if (token := tokens[row]) not in self._ends:
                    (surprisal, entropy), top = uncertainties[row], tops[row] if tops else ()
                    before, after = states[index : index + 2, row]
                    place, text = self._reported + index, self._pieces[row].push(token)
                    step = Step(
                        place, text, surprisal, entropy, token, before, after, top_logprobs=top
                    )
                    self._listener.push(row, step)
                if ended[row] or token in self._ends:
                    self._open.remove(row)
        self._reported += count
        del self._states[:count], self._steps[:count], self._tops[:count]

    def finish(self) -> None:
        """Report the remaining tokens, with one more pass for the last, which is still unread."""
        if self._ids is None:
            raise _refuse("this call, which bypassed the usual decoding loop")
        self._flush()
        last = self._steps[0][0].tolist()
        unread = [row for row in self._open if last[row] not in self._ends]
        for row in unread:
            prompt = self._prompt_lengths[row]
            self._model.require_room(prompt, self._ids.shape[1] - self._width)
        if unread:
            self._states.append(self._read_last(self._ids))
            self._flush()
        self._listener.end()

    @torch.no_grad()
    def _read_last(self, ids: Tensor) -> Tensor:
        inputs, cache = dict(self._inputs), self._inputs.get("cache")
        appendable = type(cache) is DynamicCache and all(
            type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers
        )
        if not appendable:  # it is full, or is changed in place: read the whole text again
            inputs |= {"cache": None, "use_cache": False}
        elif self._shares_cache:  # these layers replace their tensors, so a shallow copy will do
            inputs["cache"] = copy.copy(cache)
            inputs["cache"].layers = [copy.copy(layer) for layer in inputs["cache"].layers]
        prepared = self._model.module.prepare_inputs_for_generation(
            ids,
            next_sequence_length=1 if appendable else None,
            is_first_iteration=not appendable,
            **inputs,
        )
        with hooked(self._model, self._layers) as hooks:
            self._model.module(**prepared)
        return hooks.take(len(ids))
