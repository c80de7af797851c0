"""The probe's mean gain over each set's best baseline, and its false alarms by length."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from groundling.json_values import Row
from groundling.lab.benches.items import Question
from groundling.lab.benches.metrics import ranking
from groundling.lab.benches.sets import load_set
from groundling.lab.stats import Floats, estimate, has_both, resample, share
from groundling.probes.finding import open_probe
from groundling.probes.heads import Calibration

BASELINES = ("pp-max", "pp-min", "pp-mean", "pe-max", "pe-min", "pe-mean", "rauq")
FEWEST = 100  # of each class, for a set to count
LENGTHS, DRAWS = (4, 16), 2000


def aurocs(rows: list[Row], detector: str) -> Floats:
    """On all rows, and then on each bootstrap draw."""
    scores = np.array([row["scores"][detector] for row in rows])
    wrong = np.array([row["label"] for row in rows], dtype=bool)
    groups = [row["group"] for row in rows]
    return resample(lambda weights: ranking(scores, wrong, weights), groups)["auroc"]


def report_alarms(rows: list[Row], calibration: Calibration) -> None:
    """No labelled answer has several sentences, so these are put together from right ones."""
    for label, name in enumerate(("right", "wrong")):
        flagged = share(
            (row["scores"]["probe"] > calibration.threshold, row["group"])
            for row in rows
            if row["label"] == label
        )
        low, high = flagged["interval"]
        print(f"    {name}: {flagged['share']:.0%} flagged ({low:.0%} to {high:.0%})")
    right = [row["scores"]["probe"] for row in rows if not row["label"]]
    for length in LENGTHS:
        answers = np.random.default_rng(0).choice(right, (DRAWS, length)).tolist()
        print(f"    {length} right: {np.mean([*map(calibration.flags_answer, answers)]):.0%}")


def main(
    scores: Annotated[list[Path], typer.Argument(help="From `bench --scores`.")],
    probe: Annotated[str, typer.Option(help="The one that scored.")] = "smollm2-360m-instruct",
) -> None:
    sets, gains = defaultdict(list), {}
    for path in scores:
        for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            sets[row["set"]].append(row)
    for name, rows in sets.items():
        items = {
            question.item.case.id: question.item
            for question in load_set(name, "all", 0).entries
            if isinstance(question, Question)
        }
        for row in rows:
            row["group"] = items[row["id"]].group
        ours, theirs = aurocs(rows, "probe"), {each: aurocs(rows, each) for each in BASELINES}
        best = max(theirs, key=lambda each: theirs[each][0])
        if has_both(np.array([row["label"] for row in rows], dtype=bool), FEWEST):
            gains[name] = ours - theirs[best]
        print(f"{name}: {estimate(ours)}; over {best}, {estimate(ours - theirs[best])}")
        has_context = bool(items[rows[0]["id"]].case.context)
        opened = open_probe(probe)
        report_alarms(rows, opened.heads[opened.risk_head(has_context)].calibrated)
    if gains:
        print(f"mean gain on {', '.join(gains)}: {estimate(np.mean([*gains.values()], axis=0))}")


if __name__ == "__main__":
    typer.run(main)
