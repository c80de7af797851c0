"""This checkout against an earlier commit in float32: the same results, and each job's time."""

import io
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from functools import cache
from itertools import product
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter
from typing import Any

import typer
from versions import RELEASE, Version, versions, work

TOLERANCE = 0.001
CONTEXTS = [
    None,
    "Korvex is based in Porto. It was founded in 1984 by Ines Maro, and has 825 staff.",
    ["The Nimbus lamp costs €49.90.", "", "It comes in red, green and white.\nIt weighs 1.2 kg."],
    "| plan | price |\n|---|---|\n| Basic | $4,500 |\n| Plus | $9,000 |",
    " ".join(
        f"Room {n} has {n % 5 + 1} beds and faces the {'sea' * (n % 2) or 'park'}."
        for n in range(12)
    ),
]
PROMPTS = [
    "Where is Korvex based?",
    "List the colours of the lamp.",
    "Tell me about Ada Lovelace.",
    "Quelle est la capitale du Pérou ?",
    [
        {"role": "user", "content": "Hi!"},
        {"role": "assistant", "content": "Hello. How can I help?"},
        {"role": "user", "content": "What does the Plus plan cost?"},
    ],
]
ANSWERS = [
    "Porto.",
    "Korvex is based in Lisbon. Dr. J. Maro founded it in 1948!",
    "Sure:\n\n1. Red\n2. Green\n3. White",
    "I'm not sure. Would you like me to look?",
    "C'est Lima, à 12° sud 🙂. 利马是首都。",
    "Run this:\n```python\nprint(4500 * 2)\n```\nIt prints 9000.",
    "<think>The table says $9,000.</think>It costs **$9,000** a year [1].",
    'She wrote "the first program." It was for the Analytical Engine, in 1843',
]
SAMPLING = [
    {},
    {"temperature": 0.8, "top_p": 0.9, "seed": 1},
    {"repetition_penalty": 1.2, "evidence": True},
    {"guard": "best-of,abstain", "seed": 2},
]


def rows() -> list[dict[str, Any]]:
    found = [
        {"prompt": prompt, "answer": answer, "context": context, "model": "other" * (n % 3 == 0)}
        for n, (context, prompt, answer) in enumerate(product(CONTEXTS, PROMPTS, ANSWERS))
    ]
    return Random(0).sample(found, len(found))


def command(*words: object) -> list[Any]:
    return command_as_given(*words, "--dtype", "float32")


def command_as_given(*words: object) -> list[Any]:
    from groundling.cli import main

    sys.argv = ["groundling", *map(str, words), "--json"]
    with redirect_stdout(printed := io.TextIOWrapper(io.BytesIO())), suppress(SystemExit):
        main()
    return [json.loads(line) for line in printed.buffer.getvalue().splitlines()]


@cache
def monitor(model: str) -> Any:
    from groundling import Monitor

    return Monitor.load(model, dtype="float32")


def ask(model: str, turn: int, _: Path) -> tuple[float, Any]:
    loaded, began = monitor(model), perf_counter()
    prompt, context = PROMPTS[turn % 5], CONTEXTS[(turn + turn // 5) % 5]
    answer = loaded.ask(prompt, context=context, max_new_tokens=40, **SAMPLING[turn % 4])
    return perf_counter() - began, answer.to_dict()


def check(model: str, turn: int, folder: Path) -> tuple[float, Any]:
    (log := folder / "log.json").write_text(json.dumps(rows()[50 * turn : 50 * turn + 50]))
    began, options = perf_counter(), ["--grounding", "contrast"] if turn % 2 else []
    found = command("check", log, "--model", model, *options)
    return perf_counter() - began, found


def labelling(model: str, turn: int, folder: Path) -> tuple[float, Any]:
    """From the run folder's manifest to its last shard. Training isn't timed, and may fail."""
    counts = ["--limit", 40, "--questions", 40, "--open-book", 0, "--contexts", 0]
    counts += ["--recipe", "entities"]
    command("fit", model, "--out", folder / "p", "--seed", turn, "--tagger", "rules", *counts)
    shards, manifest = sorted((folder / "p.run").glob("*.jsonl")), folder / "p.run/manifest.json"
    seconds = max(shard.stat().st_mtime for shard in shards) - manifest.stat().st_mtime
    rows = (json.loads(line) for shard in shards for line in shard.read_bytes().splitlines())
    return seconds, [{key: row[key] for key in ("prompt", "pieces", "wrong")} for row in rows]


def trace(model: str, turn: int, folder: Path) -> tuple[float, Any]:
    began, out = perf_counter(), folder / "traces.jsonl"
    options = ["--limit", 8, "--seed", turn, "--out", out]
    command("trace", "fakepedia-base-subset", "--model", model, *options)
    return perf_counter() - began, [json.loads(line) for line in out.read_bytes().splitlines()]


JOBS: dict[str, tuple[Callable[[str, int, Path], tuple[float, Any]], int]] = {
    "ask": (ask, 20),
    "check": (check, 4),
    "labelling": (labelling, 3),
    "trace": (trace, 4),
}


def gaps(old: Any, new: Any, field: str = "") -> Iterator[tuple[str, float]]:
    """Each of the old result's fields, with how far it moved: infinitely, unless it is a number."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from gaps(old[key], new.get(key), f"{field}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from gaps(*pair, field)
    elif isinstance(old, float) and isinstance(new, float):
        yield field, abs(old - new)
    else:
        yield field, 0.0 if old == new else float("inf")


def changed_fields(old: Any, new: Any) -> set[str]:
    return {field for field, gap in gaps(old, new) if gap > TOLERANCE}


def compare(job: str, model: str, both: list[Version]) -> list[dict[str, Any]]:
    """Print how the two compare, and return the results that differ."""
    times, pairs = ([], []), []
    for turn in range(JOBS[job][1]):
        results = {n: both[n].run(job, model, turn) for n in (turn % 2, 1 - turn % 2)}
        for version, (seconds, _) in results.items():
            times[version].append(seconds)
        old, new = (r if isinstance(r := results[v][1], list) else [r] for v in (0, 1))
        assert old and len(old) == len(new), f"{job} gave {len(old)} and {len(new)} results"
        pairs += zip(old, new, strict=True)
    ratios = [new / old for old, new in zip(*times, strict=True)]
    differing = [{"then": old, "now": new} for old, new in pairs if changed_fields(old, new)]
    print(
        f"{job}: {sum(times[1]) / sum(times[0]):.2f} of the time (a turn: median "
        f"{median(ratios):.2f}, {min(ratios):.2f} to {max(ratios):.2f}); "
        f"{len(pairs) - len(differing)} of {len(pairs)} results agree within {TOLERANCE}",
        flush=True,
    )
    counts = Counter(field for pair in pairs for field in changed_fields(*pair))
    for field, count in counts.most_common():
        print(f"  {field} differs in {count}", flush=True)
    return differing


def main(
    commit: str = RELEASE,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    job: list[str] | None = None,
    out: Path | None = None,
) -> None:
    """--out is a JSON file for the results that differ, as each version gave them."""
    with versions(__file__, commit) as both:
        differing = {name: compare(name, model, both) for name in job or JOBS}
    if out:
        out.write_text(json.dumps(differing, indent=1))


if __name__ == "__main__":
    work({name: job for name, (job, _) in JOBS.items()}) or typer.run(main)
