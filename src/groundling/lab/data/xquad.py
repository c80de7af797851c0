"""XQuAD's English questions, each with its paragraph and its answer's place in it."""

import json
from dataclasses import dataclass

from groundling.lab.data.catalogue import fetch


@dataclass(frozen=True)
class XquadQuestion:
    title: str
    paragraph: str
    question: str
    answer: str
    start: int  # of the answer in the paragraph


def load_xquad(*, test: bool) -> list[XquadQuestion]:
    """Load XQuAD's test or development split. Every third article is for development."""
    articles = json.loads(fetch("xquad", "xquad.en.json").read_bytes())["data"]
    return [
        XquadQuestion(
            article["title"],
            paragraph["context"],
            qa["question"].strip(),
            gold["text"],
            gold["answer_start"],
        )
        for number, article in enumerate(articles)
        if bool(number % 3) == test
        for paragraph in article["paragraphs"]
        for qa in paragraph["qas"]
        for gold in qa["answers"][:1]
    ]
