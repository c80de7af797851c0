"""Labels inside long answers: the model describes a subject, one of whose facts is known."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from random import Random

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.lab.data.descriptions import FIT_TOPICS
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.examples import Example, Labelled, encode_opening
from groundling.lab.fitting.datasets.smalltalk import by_sentence
from groundling.text.sentences import sentence_spans

DESCRIPTIONS = "descriptions"
_MAX_TOKENS = 72


def subjects(facts: Sequence[FactQuestion], seed: int) -> list[FactQuestion]:
    """Shuffle the facts that can be described, and interleave them by relation."""
    piles = [[fact for fact in facts if fact.relation == name] for name in FIT_TOPICS]
    rounds = zip_longest(*(Random(seed).sample(pile, len(pile)) for pile in piles))
    return [fact for each in rounds for fact in each if fact]


def label_descriptions(
    model: Engine, facts: Sequence[FactQuestion], layers: Sequence[Layer]
) -> list[Labelled]:
    """Generate descriptions, and label the first whole sentence of each to state the relation."""
    planned = [_planned(fact) for fact in facts]
    drafts = [
        DraftAnswer(encode_opening(model.tokenizer, e.prompt, e.lead), e.lead, False)
        for e in planned
    ]

    def marks(index: int, is_whole: bool = False) -> list[tuple[str, bool]]:
        text, fact = drafts[index].text, facts[index]
        ended = sentence_spans(text)[: None if is_whole else -1]
        found = FIT_TOPICS[fact.relation].marks(text, fact.answers)
        return [(text[slice(*span)], found[span]) for span in ended if span in found]

    write_drafts(model, drafts, layers, _MAX_TOKENS, lambda index: bool(marks(index)))
    labelled = []
    for index, (example, draft) in enumerate(zip(planned, drafts, strict=True)):
        for stated, wrong in marks(index, draft.text.endswith("."))[:1]:
            whole = replace(example, pieces=draft.pieces, wrong=wrong)
            sentences = by_sentence(whole, Readings.join(draft.steps))
            labelled += [pair for pair in sentences if stated in pair[0].text][:1]
    return labelled


def _planned(fact: FactQuestion) -> Example:
    prompt = FIT_TOPICS[fact.relation].request(fact.subject)
    return Example(DESCRIPTIONS, fact.subject, prompt, "", "", [], list(fact.answers), False)
