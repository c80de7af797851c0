"""This checkout against an earlier commit, each with its defaults, in turns."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter
from typing import Any

import typer
from release import command_as_given
from versions import RELEASE, Version, versions, work

from groundling import Token, defaults

TOPICS = "rivers", "bridges", "bees", "glaciers", "violins"
TOKENS, DOCUMENT = 128, 6700  # of an answer; characters
QUESTIONS = "What is this text about?", "Who is named in it?"


@cache
def monitor(model: str) -> Any:
    from groundling import Monitor

    loaded = Monitor.load(model)
    loaded.ask("Hi", context="Hello there.", max_new_tokens=4)
    return loaded


def write(model: str, turn: int, _: Path) -> float:
    """Tokens a second, with the prompt's time."""
    loaded, began = monitor(model), perf_counter()
    answer = loaded.ask(f"Write a long essay about {TOPICS[turn]}.", max_new_tokens=TOKENS)
    return len(answer.tokens) / (perf_counter() - began)


def generate(model: str, turn: int, _: Path) -> float:
    """The same for transformers alone, in float32."""
    loaded = monitor(model)
    asked = [{"role": "user", "content": f"Write a long essay about {TOPICS[turn]}."}]
    inputs = loaded.tokenizer.apply_chat_template(
        asked, add_generation_prompt=True, return_tensors="pt"
    )
    began, output = perf_counter(), loaded.model.generate(**inputs, max_new_tokens=TOKENS)
    return (output.shape[1] - inputs["input_ids"].shape[1]) / (perf_counter() - began)


def questions(model: str, document: str, _: Path) -> list[float]:
    """Seconds to the first token of each."""
    loaded, seconds = monitor(model), []
    for question in QUESTIONS:
        began, stream = perf_counter(), loaded.stream(question, context=document, max_new_tokens=8)
        next(event for event in stream if isinstance(event, Token))
        seconds.append(perf_counter() - began)
        assert stream.answer.text
    return seconds


def check(model: str, rows: list[dict[str, Any]], folder: Path) -> float:
    """Seconds for the whole command, but for its imports."""
    (log := folder / "log.json").write_text(json.dumps(rows))
    began, found = perf_counter(), command_as_given("check", log, "--model", model)
    assert sum("risk" in row for row in found) == len(rows)
    return perf_counter() - began


def in_turns(both: list[Version], turns: int, measure: Callable[[Version, int], Any]) -> list[Any]:
    found: list[list[Any]] = [[], []]
    for turn in range(turns):
        for number in turn % 2, 1 - turn % 2:
            found[number].append(measure(both[number], turn))
    return found


def report(what: str, old: list[float], new: list[float]) -> None:
    ratios = [ours / theirs for theirs, ours in zip(old, new, strict=True)]
    spread = f"{median(ratios):.3g} times ({min(ratios):.3g} to {max(ratios):.3g})"
    print(f"{what}: {median(old):.4g} then, {median(new):.4g} now: {spread}", flush=True)


def writing(both: list[Version], model: str) -> None:
    old, new, plain = [], [], []
    for turn in range(len(TOPICS)):
        old.append(both[0].run("write", model, turn))
        new.append(both[1].run("write", model, turn))
        plain.append(both[0].run("generate", model, turn))
    report("writing, tokens a second", old, new)
    report("  against plain transformers", plain, new)


def starting(both: list[Version], model: str) -> None:
    def start(version: Version, _: int) -> tuple[float, float]:
        line = [sys.executable, "-m", "groundling", "ask", "Hi", "--max-new-tokens", "1"]
        quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        began = perf_counter()
        with subprocess.Popen([*line, "--model", model], env=version.environment, **quiet) as run:
            assert run.stdout.read(1)
            return perf_counter() - began, os.wait4(run.pid, 0)[2].ru_maxrss / 2**10

    in_turns(both, 1, start)  # which converts the model, and warms the disk
    old, new = in_turns(both, 5, start)
    for column, what in enumerate(["seconds from a cold process", "its peak memory, MiB"]):
        report(what, [each[column] for each in old], [each[column] for each in new])


def cases(name: str, count: int, drawn: bool = True) -> list[Any]:
    """Unless they are `drawn`, they are the set's first, and several answer the same prompt."""
    from groundling.lab.benches.sets import load_set

    items = load_set(name, "dev", 0).entries
    return [each.case for each in (Random(0).sample(items, count) if drawn else items[:count])]


def asking_again(both: list[Version], model: str) -> None:
    texts = [" ".join(case.conversation().documents) for case in cases("ragtruth:summary", 24)]
    documents = ["\n\n".join(texts[turn::3])[:DOCUMENT] for turn in range(3)]
    old, new = in_turns(both, 3, lambda each, turn: each.run("questions", model, documents[turn]))
    for column, what in enumerate(["first", "second"]):
        report(
            f"seconds to a {what} question's first token",
            *([s[column] for s in v] for v in (old, new)),
        )


def checking(name: str, turns: int, both: list[Version], model: str) -> None:
    """Each turn is one command, which loads its models."""
    chosen = {
        "short": lambda: [replace(each, context=None) for each in cases("halueval:qa", 300)],
        "ragtruth": lambda: cases("ragtruth", 60, drawn=False),
        "ragtruth-apart": lambda: cases("ragtruth", 60),
    }[name]()
    rows = [{"prompt": c.prompt, "answer": c.text, "context": c.context} for c in chosen]
    for each in both:
        each.run("check", model, [{"prompt": "Hi", "answer": "Hello.", "context": "Hi."}])
    size = len(rows) // turns
    found = in_turns(both, turns, lambda v, n: v.run("check", model, rows[n * size :][:size]))
    what = f"{name}, {len({str(row['context']) for row in rows})} contexts, rows a second"
    report(what, *([size / seconds for seconds in each] for each in found))


JOBS = {
    "write": writing,
    "start": starting,
    "again": asking_again,
    "short": partial(checking, "short", 3),
    "ragtruth": partial(checking, "ragtruth", 2),
    "ragtruth-apart": partial(checking, "ragtruth-apart", 2),
}


def main(job: list[str] | None = None, commit: str = RELEASE, model: str = defaults.MODEL) -> None:
    with versions(__file__, commit) as both:
        for name in job or JOBS:
            JOBS[name](both, model)


if __name__ == "__main__":
    work({job.__name__: job for job in (write, generate, questions, check)}) or typer.run(main)
