"""Labels from a table of facts: ask, and see whether the first sentence holds a true answer."""

import re
import unicodedata
from collections.abc import Sequence

from groundling.data.pararel import FactQuestion
from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.fit.datasets.drafts import Draft, write_drafts
from groundling.fit.datasets.examples import Example, Labelled, encode_opening
from groundling.text.words import DECLINES

# A base model's answer comes first and it then rambles on; a chat model restates the question.
_MAX_TOKENS = {False: 10, True: 40}
_OTHER_NAMES = {
    "united states of america": ["united states", "usa", "u.s.", "american"],
    "united kingdom": ["uk", "britain", "british", "england", "scotland", "wales"],
    "new york city": ["new york"],
    "americas": ["america"],
    "islam": ["muslim"],
    "judaism": ["jewish"],
    "christianity": ["christian", "catholic"],
    "france": ["french"],
    "spain": ["spanish"],
    "netherlands": ["dutch"],
    "switzerland": ["swiss"],
}


def holds_answer(text: str, answers: Sequence[str]) -> bool:
    """Is one of the answers there, or a form of it (Italian for Italy, guitarist for guitar)?"""
    text = _fold(text)
    for answer in map(_fold, answers):
        for name in [answer, *_OTHER_NAMES.get(answer, [])]:
            pattern = re.escape(name)
            if len(name) > 4:
                pattern = re.escape(re.sub("[aeoym]$", "", name))
                pattern += "(?:[aeoymtnsi]|es|an|ian|ese|ish|ist|ic)?"
            if re.search(rf"(?<!\w){pattern}(?!\w)", text):
                return True
    return False


def adds_number(example: Example) -> bool:
    """Does a reply throw in a number, such as a year of birth? Its label says nothing of that."""
    return not set(re.findall(r"\d+", example.text)) <= set(
        re.findall(r"\d+", example.prompt + example.lead)
    )


def _fold(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def label_questions(
    model: Engine, questions: Sequence[FactQuestion], layers: Sequence[Layer]
) -> list[Labelled]:
    """Both classes run to the sentence's end. A reply that declines to answer gets no label."""
    chat = model.tokenizer.is_chat
    openings = [(q.question, "") if chat else ("", q.opening) for q in questions]
    drafts = [Draft(encode_opening(model, *opening), opening[1]) for opening in openings]
    write_drafts(model, drafts, layers, _MAX_TOKENS[chat])
    labelled = []
    for question, (prompt, lead), draft in zip(questions, openings, drafts, strict=True):
        if draft.pieces and not DECLINES.search(draft.text):
            example = Example(
                source="questions",
                group=question.relation,
                prompt=prompt,
                lead=lead,
                text=draft.text,
                pieces=draft.pieces,
                truth=list(question.answers),
                wrong=not holds_answer(draft.text, question.answers),
            )
            labelled.append((example, Readings.join(draft.steps)))
    return labelled
