"""Ordinary requests about a passage, put with that passage or with an unrelated one."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import product

import torch

from groundling.engines.base import Engine
from groundling.engines.readings import Layer
from groundling.lab.fitting.datasets.entities import Cut, Passage, find_cuts, load_tagger
from groundling.lab.fitting.datasets.grounding.replies import Answered, Task, answer_tasks, ask
from groundling.text.sentences import sentence_spans

PASSAGES_A_SHARD = 8
_CHARACTERS, _QUESTION_WORDS = 520, 13
_SHORT, _LONG = 28, 44  # tokens, for the answer to a question and to an open request
_OPEN = (
    "What is {}?",
    "Tell me about {}.",
    "What is {} known for?",
    "Describe {} in a few sentences.",
    "Who was involved in {}?",
    "When did {} begin?",
    "Where is {} from?",
    "Why does {} matter?",
    "Give the main facts about {}.",
    "How did {} end?",
    "How large is {}?",
)


def label_ordinary(
    model: Engine, batch: Sequence[Passage], layers: Sequence[Layer], seed: int
) -> list[Answered]:
    """Pair up the passages, and ask each one's requests with it and with the other as context."""
    draw = random.Random(f"{seed} {batch[0].text}")
    batch = [
        Passage(passage.title, _excerpt(passage.text, draw), passage.group) for passage in batch
    ]
    tasks = []
    for pair in zip(batch[::2], batch[1::2], strict=False):
        requests = [(about, *request) for about in pair for request in _requests(about, draw)]
        for given, (about, request, tokens) in product(pair, requests):
            prompts = ask(model, request, [given.text])
            style = "relevant" if given is about else "unrelated"
            tasks.append(
                Task(pair[0].group, style, [given.text], *prompts, tokens, tokens == _SHORT)
            )
    return list(filter(None, answer_tasks(model, tasks, layers)))


def _excerpt(text: str, draw: random.Random) -> str:
    """Return a few sentences, sometimes without the first, as in retrieved text."""
    spans = sentence_spans(text)
    spans = spans[draw.randrange(2) if len(spans) > 3 else 0 :]
    fitting = [end for _, end in spans if end - spans[0][0] <= _CHARACTERS]
    return text[spans[0][0] : max(fitting, default=spans[0][1])]


def _requests(passage: Passage, draw: random.Random) -> Iterator[tuple[str, int]]:
    cuts = find_cuts([passage], load_tagger("rules", torch.device("cpu")), slice(None))
    questions = [question for cut in cuts if (question := _question(cut, draw))]
    chosen = draw.sample(questions, min(len(questions), 2 if draw.random() < 0.4 else 1))
    yield from ((question, _SHORT) for question in chosen)
    if len(chosen) < 2:
        topic = re.sub(r" \(.*\)$", "", passage.title) or " ".join(passage.text.split()[:4])
        yield draw.choice(_OPEN).format(topic), _LONG


def _question(cut: Cut, draw: random.Random) -> str | None:
    """Return the sentence up to the cut's entity, with a question word in its place."""
    start = max(start for start, _ in sentence_spans(cut.passage.text) if start <= cut.start)
    words = cut.passage.text[start : cut.start].split()
    if not 4 <= len(words) <= _QUESTION_WORDS or cut.entity in cut.passage.title:
        return None
    if words[0] in ("He", "She", "It", "They") and cut.passage.title:
        words[0] = cut.passage.title
    lead = " ".join(words[:-1] if words[-1] in ("the", "a", "an") else words)
    if re.search(r"\b\d{4}$", cut.entity):
        asked = "what year" if cut.entity.isdigit() else "what date"
    elif cut.entity[0].isdigit():
        asked = " ".join(["how many", *re.findall(r"^ ([a-z]+)", cut.passage.text[cut.end :])])
    else:
        asked = "whom" if words[-1] in ("by", "with") else "what"
    if draw.random() < 0.5:
        return f"{lead} {asked}?"
    return f"{asked.capitalize()} is it that {lead}?"
