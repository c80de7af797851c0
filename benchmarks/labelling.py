"""How fast `fit` labels entities, against one `generate` call for each.

The plain loop stops at the sentence's end too, and unlike `fit` it keeps no states. The time to
find the entities counts on both sides. The loop is slow, so it gets every second entity.
"""

import random
import time
from typing import Any

import torch
import typer
from transformers import StoppingCriteriaList

from groundling import defaults
from groundling.engines.base import Engine
from groundling.engines.loading import load_model
from groundling.lab import quieten
from groundling.lab.data.wikipedia import load_wikipedia
from groundling.lab.fitting.datasets.continuations import (
    MAX_TOKENS,
    judge,
    label_continuations,
    request,
)
from groundling.lab.fitting.datasets.drafts import DraftAnswer
from groundling.lab.fitting.datasets.entities import Cut, find_cuts, load_tagger, passages
from groundling.lab.fitting.datasets.examples import encode_opening
from groundling.lab.fitting.datasets.labelling import PASSAGES_A_SHARD
from groundling.lab.fitting.recipes import RECIPES, stored_layers


def label_alone(model: Engine, cut: Cut) -> bool | None:
    opening = encode_opening(model.tokenizer, request(cut.passage.title), cut.lead)
    draft = DraftAnswer(opening, cut.lead)

    pieces = model.tokenizer.detokenizer(opening)

    def sentence_ended(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        if (token := int(ids[0, -1])) not in model.end_tokens:
            draft.push(pieces.push(token))
        return torch.tensor([draft.finished], device=ids.device)

    model.module.generate(
        torch.tensor([opening], device=model.device),
        max_new_tokens=MAX_TOKENS,
        do_sample=False,
        stopping_criteria=StoppingCriteriaList([sentence_ended]),
    )
    draft.close()
    return judge(draft.text, cut.entity)


def main(model: str = defaults.MODEL, seed: int = 1) -> None:
    quieten()
    loaded, recipe = load_model(model, dtype="float32"), RECIPES["entities"]
    tagger = load_tagger(defaults.TAGGER, loaded.device)
    shard = random.Random(seed).sample(passages(load_wikipedia()), PASSAGES_A_SHARD)

    start = time.perf_counter()
    cuts = find_cuts(shard, tagger, slice(1, None))
    tagging = time.perf_counter() - start
    label_alone(loaded, cuts[0])  # warm up

    start = time.perf_counter()
    layers = stored_layers(recipe, loaded, ())
    labelled = label_continuations(loaded, cuts, layers, recipe.window)
    together = (tagging + time.perf_counter() - start) / len(cuts)

    start = time.perf_counter()
    plain = {cut.lead: label_alone(loaded, cut) for cut in cuts[::2]}
    alone = tagging / len(cuts) + (time.perf_counter() - start) / len(plain)

    ours = {example.lead: example.wrong for example, _ in labelled}
    same = sum(ours.get(lead) is wrong for lead, wrong in plain.items())
    print(f"fit: {1 / together:.2f} entities a second, over {len(cuts)}")
    print(f"one generate call each: {1 / alone:.2f} entities a second")
    print(f"{alone / together:.1f} times as fast; the same label for {same} of {len(plain)}")


if __name__ == "__main__":
    typer.run(main)
