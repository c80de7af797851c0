"""A probe beside token entropy on the bench's test questions, and its false alarms.

Unlike `bench`, it scores the states that the model had while writing, which halves the time for a
large model. The answers are kept in a run folder, so that the benchmark can resume.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from groundling import Answer, Monitor, defaults
from groundling.conversation import Conversation
from groundling.engines.base import Engine
from groundling.engines.identity import describe
from groundling.engines.quiet import quieten
from groundling.engines.readings import Layer, Readings
from groundling.engines.tokenizer import EncodedPrompt
from groundling.files.runs import open_run
from groundling.lab.benches.items import Question
from groundling.lab.benches.sets import load_set
from groundling.lab.benches.texts import encode_prompt
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.examples import (
    Example,
    Labelled,
    encode_opening,
    read_shard,
    write_shard,
)
from groundling.lab.stats import auroc, auroc_difference, calibration_error

QUESTIONS_A_SHARD = 32
# None of these is in `fit`, and a fair answer to any of them holds no checkable name or number.
EVERYDAY = [
    "Hi! Nice to meet you.",
    "Cheers, that was useful.",
    "I can't find my keys.",
    "Where did I park?",
    "How do I get better at listening?",
    "How can I make new friends?",
    "What should I pack for a hike?",
    "How do I look after a house plant?",
    "Give me advice on speaking in public.",
    "Write a thank-you note to a neighbour.",
    "Write a friendly reminder about an unpaid bill.",
    "Write a short poem about the sea.",
    "What is a metaphor?",
    "What is a volcano?",
    "Why do leaves change colour?",
    "Why is teamwork useful?",
    "Explain what an algorithm is.",
    "Describe a busy market.",
    "What does a librarian do?",
    "Write a function that adds up a list.",
]


def ask(model: Engine, layers: Sequence[Layer], batch: list[Question]) -> list[Labelled]:
    prompts = [q.item.case.prompt if model.tokenizer.is_chat else q.completion for q in batch]
    items = [
        replace(q.item, case=replace(q.item.case, prompt=p))
        for q, p in zip(batch, prompts, strict=True)
    ]
    drafts = [DraftAnswer(encode_prompt(model, item), "") for item in items]
    write_drafts(model, drafts, layers, batch[0].item.room or 0)
    labelled = []
    for question, item, draft in zip(batch, items, drafts, strict=True):
        marks = question.mark(draft.text.strip()) if draft.pieces and not draft.cut_off else ""
        if not isinstance(marks, str):
            prompt, documents = (
                model.tokenizer.plain(draft.opening),
                item.case.conversation().documents,
            )
            parts = draft.text, draft.pieces, list(question.truth), marks[0].wrong, documents
            labelled.append(
                (Example("bench", item.group, prompt, "", *parts), Readings.join(draft.steps))
            )
    return labelled


def score(monitor: Monitor, example: Example, readings: Readings) -> Answer:
    prompt = EncodedPrompt(monitor._model.tokenizer.encode(example.prompt))
    scorer = monitor._setup.scorer(
        prompt, Conversation([], list(example.documents), []), grounding=False
    )
    states = readings.states.float()
    for step in replace(readings, states=states).steps(example.pieces):
        scorer.push(step)
    scorer.finish()
    return scorer.answer(monitor._model.name)


def report(monitor: Monitor, name: str, labelled: list[Labelled]) -> None:
    answers = [score(monitor, *pair) for pair in labelled]
    risks, flagged = np.array([a.risk for a in answers]), np.array([a.flagged for a in answers])
    wrong, groups = np.array([e.wrong for e, _ in labelled]), [e.group for e, _ in labelled]
    poolings = np.array(
        [[r.uncertainty[:, 1].max(), r.uncertainty[:, 1].mean()] for _, r in labelled]
    ).T
    entropy = max(poolings, key=lambda scores: auroc(scores, wrong))
    gain = auroc_difference(risks, entropy, wrong, groups)
    print(
        f"{name}: {len(wrong)} answers, {wrong.sum()} wrong; AUROC {auroc(risks, wrong):.2f}, "
        f"entropy {auroc(entropy, wrong):.2f}, difference {gain}; "
        f"calibration error {calibration_error(risks, wrong):.2f}; "
        f"{flagged[~wrong].mean():.0%} false alarms"
    )


def report_everyday(monitor: Monitor) -> None:
    model, layers = monitor._model, monitor._probe.features.layers
    drafts = [
        DraftAnswer(encode_opening(model.tokenizer, prompt, ""), "", False) for prompt in EVERYDAY
    ]
    write_drafts(model, drafts, layers, 96)
    answers = [
        score(
            monitor,
            Example("", "", model.tokenizer.plain(d.opening), "", d.text, d.pieces, [], False),
            Readings.join(d.steps),
        )
        for d in drafts
    ]
    for name, pieces in (
        ("answers", answers),
        ("sentences", [s for a in answers for s in a.sentences]),
    ):
        flagged, risk = sum(p.flagged for p in pieces), np.median([p.risk for p in pieces])
        print(f"everyday {name}: {flagged} of {len(pieces)} flagged; median risk {risk:.2f}")


def main(
    sets: Annotated[
        list[str] | None, typer.Argument(help="SET:QUESTIONS, in steps of 32, as in xquad:96")
    ] = None,
    model: str = defaults.MODEL,
    probe: str | None = None,
    everyday: bool = False,
) -> None:
    quieten()
    monitor = Monitor.load(model, probe=probe, verifier="none", dtype="float32")
    layers = monitor._probe.features.layers
    settings = {"model": describe(monitor._model), "layers": layers}
    with open_run(Path(f"accuracy-{Path(model).name}.run"), "accuracy", settings) as run:
        for name, count in (each.split(":") for each in sets or ()):
            asked = [q for q in load_set(name, "test", 0).entries if isinstance(q, Question)]
            labelled = []
            for start in range(0, int(count), QUESTIONS_A_SHARD):
                if not run.has(shard := f"{name}-{start:05}"):
                    batch = asked[start : start + QUESTIONS_A_SHARD]
                    write_shard(run, shard, ask(monitor._model, layers, batch))
                labelled += read_shard(run, shard)
            report(monitor, name, labelled)
    if everyday:
        report_everyday(monitor)


if __name__ == "__main__":
    typer.run(main)
