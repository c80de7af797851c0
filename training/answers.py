"""Labelled sentences as a model writes them, with all that a server would show of each token."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from groundling.bench.answering import whole_sentences
from groundling.bench.cache import Cache
from groundling.bench.items import SENTENCE, Item, Piece, Question
from groundling.bench.sets import load_set
from groundling.bench.sets.gold import short_question
from groundling.bench.texts import encode, encode_prompt
from groundling.bench.writing import SampleRequest, write
from groundling.data.cases import Case
from groundling.data.splits import split_of
from groundling.engines.base import Engine
from groundling.engines.identity import describe
from groundling.engines.loading import load_model
from groundling.engines.readings import Step
from groundling.engines.replay import replay
from groundling.fit.datasets.smalltalk import PROMPTS
from groundling.runs import open_run
from groundling.saving import write_lines
from groundling.text.sentences import sentence_spans
from groundling.text.words import split_words

SHORT = "everyday", "triviaqa", "nq-open", "pararel"
SAMPLED = "sampled"  # the first of each of those again, at temperature 1
COUNTS = {
    "dev": dict.fromkeys(SHORT, 200) | {SAMPLED: 40, "descriptions": 48, "smalltalk": 80},
    "test": dict.fromkeys(SHORT, 150),
}


class Written(NamedTuple):
    """An answer, as far as one labelled sentence."""

    model: str
    set: str
    group: str
    prompt: str
    steps: list[Step]
    start: int  # of that sentence, among the steps
    wrong: bool


def everyday(split: str) -> list[Question]:
    """Model-written questions of the kind that most models get right."""
    rows = (
        line.split("|")
        for line in Path(__file__).with_name("everyday.txt").read_text("utf-8").splitlines()
    )
    found = (short_question(q, q, q, truth) for q, *truth in rows if split_of(q) == split)
    return list(filter(None, found))


def smalltalk() -> list[Question]:
    """A sentence without a name or number is taken to be right."""

    def mark(text: str) -> list[Piece]:
        words = {span: split_words(text[slice(*span)])[1:] for span in sentence_spans(text)}
        plain = (span for span in words if all(w.islower() or w == "I" for w in words[span]))
        return [Piece(SENTENCE, span, False) for span in plain]

    items = (Item(Case(prompt, ""), (), prompt, prompt, room=48) for prompt in PROMPTS)
    return [Question(item, f"User: {item.source}\nAssistant:", [], mark) for item in items]


def questions(name: str, split: str, count: int) -> list[Question]:
    if name == SAMPLED:
        return [question for each in SHORT for question in questions(each, split, count)]
    if own := {"everyday": partial(everyday, split), "smalltalk": smalltalk}.get(name):
        return own()[:count]
    return list(load_set(name, split, 0).entries[:count])


def answers(folder: Path, model: str, split: str) -> list[Written]:
    """`folder` keeps them, so the model is loaded only for what is new."""
    engine, found, folder = None, [], folder / model.rpartition("/")[2]
    for name, count in COUNTS[split].items():
        if not (path := folder / f"{name}-{split}.jsonl").exists():
            engine = engine or load_model(model, "cpu", "bfloat16")
            with open_run(folder / "run", "bench", {"model": describe(engine)}) as run:
                asked = questions(name, split, count)
                write_lines(path, _ask(engine, Cache(run), asked, name == SAMPLED))
            print(model, name, split, flush=True)
        for row in map(json.loads, path.read_bytes().splitlines()):
            steps = [
                Step(n, *step[:3], top_logprobs=step[3]) for n, step in enumerate(row.pop("steps"))
            ]
            found.append(Written(model, name, steps=steps, **row))
    return found


def _ask(model: Engine, cache: Cache, asked: list[Question], sampled: bool) -> Iterator[dict]:
    items = [
        each.item if model.tokenizer.is_chat else replace(each.item, case=Case(each.completion, ""))
        for each in asked
    ]
    draw = "0" if sampled else None
    requests = [SampleRequest(encode_prompt(model, i), i.room, i.brief, draw) for i in items]
    texts = []
    for question, item, written in zip(asked, items, write(model, cache, requests), strict=True):
        if (text := whole_sentences(written.value)) and not isinstance(
            marks := question.mark(text), str
        ):
            texts.append(
                encode(model, replace(item, case=replace(item.case, text=text), pieces=marks))
            )
    for index, readings in replay(model, [(t.prompt, t.ids) for t in texts], [], top=True):
        text = texts[index]
        steps = [
            [s.text, s.surprisal, s.entropy, s.top_logprobs] for s in readings.steps(text.pieces)
        ]
        for piece in text.item.pieces:
            tokens = text.tokens(piece.span)
            yield {
                "group": text.item.group,
                "prompt": model.tokenizer.plain(text.prompt),
                "steps": steps[: tokens.stop],
                "start": tokens.start,
                "wrong": piece.wrong,
            }
