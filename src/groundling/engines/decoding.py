"""Generate an answer token by token, exactly as `generate` would, and read each token."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from groundling.engines.engine import Ask, Engine
from groundling.engines.hf.engine import LanguageModel
from groundling.engines.hf.hooks import tap
from groundling.engines.readings import Layer, Reading, doubt, overflow
from groundling.errors import InputError


@dataclass(frozen=True)
class Sampling:
    """How tokens are chosen. What is left as None comes from the model's generation config."""

    max_new_tokens: int
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        rules = {
            "max_new_tokens must be 1 or more": self.max_new_tokens >= 1,
            "temperature must be 0 or more": self.temperature is None or self.temperature >= 0,
            "top_k must be 0 (no limit) or more": self.top_k is None or self.top_k >= 0,
            "top_p must be above 0 and at most 1": self.top_p is None or 0 < self.top_p <= 1,
            "repetition_penalty must be above 0": (
                self.repetition_penalty is None or self.repetition_penalty > 0
            ),
            "seed must be from 0 to 2**63 - 1": self.seed is None or 0 <= self.seed < 2**63,
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"{rule}.")

    def options(self) -> dict[str, Any]:
        """Arguments for `generate`. Any sampling setting turns sampling on; temperature 0, off."""
        options: dict[str, Any] = {}
        if self.temperature == 0:
            options["do_sample"] = False
        else:
            for name, kind in ("temperature", float), ("top_k", int), ("top_p", float):
                if (value := getattr(self, name)) is not None:
                    options |= {name: kind(value), "do_sample": True}
        if self.repetition_penalty is not None:
            options["repetition_penalty"] = float(self.repetition_penalty)
        return options


def decode(
    model: LanguageModel,
    prompt: list[int],
    layers: Sequence[Layer],
    sampling: Sampling,
    bare: list[int] | None = None,
) -> Iterator[Reading]:
    """Yield each token once the model has read it.

    `bare` is the prompt without its context. It is a second row, which is fed the same tokens.

    Hooks exist only during a forward pass, never while the caller holds a token, so a stream that
    is abandoned leaves nothing behind.
    """
    rows = [torch.tensor(row, device=model.device) for row in (prompt, bare) if row]
    ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
    ids, mask = ids.clamp(min=0), (ids >= 0).long()
    processors, samples, inputs = prepare(model, ids, mask, sampling)
    random, ends = seeded(sampling.seed, ids.device), model.end_tokens

    before, logits, inputs = step(model, layers, ids, inputs, first=True)
    before = before[0].cpu()
    for _ in range(_room(model, len(prompt), sampling)):
        # A sum is finite only if all its terms are, and the highest logit is NaN if any is.
        if not math.isfinite(float(before.sum()) + float(logits.max(dim=-1).values.sum())):
            raise overflow()
        scores = processors(ids, logits.clone()) if processors else logits
        token = choose(scores[:1], samples, random)
        if (chosen := int(token)) in ends:
            return
        token = token.expand(len(ids))
        ids, doubts = torch.cat([ids, token[:, None]], dim=1), doubt(logits, token)
        after, logits, inputs = step(model, layers, ids, inputs, first=False)
        after = after[0].cpu()
        (surprise, entropy), *second = doubts.tolist()
        yield Reading(chosen, before, after, surprise, entropy, *(row[0] for row in second))
        before = after


@torch.no_grad()
def step(
    model: LanguageModel, layers: Sequence[Layer], ids: Tensor, inputs: dict[str, Any], first: bool
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """One pass of `generate`: all of `ids` if `first`, else their last column.

    -> states [rows, layers, width], raw logits [rows, vocabulary], the next pass's inputs
    """
    if isinstance(model, Engine):
        rows = zip(ids.tolist(), inputs["padding"], inputs["held"], strict=True)
        found = model.read([Ask(row[start:], after=held) for row, start, held in rows], layers)
        return found.states, found.logits, {**inputs, "held": found.held}
    module = model.module
    prepared = module.prepare_inputs_for_generation(
        ids, next_sequence_length=None if first else 1, is_first_iteration=first, **inputs
    )
    with tap(model, layers) as states:
        output = module(**prepared, return_dict=True)
    logits = output.logits[:, -1].to(ids.device, torch.float32)
    return states.take(), logits, module._update_model_kwargs_for_generation(output, inputs)


def prepare(
    model: LanguageModel, ids: Tensor, mask: Tensor, sampling: Sampling
) -> tuple[Any, bool, dict[str, Any]]:
    """The logits processors, whether to sample, and the first pass's inputs.

    `generate` builds them from the model's config, and hands them to `_setup` in place of its own
    loop. It comes from the class, to pass by `watch`.
    """
    if isinstance(model, Engine):
        inputs = {"padding": (mask == 0).sum(dim=1).tolist(), "held": [None] * len(ids)}
        return *_processors({**model.sampling, **sampling.options()}), inputs
    return type(model.module).generate(
        model.module,
        ids,
        attention_mask=mask,
        max_new_tokens=_room(model, ids.shape[1], sampling),
        num_beams=1,
        num_return_sequences=1,
        use_cache=True,
        cache_implementation=None,  # a static cache would have no room for the last token
        custom_generate=_setup,
        **sampling.options(),
    )


def _processors(options: dict[str, Any]) -> tuple[Any, bool]:
    """Those that `generate` would make of these arguments, in its order."""
    samples, processors = bool(options.get("do_sample")), transformers.LogitsProcessorList()
    for name, neutral, kind in (
        ("repetition_penalty", 1, transformers.RepetitionPenaltyLogitsProcessor),
        ("temperature", 1, transformers.TemperatureLogitsWarper),
        ("top_k", 0, transformers.TopKLogitsWarper),
        ("top_p", 1, transformers.TopPLogitsWarper),
    ):
        if options.get(name, neutral) != neutral and (samples or name == "repetition_penalty"):
            processors.append(kind(options[name]))
    return processors, samples


def seeded(seed: int | None, device: torch.device) -> torch.Generator | None:
    """The same draws as after `torch.manual_seed`, without its side effect."""
    return None if seed is None else torch.Generator(device).manual_seed(seed)


def _room(model: LanguageModel, prompt: int, sampling: Sampling) -> int:
    room = sampling.max_new_tokens
    return room if model.window is None else min(room, model.window - prompt)


def _setup(
    _model: Any,
    _ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> tuple[Any, bool, dict[str, Any]]:
    return logits_processor, bool(generation_config.do_sample), model_kwargs


def choose(scores: Tensor, samples: bool, random: torch.Generator | None) -> Tensor:
    if not samples:
        return scores.argmax(dim=-1)
    return torch.multinomial(scores.softmax(dim=-1), 1, generator=random)[:, 0]
