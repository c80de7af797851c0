"""The model describes a ParaRel subject. A sentence that states its known relation is labelled."""

from collections.abc import Sequence
from functools import partial

from groundling.files.cases import Case
from groundling.lab.benches.items import SENTENCE, Item, Piece, Question
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.data.descriptions import BENCH_TOPICS, Topic
from groundling.lab.data.pararel import load_questions

_MAX_TOKENS = 96


def descriptions(selection: Selection) -> list[Question]:
    parts = [
        [
            _question(fact.subject, fact.answers, name)
            for fact in load_questions([name])
            if selection.includes(fact.subject)
        ]
        for name in BENCH_TOPICS
    ]
    return selection.interleaved(parts, lambda question: question.source)


def _question(subject: str, truth: Sequence[str], name: str) -> Question:
    topic, key = BENCH_TOPICS[name], f"{name}/{subject}"
    item = Item(Case(topic.request(subject), "", id=key), (), key, subject, room=_MAX_TOKENS)
    return Question(item, topic.opening(subject), truth, partial(_mark, topic, truth))


def _mark(topic: Topic, truth: Sequence[str], text: str) -> list[Piece] | str:
    pieces = [Piece(SENTENCE, *each) for each in topic.marks(text, truth).items()]
    return pieces or "states no known relation"
