"""Labels for the user's own questions, in any language or field.

Where no answer is known, a reply is taken as wrong if the model's other samples don't repeat it.
So an error that the model makes every time is missed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from groundling.engines.base import Engine
from groundling.engines.readings import Layer
from groundling.errors import InputError
from groundling.files.records import read_records
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.data.questions import make_question
from groundling.lab.fitting.datasets.examples import Example, Labelled
from groundling.lab.fitting.datasets.questions import answer, unanswered
from groundling.text.matching import is_wrong
from groundling.text.novelty import new_words
from groundling.text.words import DECLINES, content_words

OWN = "own questions"
SAMPLES = 4
_AGREED, _DISPUTED = 0.7, 0.4  # shares of the samples; between them, a reply gets no label


def load_prompts(path: Path) -> list[FactQuestion]:
    """Read a table with the column `prompt`, and `truth` where the answer is known."""
    found = {}
    for record in read_records(path, ("prompt", "truth")):
        prompt, truth = record.fields.get("prompt"), record.fields.get("truth")
        if not (isinstance(prompt, str) and prompt.strip()):
            raise InputError(f"{path}, line {record.line}: {record.error or 'It has no `prompt`.'}")
        known = [] if truth in (None, "") else truth if isinstance(truth, list) else [truth]
        found[prompt] = make_question(OWN, prompt, prompt.strip(), list(map(str, known)))
    if not found:
        raise InputError(f"{path} has no rows. Each needs a `prompt`.")
    return list(found.values())


def label_own(
    model: Engine, questions: Sequence[FactQuestion], layers: Sequence[Layer]
) -> list[Labelled]:
    replies = answer(model, [unanswered(model, question) for question in questions], layers)
    again = [example for example, _ in replies if not example.truth for _ in range(SAMPLES)]
    seeds = [f"{number} {example.group}" for number, example in enumerate(again)]
    samples = defaultdict(list)
    for example, _ in answer(model, again, [], seeds):
        samples[example.group].append(example.text)
    return [
        (replace(example, wrong=wrong), readings)
        for example, readings in replies
        if (wrong := _judge(example, samples[example.group])) is not None
    ]


def _judge(example: Example, samples: Sequence[str]) -> bool | None:
    if example.truth:
        return is_wrong(example.group, example.truth, example.text)
    return None if DECLINES.search(example.text) else disputed(example.group, example.text, samples)


def disputed(question: str, text: str, samples: Sequence[str]) -> bool | None:
    """Return whether the samples fail to repeat the reply's claim, or None if that is unclear.

    The claim is the reply's new names and numbers, or all its new words if it has none.
    """
    words = new_words(text, content_words(question))
    details = [word for word in words if word.is_detail and not word.opens]
    if not (claimed := {word.folded for word in details or words}) or not samples:
        return None
    share = fmean(len(claimed & content_words(each)) / len(claimed) for each in samples)
    return None if _DISPUTED < share < _AGREED else share <= _DISPUTED
