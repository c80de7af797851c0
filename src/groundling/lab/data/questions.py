"""Questions with short answers: TriviaQA, NQ-open, and everyday ones that a model wrote."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from random import Random

from groundling.lab.data.catalogue import fetch_lines
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.data.splits import split_of
from groundling.text.matching import matches

EVERYDAY, TRIVIA, SEARCHES = "everyday", "trivia", "searches"
_NQ = {
    "dev": ("NQ-open.dev.jsonl", "answer"),
    "test": ("NQ-open.efficientqa.test.1.1.jsonl", "answer_and_def_correct_predictions"),
}
_SUMS = 20  # of each operation


def load_triviaqa(split: str) -> list[FactQuestion]:
    """Load TriviaQA. Aliases are article titles, so `Mercury (planet)` is cut to `Mercury`."""
    rows = {
        row["context"].removeprefix("Question:").removesuffix("Answer:").strip(): row
        for row in fetch_lines("triviaqa", "triviaqa_sm_sub.jsonl")
    }
    return [
        make_question(
            TRIVIA, text, text, [row["answer"], *(a.partition(" (")[0] for a in row["aliases"])]
        )
        for text, row in rows.items()
        if split_of(text) == split
    ]


def load_nq_open(split: str) -> list[FactQuestion]:
    """Load NQ-open, using the published development and test files as the splits."""
    file, column = _NQ[split]
    return [
        make_question(SEARCHES, text, f"{text[0].upper()}{text[1:].rstrip('?')}?", row[column])
        for row in fetch_lines("nq-open", file)
        for text in [row["question"]]
    ]


def load_everyday(split: str) -> list[FactQuestion]:
    """Load the everyday questions, which most models get right."""
    rows = (line.split("|") for line in _lines("everyday.txt"))
    return [make_question(EVERYDAY, q, q, truth) for q, *truth in rows if split_of(q) == split]


def load_kinds() -> list[FactQuestion]:
    """Load templated questions, from easy to hard, except on facts in the everyday test split."""
    lines, tested, found = _lines("kinds.txt"), load_everyday("test"), []
    for header, facts in zip(lines[::2], lines[1::2], strict=True):
        wordings = header.split(" / ")
        for number, fact in enumerate(facts.split("; ")):
            subject, truth = fact.split("=")
            answers, wording = truth.split("|"), wordings[number % len(wordings)]
            if not any(subject in t.question and matches(truth, t.answers) for t in tested):
                found.append(make_question(EVERYDAY, wordings[0], wording.format(subject), answers))
    return [*found, *_sums()]


def make_question(source: str, group: str, question: str, answers: Sequence[str]) -> FactQuestion:
    opening = f"Question: {question}\nAnswer:"
    return FactQuestion(group, question, opening, tuple(answers), source=source)


def _sums() -> Iterator[FactQuestion]:
    draw = Random(0)
    for number in range(_SUMS):
        a, b = (draw.randint(3, 10 + number**2 // each) for each in (1, 4))
        for sign, left, result in (
            (draw.choice(["plus", "+"]), a, a + b),
            (draw.choice(["minus", "-"]), a + b, a),
            (draw.choice(["times", "*"]), a, a * b),
            (draw.choice(["divided by", "/"]), a * b, a),
        ):
            yield make_question(EVERYDAY, "sums", f"What is {left} {sign} {b}?", [str(result)])


def _lines(name: str) -> list[str]:
    lines = files(__package__).joinpath(name).read_text("utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]
