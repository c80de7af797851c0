"""How often `flagged` is right on labelled answers, by kind, and what the verifier costs.

Without a file, it takes the model-labelled answers in `support_answers.json`.
"""

import json
from collections import defaultdict
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import numpy as np
import typer

from groundling import Monitor, defaults, lab
from groundling.engines.loading import exact_dtype
from groundling.lab.stats import auroc, calibration_error
from groundling.text.words import content_words


def own_rows() -> list[dict[str, Any]]:
    groups = json.loads(Path(__file__).with_name("support_answers.json").read_bytes())
    return [
        {
            "context": group["context"],
            "prompt": prompt,
            "answer": answer,
            "label": label,
            "kind": kind,
        }
        for group in groups
        for prompt, answers in group["answers"].items()
        for label, kind, answer in answers
    ]


def verifier_cost(seconds: dict[str, float], sentences: int) -> str:
    added = seconds["verifier"] - seconds["states"]
    each, share = 1000 * added / sentences, added / seconds["verifier"]
    return f"the verifier adds {each:.0f} ms a sentence, {share:.0%} of the time"


def share_of_ask(monitors: dict[str, Monitor], rows: list[dict[str, Any]]) -> None:
    """Each monitor writes the same answers, in turns."""
    seconds, count = dict.fromkeys(monitors, 0.0), 0
    for turn, row in enumerate(rows):
        for name in sorted(monitors, reverse=turn % 2 == 0):
            began = perf_counter()
            answer = monitors[name].ask(row["prompt"], context=row["context"], max_new_tokens=64)
            seconds[name] += perf_counter() - began
        count += len(answer.sentences)
    print(f"{len(rows)} answers: {verifier_cost(seconds, count)}")


def main(
    file: Annotated[Path | None, typer.Argument()] = None,
    model: str = defaults.MODEL,
    mistakes: bool = False,
    ask: Annotated[bool, typer.Option(help="Time `ask` on every fifth question instead.")] = False,
) -> None:
    lab.quieten()
    rows = [json.loads(line) for line in file.read_bytes().splitlines()] if file else own_rows()
    wrong = np.array([bool(row["label"]) for row in rows])
    ours = Monitor.load(model, dtype=exact_dtype(model, "auto"))
    monitors = {"verifier": ours, "states": Monitor(ours.model, ours.tokenizer, verifier="none")}
    ours.check("Where?", "In Porto.", context="It is in Porto.")  # loads the verifier
    if ask:
        share_of_ask(monitors, rows[::5])
        return
    found, seconds = {}, {}
    for name, monitor in monitors.items():
        began, found[name] = perf_counter(), list(monitor.check_many(rows))
        seconds[name] = perf_counter() - began
        risks, flagged = map(
            np.array, zip(*((a.risk, a.flagged) for a in found[name]), strict=True)
        )
        print(
            f"{name}: right on {(flagged == wrong).mean():.1%}; flagged {flagged[wrong].sum()} of "
            f"{wrong.sum()} wrong and {flagged[~wrong].sum()} of {(~wrong).sum()} right; AUROC "
            f"{auroc(risks, wrong):.3f}; calibration error {calibration_error(risks, wrong):.3f}"
        )
    new = [len(content_words(r["answer"]) - content_words(str(r["context"]))) for r in rows]
    print(f"count of new words: AUROC {auroc(np.array(new, float), wrong):.3f}")
    print(verifier_cost(seconds, sum(len(a.sentences) for a in found["states"])))
    kinds = defaultdict(list)
    for row, answer in zip(rows, found["verifier"], strict=True):
        kinds[row["kind"]].append((row["label"], answer.flagged))
        if mistakes and answer.flagged != row["label"]:
            print(f"  {row['label']} {answer.risk:.2f} {row['prompt']} {row['answer']!r}")
    for kind, pairs in kinds.items():
        told = (
            f"{pairs.count((n, True))} of {sum(label == n for label, _ in pairs)}" for n in (1, 0)
        )
        print("{:36} flagged {} wrong, {} right".format(kind, *told))


if __name__ == "__main__":
    typer.run(main)
