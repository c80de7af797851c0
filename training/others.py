"""Make the text that observers learn from: python training/others.py RUN...

Each RUN is a run folder of `groundling fit`, for one of the largest models. Only its answers to
our own questions and requests are taken.
"""

import json
from pathlib import Path
from random import Random

import typer

from groundling.files.runs import read_run
from groundling.lab.data.questions import EVERYDAY
from groundling.lab.fitting.datasets import others
from groundling.lab.fitting.datasets.descriptions import DESCRIPTIONS
from groundling.lab.fitting.datasets.examples import read_examples
from groundling.lab.fitting.datasets.questions import PARAREL
from groundling.support.language import language_code
from groundling.text.language import ENGLISH


def main(runs: list[Path]) -> None:
    rows = [
        {"writer": run.settings["model"]["name"], **{k: getattr(each, k) for k in others.FIELDS}}
        for run in (read_run(folder, "fit") for folder in runs)
        for name in (PARAREL, DESCRIPTIONS)
        for shard in sorted(run.folder.glob(f"{name}-*.jsonl"))
        for each in read_examples(run, shard.stem)
        if each.source in (EVERYDAY, PARAREL, DESCRIPTIONS) and language_code(each.text) == ENGLISH
    ]
    Random(0).shuffle(rows)
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    Path(others.__file__).with_name(others.FILE).write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    typer.run(main)
