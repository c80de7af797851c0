"""Tokens a second on each engine and precision, and how far the scores move."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from llama_cpp import Llama
from torch.nn.utils.rnn import pad_sequence

from groundling import Monitor, Token, defaults
from groundling.bench.sets import load_set
from groundling.data.cases import Case
from groundling.engines.quiet import quieten
from groundling.text.conversation import converse

app = typer.Typer()

TOPICS = "rivers", "bridges", "bees"
FLOAT = "float32"
Files = Annotated[list[Path] | None, typer.Argument(help="The same model as GGUF files.")]


def load_all(model: str, probe: str, files: list[Path] | None) -> dict[str, Monitor]:
    quieten()
    found = {
        d: Monitor.load(model, probe=probe, verifier="none", dtype=d) for d in (FLOAT, "bfloat16")
    }
    found["int8"] = Monitor.load(model, probe=probe, verifier="none")
    torch.ao.quantization.quantize_dynamic(found["int8"].model.model.layers, inplace=True)
    return found | {
        file.stem: Monitor.load(file, probe=probe, verifier="none") for file in files or ()
    }


@app.command()
def write(
    files: Files = None,
    model: str = defaults.MODEL,
    probe: str = "smollm2-360m-instruct",
    tokens: int = 128,
) -> None:
    """All write at once, taking turns token by token. The prompt's time counts."""
    monitors, threads = load_all(model, probe, files), torch.get_num_threads()
    same = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True, "n_ctx": 2048}
    plain = {f"{f.stem}, no scores": Llama(str(f), verbose=False, **same) for f in files or ()}
    seconds, counts = Counter(), Counter()
    for topic in "warming up", *TOPICS:
        prompt, going = f"Write a long essay about {topic}.", dict[str, Iterator[object]]()
        ids = monitors[FLOAT]._model.tokenizer.encode_prompt(converse(prompt)).ids
        room = tokens if topic in TOPICS else 4
        for name, monitor in monitors.items():
            events = monitor.stream(prompt, max_new_tokens=room, temperature=0)
            going[name] = (event for event in events if isinstance(event, Token))
        for name, llama in plain.items():
            llama.reset()
            going[name] = islice(llama.generate(ids, temp=0), room)
        while going:
            for name in list(going):
                began, token = time.perf_counter(), next(going[name], None)
                if topic in TOPICS:
                    seconds[name] += time.perf_counter() - began
                    counts[name] += token is not None
                if token is None:
                    del going[name]
    rates = {name: counts[name] / seconds[name] for name in counts}
    for name, rate in rates.items():
        alone = rates.get(f"{name}, no scores")
        slower = f"; scoring adds {alone / rate - 1:.1%}" if alone else ""
        print(f"{name}: {rate:.1f} tokens a second, {rate / rates[FLOAT]:.2f} of {FLOAT}{slower}")


def bare_passes(monitor: Monitor, cases: list[Case]) -> tuple[Callable[[], object], int]:
    """The model alone, on ready batches, with logits only at their last token; and the tokens."""
    model = monitor._model
    rows = [
        model.tokenizer.encode_prompt(case.conversation()).ids
        + model.tokenizer.encode_answer(case.text)[0]
        for case in cases
    ]
    groups: list[list[list[int]]] = []
    for row in sorted(rows, key=len, reverse=True):
        if not groups or (len(groups[-1]) + 1) * len(groups[-1][0]) > model.budget:
            groups.append([])
        groups[-1].append(row)
    batches = [pad_sequence(list(map(torch.tensor, group)), batch_first=True) for group in groups]

    @torch.no_grad()
    def run() -> None:
        for ids in batches:
            monitor.model(ids, use_cache=False, logits_to_keep=1)

    return run, sum(map(len, rows))


@app.command()
def check(
    files: Files = None,
    model: str = defaults.MODEL,
    probe: str = "smollm2-360m-instruct",
    rows: int = 48,
) -> None:
    """On HaluEval's questions with their passages, taking turns every 16 rows."""
    monitors = load_all(model, probe, files)
    items = load_set("halueval:qa", "dev", 0).entries
    cases = [item.case for item in items[: 2 * rows : 2]]  # one answer to each question
    seconds, risks, tokens = Counter(), {name: [] for name in monitors}, 0
    for monitor in monitors.values():
        monitor._check(cases[:1])
    for start in range(0, rows, 16):
        run, count = bare_passes(monitors[FLOAT], shard := cases[start : start + 16])
        began, tokens = time.perf_counter(), tokens + count
        run()
        seconds["bare passes"] += time.perf_counter() - began
        for name, monitor in monitors.items():
            began = time.perf_counter()
            risks[name] += [answer.risk for answer in monitor._check(shard)]
            seconds[name] += time.perf_counter() - began
    print(f"{rows} rows, {tokens} tokens")
    for name, spent in seconds.items():
        gaps = np.abs(np.subtract(risks.get(name, risks[FLOAT]), risks[FLOAT]))
        print(
            f"{name}: {tokens / spent:.0f} tokens a second, {seconds['bare passes'] / spent:.2f} "
            f"of bare; risk moves {gaps.mean():.3f}, at most {gaps.max():.3f}"
        )


if __name__ == "__main__":
    app()
