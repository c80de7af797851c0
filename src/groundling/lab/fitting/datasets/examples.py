"""Labelled text with its states, and how a run folder stores them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate, cycle, pairwise
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from groundling.conversation import converse
from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings, require_finite
from groundling.engines.tokenizer import Tokenizer
from groundling.errors import InputError
from groundling.files.runs import Run
from groundling.files.saving import atomic_write
from groundling.writers.replay import replay

_TOP = "top_logprobs"  # in a shard's metadata; the first release stored none


@dataclass(frozen=True)
class Example:
    """A text with an automatic label. It holds no token ids, so any model can read it."""

    source: str  # continuations, questions, splices, smalltalk, or a kind of open-book case
    group: str  # the article or relation; no group is in two splits
    prompt: str  # what a chat model is asked
    lead: str  # the start of its reply, or the whole of a base model's prompt
    text: str  # what was written after the lead
    pieces: list[str]  # the tokens of `text` that were read
    truth: list[str]
    wrong: bool
    documents: list[str] = field(default_factory=list)  # the context
    history: list[str] = field(default_factory=list)  # earlier turns, from the user's first


Labelled = tuple[Example, Readings]


def request_text(tokenizer: Tokenizer, request: str) -> str:
    """Return the request, in a question-and-answer template if the model is a base model."""
    return request if tokenizer.is_chat else f"Question: {request}\nAnswer:"


def encode_opening(
    tokenizer: Tokenizer,
    prompt: str,
    lead: str,
    documents: Sequence[str] = (),
    history: Sequence[str] = (),
) -> list[int]:
    """Encode all that precedes an example's text: its prompt, documents, history and lead."""
    if documents:
        conversation = converse(request_text(tokenizer, prompt), documents)
    elif tokenizer.is_chat and prompt:
        turns = zip(cycle(["user", "assistant"]), [*history, prompt])
        conversation = converse([{"role": role, "content": text} for role, text in turns])
    else:
        return tokenizer.encode(lead or prompt)
    return tokenizer.encode_prompt(conversation, think=False).ids + tokenizer.encode_answer(lead)[0]


def reread(model: Engine, examples: Sequence[Example], layers: Sequence[Layer]) -> list[Labelled]:
    """Run the model over existing examples, and return those that fit with their states."""
    kept, pairs = [], []
    for example in examples:
        opening = encode_opening(
            model.tokenizer, example.prompt, example.lead, example.documents, example.history
        )
        ids, pieces = model.tokenizer.encode_answer("".join(example.pieces))
        if ids and model.fits(len(opening) + len(ids)):
            kept.append(replace(example, pieces=pieces))
            pairs.append((opening, ids))
    readings = dict(replay(model, pairs, layers, top=True))
    require_finite(*(found.states for found in readings.values()))
    return [(example, readings[index]) for index, example in enumerate(kept)]


def write_shard(run: Run, name: str, labelled: Sequence[tuple[Any, Readings]]) -> None:
    """Write a shard's states, and then its JSON Lines file, which marks it as finished."""
    if labelled:
        tensors = {
            "tokens": torch.tensor([token for _, found in labelled for token in found.tokens]),
            # bfloat16, since some families' states exceed float16's range.
            "states": torch.cat([found.states for _, found in labelled]).bfloat16(),
            "doubt": torch.cat([found.uncertainty for _, found in labelled]),
        }
        top = json.dumps([each for _, found in labelled for each in found.top_logprobs])
        with atomic_write(run.shard(name).with_suffix(".safetensors")) as file:
            file.write(safetensors.torch.save(tensors, {_TOP: top}))
    run.write(name, [asdict(example) for example, _ in labelled])


def read_examples(run: Run, name: str) -> list[Example]:
    return [Example(**record) for record in run.read(name)]


def read_shard(run: Run, name: str) -> list[Labelled]:
    examples = read_examples(run, name)
    return list(
        zip(examples, read_states(run, name, [len(e.pieces) for e in examples]), strict=True)
    )


def read_states(run: Run, name: str, sizes: list[int]) -> list[Readings]:
    """Load a shard's states, memory-mapped in 16 bits. `sizes` counts each example's tokens."""
    if not sizes:
        return []
    path = run.shard(name).with_suffix(".safetensors")
    try:
        tensors = safetensors.torch.load_file(path)
        with safe_open(path, "pt") as file:
            top = json.loads((file.metadata() or {}).get(_TOP, "[]"))
    except (OSError, SafetensorError):
        raise InputError(
            f"{path} is missing or damaged. Delete {run.shard(name)}, and both will be made again."
        ) from None
    readings = map(
        Readings,
        [tokens.tolist() for tokens in tensors["tokens"].split(sizes)],
        tensors["states"].split([size + 1 for size in sizes]),
        tensors["doubt"].split(sizes),
        (top[start:end] for start, end in pairwise(accumulate(sizes, initial=0))),
    )
    return list(readings)
