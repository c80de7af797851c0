"""Questions with short answers: three sets without a context, and XQuAD with one."""

from dataclasses import replace

from groundling.bench.items import Question
from groundling.bench.sets.gold import is_name_or_number, matches, short_question
from groundling.bench.sets.selection import Selection
from groundling.data.catalogue import fetch_lines
from groundling.data.pararel import BENCH_RELATIONS, load_questions
from groundling.data.xquad import load_xquad
from groundling.runs import digest

_NQ = {
    "dev": ("NQ-open.dev.jsonl", "answer"),
    "test": ("NQ-open.efficientqa.test.1.1.jsonl", "answer_and_def_correct_predictions"),
}


def triviaqa(selection: Selection) -> list[Question]:
    golds = {
        row["context"].removeprefix("Question:").removesuffix("Answer:").strip(): row
        for row in fetch_lines("triviaqa", "triviaqa_sm_sub.jsonl")
    }
    found = (
        short_question(_key(text), text, text, [row["answer"], *map(_bare, row["aliases"])])
        for text, row in golds.items()
        if selection.holds(text)
    )
    return selection.shuffled(filter(None, found), lambda question: question.source)


def nq_open(selection: Selection) -> list[Question]:
    """The published development and test files are the splits."""
    found = (
        short_question(_key(text), text, f"{text[0].upper()}{text[1:].rstrip('?')}?", row[column])
        for split, (file, column) in _NQ.items()
        if selection.has(split)
        for row in fetch_lines("nq-open", file)
        for text in [row["question"]]
    )
    return selection.shuffled(filter(None, found), lambda question: question.source)


def pararel(selection: Selection) -> list[Question]:
    """The relations that `fit` leaves out, split by subject."""
    found = [
        replace(question, completion=fact.opening)
        for fact in load_questions(BENCH_RELATIONS)
        if selection.holds(fact.subject)
        and (
            question := short_question(
                _key(fact.question), fact.subject, fact.question, fact.answers
            )
        )
    ]
    return selection.shuffled(found, lambda question: question.source)


def xquad(selection: Selection, *, misled: bool = False) -> list[Question]:
    """With `misled`, as after a poor retrieval: the paragraph is the article's next one."""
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


def _bare(alias: str) -> str:
    """Aliases are titles of articles, such as `Mercury (planet)`."""
    return alias.partition(" (")[0]


def _key(text: str) -> str:
    return digest([text])[:10]
