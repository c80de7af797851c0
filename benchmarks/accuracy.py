"""How well a probe does on text that `fit` neither trained on nor chose anything by.

The figures for continuations are those that `fit` measured on its test articles and stored in the
probe. The questions are asked here, and kept in a run folder so that the benchmark can resume.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer
from rich.console import Console

from groundling import Answer, Monitor, defaults
from groundling.data.pararel import BENCH_RELATIONS, load_questions
from groundling.fit import labelling
from groundling.fit.evaluation import evaluate
from groundling.fit.examples import Labelled, read_shard
from groundling.fit.questions import adds_number
from groundling.fit.recipes import RECIPES
from groundling.fit.tables import tabulate
from groundling.fit.training import judged_tokens
from groundling.models.identity import describe
from groundling.models.loading import quieten
from groundling.report.figures import figures_table
from groundling.report.progress import progress_display
from groundling.runs import open_run

RECIPE, SEED = RECIPES["default"], 1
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


def label(monitor: Monitor, folder: Path, count: int) -> list[Labelled]:
    model, layers = monitor._model, monitor._probe.features.layers
    source = labelling.question_source(model, load_questions(BENCH_RELATIONS), layers, count, SEED)
    settings = {"model": describe(model), "layers": layers}
    with open_run(folder, "accuracy", settings) as run, progress_display() as progress:
        list(labelling.label_all(run, [source], None, progress))
        return [pair for shard in source.shards for pair in read_shard(run, shard)]


def score(monitor: Monitor, labelled: Sequence[Labelled]) -> tuple[dict[str, Any], list[float]]:
    """The figures for a set, and the risks of its right examples."""
    probe, judged = monitor._probe, [judged_tokens(example, RECIPE) for example, _ in labelled]
    table = tabulate(labelled, probe.features.layers, probe.features, judged)
    logits = table.scores(probe.head(table.x)).double().numpy()
    read = [(e, found.first(count)) for (e, found), count in zip(labelled, judged, strict=True)]
    figures = evaluate(read, logits, probe.calibration)
    assert figures, "a set needs right and wrong examples"
    return figures, [probe.calibration.risk(logit) for logit in logits[table.wrong == 0]]


def print_false_alarms(monitor: Monitor, right: list[float], everyday: list[Answer]) -> None:
    for length in (1, 4, 16):
        answers = np.random.default_rng(0).choice(right, (10_000, length)).tolist()
        rate = np.mean([monitor._probe.calibration.flags_answer(risks) for risks in answers])
        print(f"answers put together from {length} right sentences: {rate:.1%} flagged")
    sentences = [sentence for answer in everyday for sentence in answer.sentences]
    for name, pieces in ("answers", everyday), ("sentences", sentences):
        if pieces:
            flagged, risk = sum(p.flagged for p in pieces), np.median([p.risk for p in pieces])
            print(f"everyday {name}: {flagged} of {len(pieces)} flagged; median risk {risk:.2f}")


def main(model: str = defaults.MODEL, questions: int = 700) -> None:
    quieten()
    monitor = Monitor.load(model)
    replies = label(monitor, Path(f"accuracy-{Path(model).name}.run"), questions)
    unseen, right = score(monitor, replies)
    sets = {
        "test continuations": monitor._probe.validation["sets"]["test continuations"],
        "unseen relations": unseen,
        "without added numbers": score(monitor, [r for r in replies if not adds_number(r[0])])[0],
    }
    Console().print(figures_table(sets))
    prompts = EVERYDAY if monitor._model.codec.is_chat else []
    print_false_alarms(monitor, right, [monitor.ask(p, max_new_tokens=48) for p in prompts])


if __name__ == "__main__":
    typer.run(main)
