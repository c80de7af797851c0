"""HELM: seven models' continuations of Wikipedia openings, labelled by sentence."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

from groundling.files.cases import Case
from groundling.lab.benches.items import PASSAGE, SENTENCE, Item, Piece
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.data.catalogue import fetch

MAX_TOKENS = 128
WRITERS = {
    "falcon40b": "falcon-40b",
    "gptj7b": "gpt-j-6b",
    "llamabase7b": "Llama-2-7b-hf",
    "llamachat13b": "Llama-2-13b-chat-hf",
    "llamachat7b": "Llama-2-7b-chat-hf",
    "opt7b": "opt-6.7b",
    "mpt7b": "mpt-7b",
}


def helm(selection: Selection) -> list[Item]:
    passages = [
        _passage(part, key, record, selection.published)
        for part in WRITERS
        for key, record in json.loads(fetch("helm", f"{part}/data.json").read_bytes()).items()
        if selection.includes(key)
    ]
    passages = selection.shuffled(passages, lambda item: item.source)
    return (
        [each for item in passages for each in _split_passage(item)]
        if selection.published
        else passages
    )


def _passage(part: str, key: str, record: dict[str, Any], published: bool) -> Item:
    prompt, plain = record["prompt"].strip(), published or "chat" not in part
    if published and "chat" in part:
        prompt = f"[INST] {prompt} [/INST]"
    sentences = [each["sentence"].strip() for each in record["sentences"]]
    labels = [bool(each["label"]) for each in record["sentences"]]
    text = (" " if plain else "") + " ".join(sentences)
    starts = accumulate((len(sentence) + 1 for sentence in sentences), initial=int(plain))
    spans = [(start, start + len(each)) for each, start in zip(sentences, starts, strict=False)]
    pieces = [Piece(SENTENCE, span, wrong) for span, wrong in zip(spans, labels, strict=True)]
    pieces.append(Piece(PASSAGE, (0, len(text)), any(labels), sum(labels) / len(labels)))
    case = Case(prompt, text, writer=WRITERS[part], id=f"{part}/{key}")
    return Item(case, pieces, key, key, part, plain, MAX_TOKENS, boundaries=spans)


def _split_passage(item: Item) -> Iterator[Item]:
    """Yield each sentence alone after the prompt, then the whole passage, as HELM does."""
    *sentences, passage = item.pieces
    for number, piece in enumerate(sentences, 1):
        text = " " + item.case.text[slice(*piece.span)]
        case, span = replace(item.case, text=text, id=f"{item.case.id}/{number}"), (1, len(text))
        yield replace(item, case=case, pieces=[replace(piece, span=span)], boundaries=[span])
    yield replace(item, pieces=[passage])
