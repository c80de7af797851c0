"""Keep what the bench asks about out of the risk heads' training text."""

from collections.abc import Sequence

from groundling.lab.data.pararel import BENCH_RELATIONS, FIT_RELATIONS, load_questions
from groundling.lab.data.xquad import load_xquad
from groundling.lab.fitting.datasets.examples import Labelled


def without_bench(labelled: Sequence[Labelled], articles: bool, questions: bool) -> list[Labelled]:
    """Drop articles and questions on the bench's subjects, and its facts in reverse.

    A user's own articles stay, so that fitting on them needs none of the bench's files.
    """
    facts = load_questions(BENCH_RELATIONS) if articles or questions else []
    subjects = {fact.subject for fact in facts}
    titles, asked = set[str](), set[str]()
    if articles:
        paragraphs = [*load_xquad(test=False), *load_xquad(test=True)]
        titles = subjects | {item.title.replace("_", " ") for item in paragraphs}
    if questions:
        reversals = {(answer, fact.subject) for fact in facts for answer in fact.answers}
        for each in load_questions(FIT_RELATIONS):
            if each.subject in subjects or any(
                (each.subject, a) in reversals for a in each.answers
            ):
                asked |= {each.question, each.opening}
    return [
        (example, readings)
        for example, readings in labelled
        if example.group not in titles and asked.isdisjoint((example.prompt, example.lead))
    ]
