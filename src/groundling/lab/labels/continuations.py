"""HELM's recipe for a new model: continue its prompts, keep the states, and list the sentences."""

import random
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from groundling.engines.base import Engine
from groundling.engines.identity import describe
from groundling.errors import InputError
from groundling.files.cases import Case
from groundling.files.runs import Progress, Run, open_run_for, require_disk
from groundling.json_values import Row
from groundling.lab.benches.answering import whole_sentences
from groundling.lab.benches.cache import Cache
from groundling.lab.benches.items import Item
from groundling.lab.benches.passes import load_pass, save_pass
from groundling.lab.benches.sets.helm import MAX_TOKENS
from groundling.lab.benches.texts import Pass, Text, encode, encode_prompt
from groundling.lab.benches.writing import SampleRequest, write
from groundling.lab.data.wikipedia import helm_prompts
from groundling.lab.fitting.recipes import ENTITIES, RECIPES, stored_layers
from groundling.lab.labels.sheet import (
    SENTENCES,
    RowId,
    fingerprint,
    sheet_row,
    without_empty_columns,
)
from groundling.text.sentences import sentence_spans
from groundling.writers.replay import Inspector

_SHARD_SIZE = 32


def draw_continuations(
    model: Engine, out: Path, size: int, seed: int, attentions: bool, progress: Progress
) -> list[Row]:
    """Return a sheet's row for each sentence. The run folder keeps the passages and states."""
    prompts = helm_prompts()
    prompts = random.Random(seed).sample(prompts, len(prompts))[:size]
    with open_run_for(out, "label", {"model": describe(model), "seed": seed}) as run:
        texts = dict(_continue_prompts(model, run, prompts, progress))
        if not texts:
            raise InputError(
                f"{model.name} finished no sentence. Raise --limit, or change --model."
            )
        _store_states(model, run, texts, attentions, progress)
    rows = []
    for number, text in texts.items():
        passage = text.answer.strip()
        for span in sentence_spans(passage):
            row_id = RowId.create(SENTENCES, number, span, fingerprint(text.answer))
            rows.append(sheet_row(row_id, text.item.case, passage[slice(*span)]))
    return without_empty_columns(rows)


def _continue_prompts(
    model: Engine, run: Run, prompts: list[str], progress: Progress
) -> Iterator[tuple[int, Text]]:
    cache = Cache(run)
    for start in range(0, len(prompts), _SHARD_SIZE):
        shard = prompts[start : start + _SHARD_SIZE]
        openings = [encode_prompt(model, Item(Case(prompt, ""))) for prompt in shard]
        written = write(model, cache, [SampleRequest(ids, MAX_TOKENS, False) for ids in openings])
        for number, (prompt, each) in enumerate(zip(shard, written, strict=True), start + 1):
            if text := whole_sentences(each.value):
                yield number, encode(model, Item(Case(prompt, text, writer=model.name)))
        progress("continuations", start + len(shard), len(prompts))


def _store_states(
    model: Engine, run: Run, texts: dict[int, Text], attentions: bool, progress: Progress
) -> None:
    layers, inspector = stored_layers(RECIPES[ENTITIES], model, ()), Inspector(model)
    heads = model.depth * model.hookable("--attentions").attention_heads if attentions else 0
    values = (
        (len(text.ids) + 1) * (len(layers) * model.width + heads * len(text.prompt + text.ids))
        for text in texts.values()
    )
    require_disk(run.folder, 2 * sum(values))
    weights: list[Tensor] = []
    rows = []
    for number, text in texts.items():
        path = run.folder / f"passage-{number:05}.safetensors"
        if not (kept := load_pass(path)) or (attentions and not kept.attention):
            weights.clear()
            attend = (lambda block: weights.append(block.half().cpu())) if attentions else None
            readings, _ = inspector.read(text.prompt, text.ids, layers, attend)
            attention = {"attention": torch.stack(weights)} if attentions else {}
            save_pass(path, Pass(readings, layers, attention, 0.0))
        case = text.item.case
        rows.append({"id": number, "prompt": case.prompt, "answer": case.text, "states": path.name})
        progress("states", len(rows), len(texts))
    run.write("passages", rows)
