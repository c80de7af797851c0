"""Labels from known answers: ask, and see whether the first sentence holds one."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.errors import GroundlingError
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.data.questions import (
    EVERYDAY,
    SEARCHES,
    TRIVIA,
    load_everyday,
    load_kinds,
    load_nq_open,
    load_triviaqa,
)
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.examples import Example, Labelled, encode_opening
from groundling.text.matching import can_be_marked, is_wrong
from groundling.text.novelty import new_words
from groundling.text.words import content_words

logger = logging.getLogger(__name__)

PARAREL, FOLLOW_UPS = "questions", "follow-ups"
SHARES = {EVERYDAY: 0.4, TRIVIA: 0.25, PARAREL: 0.2, SEARCHES: 0.15}  # of the questions asked
# A base model's answer comes first and it then rambles on; a chat model restates the question.
_MAX_TOKENS = {False: 10, True: 40}
_SAMPLED, LATER = 0.1, 0.15  # the shares that are sampled, and that come in a later turn
EARLIER_TURNS = (
    ["Hi!", "Hello! How can I help you today?"],
    ["Who wrote Candide?", "Voltaire wrote Candide, in 1759."],
    ["I have a quiz tonight.", "Good luck! Ask me anything that you'd like to practise."],
    ["How long is a marathon?", "A marathon is about 42 kilometres."],
)
# Field, genre, kind and whole: too many fair answers are missing from the table.
_VAGUE = "P101", "P136", "P279", "P361"
_AGAIN = "{}", "Sorry, once more: {}", "Say that in other words.", "Are you sure? {}"


def mixed(facts: Sequence[FactQuestion], seed: int) -> list[FactQuestion]:
    """Interleave ParaRel with other sets' development questions, in the proportions of `SHARES`."""
    piles = [[f for f in facts if f.relation not in _VAGUE], [*load_kinds(), *load_everyday("dev")]]
    for load in load_triviaqa, load_nq_open:
        try:
            piles.append(load("dev"))
        except GroundlingError as error:
            logger.warning("%s The probe is fitted without those questions.", error)
    placed = [
        ((place + 1) / SHARES[each.source], each)
        for pile in piles
        for place, each in enumerate(Random(seed).sample(pile, len(pile)))
    ]
    placed.sort(key=lambda pair: pair[0])
    return [each for _, each in placed if can_be_marked(each.question, each.answers)]


def adds_number(example: Example) -> bool:
    """Return whether the reply adds a number to the prompt's, which its label doesn't cover."""
    return not set(re.findall(r"\d+", example.text)) <= set(
        re.findall(r"\d+", example.prompt + example.lead)
    )


def fully_labelled(labelled: Sequence[Labelled]) -> list[Labelled]:
    """Drop the replies to ParaRel that add a number."""
    return [(e, r) for e, r in labelled if e.source != PARAREL or not adds_number(e)]


def label_questions(
    model: Engine, questions: Sequence[FactQuestion], layers: Sequence[Layer], varied: bool = False
) -> list[Labelled]:
    """Ask the questions, and label the replies.

    With `varied`, some are sampled and some follow earlier turns, as in real traffic.
    """
    draw, planned = Random(questions[0].question), [unanswered(model, q) for q in questions]
    if not varied:
        return marked(answer(model, planned, layers))
    history = draw.choice(EARLIER_TURNS) if model.tokenizer.is_chat else []
    planned = [replace(e, history=history) if draw.random() < LATER else e for e in planned]
    seeds = [each.question if draw.random() < _SAMPLED else "" for each in questions]
    return marked(answer(model, planned, layers, seeds))


def label_follow_ups(
    model: Engine, questions: Sequence[FactQuestion], layers: Sequence[Layer]
) -> list[Labelled]:
    """Ask each question twice in one conversation, and label both replies.

    The model is confident when it repeats itself, and a head must learn that this proves
    nothing.
    """
    first = label_questions(model, questions, layers)
    again = [
        replace(
            example,
            source=FOLLOW_UPS,
            prompt=_AGAIN[number % len(_AGAIN)].format(example.prompt),
            history=[example.prompt, example.text],
        )
        for number, (example, _) in enumerate(first)
    ]
    return first + [pair for pair in marked(answer(model, again, layers)) if _claims(pair[0])]


def _claims(example: Example) -> bool:
    words = new_words(example.text, content_words(example.history[0]))
    return any(word.is_detail and not word.opens for word in words)


def unanswered(model: Engine, question: FactQuestion) -> Example:
    prompt, lead = (question.question, "") if model.tokenizer.is_chat else ("", question.opening)
    truth = list(question.answers)
    return Example(question.source, question.relation, prompt, lead, "", [], truth, False)


def answer(
    model: Engine, planned: Sequence[Example], layers: Sequence[Layer], seeds: Sequence[str] = ()
) -> list[Labelled]:
    """Generate each reply's first sentence, to its end, so that length doesn't reveal the label."""
    drafts = [
        DraftAnswer(encode_opening(model.tokenizer, e.prompt, e.lead, (), e.history), e.lead)
        for e in planned
    ]
    write_drafts(model, drafts, layers, _MAX_TOKENS[model.tokenizer.is_chat], seeds=seeds)
    return [
        (replace(example, text=draft.text, pieces=draft.pieces), Readings.join(draft.steps))
        for example, draft in zip(planned, drafts, strict=True)
        if draft.pieces and not (draft.cut_off and model.tokenizer.is_chat)
    ]


def marked(answered: Sequence[Labelled]) -> list[Labelled]:
    """Label each reply by its known answers, dropping those that decline to answer."""
    return [
        (replace(example, wrong=wrong), readings)
        for example, readings in answered
        if (wrong := is_wrong(example.prompt or example.lead, example.truth, example.text))
        is not None
    ]
