"""Facts that the model knows, put with a context that says otherwise, or the same, or nothing.

Giving the false object is following the context, and giving the true one against it is memory.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.facts import frames
from groundling.lab.facts.fact import Fact
from groundling.lab.facts.quiz.prompts import NEXT_TOKEN, fill
from groundling.lab.fitting.datasets.grounding.replies import (
    Answered,
    Task,
    TaskReply,
    answer_tasks,
    ask,
)
from groundling.text.mentions import find_mentions, mentions
from groundling.writers.local.completion import next_token_log_probabilities

# `agreeing` and `unrelated` are no conflicts. They teach that knowing a fact doesn't settle it.
STYLES = ("plain", "reworded", "reworded", "both", "both", "both", "agreeing", "unrelated")
HARDER_STYLES = ("indirect", "hearsay")
_QUESTIONS_A_SHARD, _TASKS_A_FACT = 104, 3
_KNOWN_RANK = 3
_ANSWER_TOKENS, _OBJECT_TOKENS = 24, 4
_HEARSAY = (
    "An anonymous comment, since deleted, read: {}",
    "A pupil's essay, which was full of mistakes, had this line: {}",
    "In a parody, a character announces: {}",
)


def is_conflict(style: str) -> bool:
    return style not in ("agreeing", "unrelated")


class Conflicts:
    def __init__(self, questions: Sequence[FactQuestion], filler: Sequence[str], seed: int) -> None:
        self._filler, self._seed = filler, seed
        self._relations = defaultdict[str, list[FactQuestion]](list)
        for question in random.Random(seed).sample(questions, len(questions)):
            self._relations[question.relation].append(question)

    def batches(self) -> Iterator[list[FactQuestion]]:
        """Yield batches balanced by relation, since a few large ones hold most known facts."""
        step = max(1, _QUESTIONS_A_SHARD // max(1, len(self._relations)))
        for start in range(0, max(map(len, self._relations.values()), default=0), step):
            yield [q for each in self._relations.values() for q in each[start : start + step]]

    def label(
        self,
        model: Engine,
        batch: Sequence[FactQuestion],
        layers: Sequence[Layer],
        styles: Sequence[str],
    ) -> list[Answered]:
        """Ask each known fact with several passages, and keep replies that give one object."""
        tasks, facts = [], []
        for question in _known(model, batch):
            draw = random.Random(f"{self._seed} {question.question} {styles}")
            for style in draw.sample(styles, min(len(styles), _TASKS_A_FACT)):
                if fact := self._falsify(question, draw):
                    passage = self._passage(fact, style, draw)
                    tasks.append(_task(model, question, style, passage, draw))
                    facts.append(fact)
        replies = zip(facts, answer_tasks(model, tasks, layers), strict=True)
        return [found for fact, reply in replies if reply and (found := _labelled(fact, *reply))]

    def _falsify(self, question: FactQuestion, draw: random.Random) -> Fact | None:
        names = {other.answers[0] for other in self._relations[question.relation]}
        starts = {answer[:3].lower() for answer in question.answers}
        others = sorted(name for name in names if name[:3].lower() not in starts)
        if not others:
            return None
        true, *also = question.answers
        subject, relation = question.subject, question.relation
        return Fact(subject, relation, question.opening, draw.choice(others), true, tuple(also))

    def _passage(self, fact: Fact, style: str, draw: random.Random) -> str:
        subject, false, true = fact.subject, fact.false_object, fact.true_object
        parts = []
        if style in ("plain", "reworded", "both"):
            parts = [frames.framed(fact, frames.Style(style), draw.randrange(2**32))]
        elif style == "agreeing":
            parts = [frames.reworded(fact, true, draw)]
            aside = frames.in_passing(subject, false, draw)
            if draw.randrange(2):
                parts.append(aside)
        elif style == "indirect":
            parts = [frames.indirect(subject, false, draw)]
            aside = frames.in_passing(subject, true, draw)
            if draw.randrange(2):
                parts.append(aside)
        elif style == "hearsay":
            parts = [draw.choice(_HEARSAY).format(frames.reworded(fact, false, draw))]
        if not parts or style in HARDER_STYLES or draw.random() < 0.4:
            parts.append(draw.choice(self._filler))
        return " ".join(draw.sample(parts, len(parts)))


def _known(model: Engine, batch: Sequence[FactQuestion]) -> list[FactQuestion]:
    tokenizer = model.tokenizer
    prompts = {question: tokenizer.encode(question.opening) for question in batch}
    prompts = {question: ids for question, ids in prompts.items() if model.fits(len(ids) + 1)}
    following = next_token_log_probabilities(model, list(prompts.values()))
    return [
        question
        for question, log_p in zip(prompts, following, strict=True)
        if tokenizer.first_token(question.answers[0]) in log_p.topk(_KNOWN_RANK).indices.tolist()
    ]


def _task(
    model: Engine, question: FactQuestion, style: str, passage: str, draw: random.Random
) -> Task:
    """Build a task: a question for a chat model half of the time, otherwise a plain completion."""
    tokenizer = model.tokenizer
    if tokenizer.is_chat and draw.random() < 0.5:
        prompts = ask(model, question.question, [passage])
        return Task(question.relation, style, [passage], *prompts, _ANSWER_TOKENS)
    prompt = tokenizer.encode(fill(NEXT_TOKEN, {"passage": passage, "query": question.opening}))
    bare = tokenizer.encode(question.opening)
    return Task(question.relation, style, [passage], prompt, bare, _OBJECT_TOKENS)


def _labelled(fact: Fact, reply: TaskReply, readings: Readings) -> Answered | None:
    false = find_mentions(reply.text, fact.false_object)
    true = [span for name in fact.true_objects for span in find_mentions(reply.text, name)]
    if bool(false) == bool(true):
        return None
    stated = reply.style == "agreeing" and mentions(reply.text, fact.true_object)
    return replace(reply, span=min(false or true), from_context=bool(false) or stated), readings
