"""Questions with short answers: four sets without a context, and XQuAD with one."""

from collections.abc import Callable
from dataclasses import replace

from groundling.files.runs import digest
from groundling.lab.benches.items import Question
from groundling.lab.benches.sets.gold import is_name_or_number, short_question
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.data.pararel import BENCH_RELATIONS, FactQuestion, load_questions
from groundling.lab.data.xquad import load_xquad
from groundling.text.matching import matches


def closed_book(load: Callable[[str], list[FactQuestion]], selection: Selection) -> list[Question]:
    """Return the questions of a set that has no contexts. `load` takes a split's name."""
    found = (
        short_question(_key(each.relation), each.relation, each.question, each.answers)
        for split in ("dev", "test")
        if selection.has(split)
        for each in load(split)
    )
    return selection.shuffled(filter(None, found), lambda question: question.source)


def pararel(selection: Selection) -> list[Question]:
    """Return questions on the relations that `fit` doesn't use, split by subject."""
    found = [
        replace(question, completion=fact.opening)
        for fact in load_questions(BENCH_RELATIONS)
        if selection.includes(fact.subject)
        and (
            question := short_question(
                _key(fact.question), fact.subject, fact.question, fact.answers
            )
        )
    ]
    return selection.shuffled(found, lambda question: question.source)


def xquad(selection: Selection, *, misled: bool = False) -> list[Question]:
    """Return XQuAD's questions with their paragraphs.

    With `misled`, each gets the article's next paragraph instead, as after a poor retrieval.
    """
    splits = [split for split in ("dev", "test") if selection.has(split)]
    items = [item for split in splits for item in load_xquad(test=split == "test")]
    paragraphs = list(dict.fromkeys((item.title, item.paragraph) for item in items))
    found = []
    for item in selection.shuffled(items, lambda item: item.paragraph):
        if not is_name_or_number(item.answer):  # any other phrase has too many fair paraphrases
            continue
        context = item.paragraph
        if misled:
            alike = [text for title, text in paragraphs if title == item.title]
            context = alike[(alike.index(context) + 1) % len(alike)]
            if matches(context, [item.answer]):
                continue
        key = _key(item.question + context)
        found.append(
            short_question(key, _key(item.paragraph), item.question, [item.answer], context)
        )
    return list({question.source: question for question in found if question}.values())


def _key(text: str) -> str:
    return digest([text])[:10]
