"""The labels of MIND's published code: an invented span spliced in, against the untouched text.

A probe can learn to spot the splice instead of the error, so this is no default.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

from groundling.engines.base import Engine
from groundling.engines.readings import Layer
from groundling.lab.fitting.datasets.continuations import request
from groundling.lab.fitting.datasets.entities import Cut, Passage
from groundling.lab.fitting.datasets.examples import Example, Labelled, reread
from groundling.text.sentences import sentence_spans
from groundling.writers.local.completion import Branch, continue_prompts

SENTENCES = slice(0, 2)
_PATIENCE = 16  # steps past the entity's own length
_LIKELIEST = 4


def label_splices(model: Engine, cuts: Sequence[Cut], layers: Sequence[Layer]) -> list[Labelled]:
    """Return a spliced text and its original for each passage in which the model invents a span."""
    cuts = [cut for cut in cuts if cut.entity not in cut.passage.title]
    spliced = defaultdict(list)
    for cut, span in zip(cuts, invent_spans(model, cuts), strict=True):
        original = _opening_sentences(cut.passage)
        if span and is_invented(span, cut.entity, original):
            spliced[cut.passage].append((cut.lead + span + original[cut.end :], cut.entity))
    examples = []
    for passage, versions in spliced.items():
        text, entity = random.Random(passage.text).choice(versions)
        for written, wrong in (text, True), (_opening_sentences(passage), False):
            group, frame = passage.group, _frame(model, passage)
            pieces = [f" {written}"]
            examples.append(Example("splices", group, "", frame, written, pieces, [entity], wrong))
    return reread(model, examples, layers)


def invent_spans(model: Engine, cuts: Sequence[Cut]) -> list[str]:
    """Return what the model writes in each entity's place, until the original text could resume.

    The span is empty where the model may know the entity, or never comes back to the text.
    """
    tokenizer = model.tokenizer
    plans = []
    for index, cut in enumerate(cuts):
        opening = tokenizer.encode(f"{_frame(model, cut.passage)} {cut.lead}")
        entity = tokenizer.encode_answer(f" {cut.entity}")[0]
        after = tokenizer.encode_answer(cut.passage.text[cut.end : cut.end + 40])[0]
        if after and model.fits(len(opening) + len(entity) + _PATIENCE):
            plans.append((index, opening, entity, after[0]))
    spans = [""] * len(cuts)

    def is_done(branch: Branch) -> bool:
        index, _, entity, following = plans[branch.index]
        likeliest = branch.reads[0].logits.topk(_LIKELIEST).indices.tolist()
        if not branch.steps:
            return entity[0] in likeliest
        if following in likeliest:
            spans[index] = "".join(step.text for step in branch.steps)
            return True
        return len(branch.steps) >= len(entity) + _PATIENCE

    longest = max((len(entity) for _, _, entity, _ in plans), default=0) + _PATIENCE
    continue_prompts(model, [opening for _, opening, _, _ in plans], [], longest, is_done)
    return spans


def is_invented(span: str, entity: str, original: str) -> bool:
    words = span.lower().split()
    known = set(original.lower().split())
    return bool(words) and entity.lower() not in span.lower() and known.isdisjoint(words)


def _frame(model: Engine, passage: Passage) -> str:
    """Return the published prompt, which is plain text even for a chat model."""
    question = request(passage.title)
    return f"Question: {question}\nAnswer:" if model.tokenizer.is_chat else f"{passage.title}."


def _opening_sentences(passage: Passage) -> str:
    return passage.text[: sentence_spans(passage.text)[SENTENCES][-1][1]]
