"""What scoring costs on the fast engines, and how far their results lie from float32's."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
import typer
from llama_cpp import Llama
from sklearn.metrics import roc_auc_score

from groundling import Monitor, Token, defaults
from groundling.conversation import converse
from groundling.engines.base import Engine, Query
from groundling.engines.quiet import quieten
from groundling.lab.benches.items import SENTENCE
from groundling.lab.benches.sets import load_set
from groundling.text.language import language_chances
from groundling.text.matching import matches
from groundling.writers.local.completion import complete

app = typer.Typer(callback=quieten)

TOPICS = "rivers", "bridges", "bees", "glaciers", "violins", "comets"


def unscored(model: Engine, ids: list[int]) -> Iterator[str]:
    """The least that any program does to write with this engine."""
    cache, text = None, model.tokenizer.detokenizer(ids)
    while True:
        _, logits, (cache,) = model.forward([Query(ids, 1, cache)], [])
        ids = [*ids, int(logits.numpy().argmax())]
        yield text.push(ids[-1])


def llama_bench(gguf: Path, tokens: int, threads: int) -> float:
    """Its tokens a second, without a prompt."""
    options = ["-m", gguf, "-t", threads, "-p", 0, "-n", tokens, "-r", 1, "-o", "json"]
    command = ["llama-bench", *map(str, options)]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))[0]["avg_ts"]


@app.command()
def write(model: str = defaults.MODEL, tokens: int = 128, against: Path | None = None) -> None:
    """With scores and without, in turns by the token, and after the prompt.

    A GGUF `model` is held against llama.cpp. `against` is the same model for `llama-bench`.
    """
    monitor, threads = Monitor.load(model, verifier="none", prefix_cache=0), torch.get_num_threads()
    same = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True, "n_ctx": 2048}
    llama = Llama(model, verbose=False, **same) if model.endswith(".gguf") else None
    added, ratios = [], []
    language_chances(TOPICS[0])  # its model loads once, in half a second, at some odd sentence
    for topic in "warming up", *TOPICS:
        prompt, seconds, counts = f"Write a long essay about {topic}.", Counter(), Counter()
        ids = monitor._model.tokenizer.encode_prompt(converse(prompt), think=False).ids
        events = monitor.stream(prompt, max_new_tokens=tokens, temperature=0, thinking=False)
        if llama:
            llama.reset()
        plain = llama.generate(ids, temp=0) if llama else unscored(monitor._model, ids)
        going = {
            "scored": (e for e in events if isinstance(e, Token)),
            "plain": islice(plain, tokens),
        }
        for each in going.values():
            next(each)
        for turn in count():
            for name in sorted(going, reverse=bool(turn % 2)):
                began, token = time.perf_counter(), next(going[name], None)
                seconds[name] += time.perf_counter() - began
                counts[name] += token is not None
                if token is None:
                    del going[name]
            if not going:
                break
        scored, bare = (counts[name] / seconds[name] for name in ("scored", "plain"))
        if topic in TOPICS:
            added.append(bare / scored - 1)
            ratios += [scored / llama_bench(against, tokens, threads)] if against else []
    print(f"{scored:.1f} tokens a second; scoring adds {np.mean(added):.1%} ", end="")
    print(f"({min(added):.1%} to {max(added):.1%})")
    if ratios:
        print(f"{np.mean(ratios):.2f} times llama-bench ({min(ratios):.2f} to {max(ratios):.2f})")


def stored(folder: Path, name: str, make: Any) -> Any:
    if not (path := folder / f"{name}.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def compare(what: str, exact: list[float], fast: list[float], wrong: list[bool]) -> None:
    both, labels, gaps = np.array([exact, fast]), np.array(wrong), np.abs(np.subtract(exact, fast))
    draws = np.random.default_rng(0).integers(len(labels), size=(1000, len(labels)))
    moves = [np.diff([roc_auc_score(labels[at], row[at]) for row in both])[0] for at in draws]
    first, second = (roc_auc_score(labels, row) for row in both)
    low, high = np.quantile(moves, [0.025, 0.975])
    print(
        f"{what} ({len(labels)}): risk moves {gaps.mean():.4f}, at most {gaps.max():.3f}; AUROC "
        f"{first:.4f} and {second:.4f} ({low:+.4f} to {high:+.4f})"
    )


@app.command()
def agree(folder: Path, model: str = defaults.MODEL, questions: int = 1000, rows: int = 45) -> None:
    """int8 against float32 on development splits. Results are kept in the folder."""
    monitors = [Monitor.load(model, dtype=dtype) for dtype in ("float32", "int8")]
    closed_book(folder, monitors, questions)
    with_documents(folder, monitors, rows)
    gaps, fast = [], monitors[1]
    for prompt in (f"Tell me about {topic}." for topic in TOPICS):
        asked = fast.ask(prompt, max_new_tokens=64)
        checked = fast.check(prompt, asked.text, writer=asked.model)
        gaps += [abs(a.risk - c.risk) for a, c in zip(asked.tokens, checked.tokens, strict=True)]
    print(f"ask against check, in int8: {len(gaps)} tokens' risks, at most {max(gaps):.4f} apart")


def closed_book(folder: Path, monitors: list[Monitor], count: int) -> None:
    """Each type writes its own answers, for the accuracy. Both score float32's, for the risks."""
    sets = [load_set(name, "dev", 0).entries for name in ("triviaqa", "pararel")]
    asked = [each for entries in sets for each in Random(0).sample(entries, count // 2)]
    texts, risks = [], []
    for monitor in monitors:
        engine, name = monitor._model, monitor._model.precision

        def answers(engine: Engine = engine) -> list[str]:
            prompts = [
                engine.tokenizer.encode_prompt(q.item.case.conversation()).ids for q in asked
            ]
            return complete(engine, prompts, 24, lambda _, text: text.rstrip().endswith("."))

        def scores(monitor: Monitor = monitor) -> list[float]:
            rows = [
                {"prompt": q.item.case.prompt, "answer": a}
                for q, a in zip(asked, texts[0], strict=True)
            ]
            return [each.risk for each in monitor.check_many(rows, writer=monitor._model.name)]

        texts.append(stored(folder, f"answers-{name}", answers))
        risks.append(stored(folder, f"risks-{name}", scores))
    right = np.array(
        [[matches(a, q.truth) for q, a in zip(asked, each, strict=True)] for each in texts]
    )
    same = np.mean([a == b for a, b in zip(*texts, strict=True)])
    error = 1.96 * np.diff(right.astype(int), axis=0).std() / len(asked) ** 0.5
    shares = " and ".join(f"{each.mean():.1%}" for each in right)
    print(f"right: {shares} (±{error:.1%}); the same text in {same:.0%}")
    compare("closed book", *risks, (~right[0]).tolist())
    print(f"  length alone: {roc_auc_score(~right[0], list(map(len, texts[0]))):.4f}")


def with_documents(folder: Path, monitors: list[Monitor], count: int) -> None:
    items = Random(0).sample(load_set("ragtruth", "dev", 0).entries, count)
    rows = [
        {"prompt": i.case.prompt, "answer": i.case.text, "context": i.case.context} for i in items
    ]
    found = [
        stored(
            folder,
            f"ragtruth-{monitor._model.precision}",
            lambda monitor=monitor: [
                each.to_dict()["sentences"] for each in monitor.check_many(rows)
            ],
        )
        for monitor in monitors
    ]
    wrong = [
        any(p.wrong and p.level == SENTENCE and p.span[0] == s["start"] for p in item.pieces)
        for item, sentences in zip(items, found[0], strict=True)
        for s in sentences
    ]
    exact, fast = ([s for sentences in each for s in sentences] for each in found)
    compare("RAGTruth's sentences", *([s["risk"] for s in each] for each in (exact, fast)), wrong)
    verdicts = ([s["support"] and s["support"]["verdict"] for s in each] for each in (exact, fast))
    print(f"  the same verdict: {np.mean([a == b for a, b in zip(*verdicts, strict=True)]):.1%}")
    print(f"  length alone: {roc_auc_score(wrong, [len(s['text']) for s in exact]):.4f}")


if __name__ == "__main__":
    app()
