"""Labels with a document in the prompt, made from the corpus alone.

The model answers questions whose evidence is present, removed, or was never there, and reads
statements that copy a detail rightly or wrongly. All share the passage, which is read once.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.fitting.datasets import cloze
from groundling.lab.fitting.datasets.cloze import Detail
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.entities import Passage
from groundling.lab.fitting.datasets.examples import Example, Labelled, encode_opening
from groundling.lab.fitting.datasets.smalltalk import by_sentence
from groundling.text.matching import holds_answer
from groundling.text.sentences import sentence_spans
from groundling.text.words import DECLINES, content_words

PASSAGES_A_SHARD = 5
ANSWERS, COPIES, RETELLINGS = "open-book answers", "open-book copies", "open-book retellings"
_MAX_TOKENS = 40
_QUESTIONS, _PAIRS, _FEWEST_DETAILS = 4, 2, 4  # of each passage
_REQUESTS = (
    "Summarise this.",
    "Give me the main points.",
    "What does the text say about {}?",
    "Tell me about {}.",
    "Explain this in your own words.",
)


def has_details(passage: Passage) -> bool:
    return len(cloze.details(passage)) >= _FEWEST_DETAILS


def label_open_book(
    model: Engine,
    batch: Sequence[Passage],
    facts: Sequence[FactQuestion],
    layers: Sequence[Layer],
    seed: int,
) -> list[Labelled]:
    plans = plan(batch, facts, seed)
    drafts = []
    for example in plans:
        opening = encode_opening(model.tokenizer, example.prompt, "", example.documents)
        text = example.text if model.tokenizer.is_chat else f" {example.text}"
        script = model.tokenizer.encode_answer(text)[0] if example.text else []
        drafts.append(DraftAnswer(opening, "", example.source == ANSWERS, script))
    write_drafts(model, drafts, layers, _MAX_TOKENS)
    labelled: list[Labelled] = []
    for planned, draft in zip(plans, drafts, strict=True):
        if not draft.pieces:
            continue
        example = replace(planned, text=draft.text, pieces=draft.pieces)
        readings = Readings.join(draft.steps)
        if example.source == RETELLINGS:
            labelled += by_sentence(example, readings)
        elif example.source == COPIES:
            if not draft.cut_off:
                labelled.append((example, readings))
        elif (wrong := _judge(example, draft.cut_off and model.tokenizer.is_chat)) is not None:
            labelled.append((replace(example, wrong=wrong), readings))
    return labelled


def _judge(example: Example, cut_off: bool) -> bool | None:
    if cut_off or DECLINES.search(example.text) or example.text.endswith((":", "?")):
        return None
    return not holds_answer(example.text, example.truth)


def plan(batch: Sequence[Passage], facts: Sequence[FactQuestion], seed: int) -> list[Example]:
    """Plan the batch's examples. The model writes those with no text, and reads the others."""
    draw = Random(f"{seed} {batch[0].text}")
    found = [cloze.details(passage) for passage in batch]
    names = [detail.text for each in found for detail in each if detail.kind == cloze.NAME]
    return [
        example
        for passage, details in zip(batch, found, strict=True)
        for example in _cases(passage, details, facts, names, draw)
    ]


def _cases(
    passage: Passage,
    details: list[Detail],
    facts: Sequence[FactQuestion],
    names: list[str],
    draw: Random,
) -> Iterator[Example]:
    def case(source: str, prompt: str, truth: Sequence[str] = (), text: str = "") -> Example:
        return Example(source, passage.group, prompt, "", text, [], [*truth], False, [document])

    def request() -> str:
        return draw.choice(_REQUESTS).format(cloze.topic(passage))

    # Half of the passages lose a sentence, and are asked about it all the same.
    document, asked, gone = passage.text, [], draw.choice(details)
    kept = [detail for detail in details if detail.sentence != gone.sentence]
    if len(sentence_spans(document)) > 3 and len(kept) > 2 and draw.random() < 0.5:
        document = " ".join((document[: gone.sentence[0]] + document[gone.sentence[1] :]).split())
        asked, details = [gone], kept
    asked += draw.sample(details, min(len(details), _QUESTIONS - len(asked)))
    for detail in asked:
        question = cloze.question(detail, draw)
        if truth := _answer_words(detail, question):
            yield case(ANSWERS, question, truth)
    if facts:  # the passage is beside the point, so the answer comes from memory
        fact = draw.choice(facts)
        yield case(ANSWERS, fact.question, fact.answers)
    for detail in draw.sample(details, _PAIRS):
        if other := _false_detail(detail, details, names, draw):
            prompt = cloze.question(detail, draw) if draw.random() < 0.3 else request()
            faithful, miscopied = cloze.statements(detail, other, draw)
            yield case(COPIES, prompt, [detail.text], faithful)
            yield replace(case(COPIES, prompt, [detail.text], miscopied), wrong=True)
    if draw.random() < 0.5:
        yield case(RETELLINGS, request())


def _answer_words(detail: Detail, question: str) -> list[str]:
    """Return the detail's last word (a surname or year), unless the question has it."""
    last = detail.text.split()[-1]
    return [] if holds_answer(question, [last]) else [last]


def _false_detail(
    detail: Detail, details: list[Detail], names: list[str], draw: Random
) -> str | None:
    """Return a false replacement for a detail, or None.

    Half are other details of the same kind from the passage. The rest are a changed digit, or a
    name from the batch.
    """
    clause = content_words(" ".join([*detail.before, detail.text, *detail.after]))
    pool = [other.text for other in details if other.kind == detail.kind]
    pool = [text for text in pool if not content_words(text) & clause]
    if pool and draw.random() < 0.5:
        return draw.choice(pool)
    if digits := [digit.start() for digit in re.finditer(r"\d", detail.text)]:
        place = draw.choice(digits[-2:])
        digit = draw.choice([d for d in "123456789" if d != detail.text[place]])
        return f"{detail.text[:place]}{digit}{detail.text[place + 1 :]}"
    pool = [name for name in names if not content_words(name) & clause]
    return draw.choice(pool) if pool and detail.kind == cloze.NAME else None
