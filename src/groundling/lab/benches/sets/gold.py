"""Label a short answer by the gold answers."""

from collections.abc import Sequence
from functools import partial

from groundling.files.cases import Case
from groundling.lab.benches.items import Item, Piece, Question, whole
from groundling.text.matching import can_be_marked, is_wrong, words

_MAX_TOKENS = 48


def is_name_or_number(answer: str) -> bool:
    return not answer.islower() or any(word[0].isdigit() for word in words(answer))


def short_question(
    key: str, group: str, question: str, answers: Sequence[str], context: str | None = None
) -> Question | None:
    if not can_be_marked(question, answers):
        return None
    truth = list(dict.fromkeys(answers))
    item = Item(Case(question, "", context, id=key), (), key, group, room=_MAX_TOKENS, brief=True)
    return Question(item, f"Question: {question}\nAnswer:", truth, partial(_mark, question, truth))


def _mark(question: str, answers: Sequence[str], text: str) -> list[Piece] | str:
    wrong = is_wrong(question, answers, text)
    return "gives no answer" if wrong is None else [whole(text, wrong)]
