"""Make the text that observers learn from: python training/others.py RUN...

Each RUN is a run folder of `groundling fit`, for one of the largest models. Only its answers to
our own questions and requests are taken. Such models hardly ever miss an easy question, so some
answers get a wrong twin. Without those, an observer passes any answer to an easy question.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import typer

from groundling.files.runs import read_run
from groundling.lab.data.questions import EVERYDAY
from groundling.lab.fitting.datasets import others
from groundling.lab.fitting.datasets.descriptions import DESCRIPTIONS
from groundling.lab.fitting.datasets.examples import Example, read_examples
from groundling.lab.fitting.datasets.questions import PARAREL
from groundling.support.language import language_code
from groundling.text.language import ENGLISH
from groundling.text.matching import is_wrong

Written = tuple[str, Example]  # with its writer


_TWINNED = 0.3  # the share of right everyday answers


def twins(written: Sequence[Written], draw: Random) -> Iterator[Written]:
    """Yield answers with the truth of another question of their kind in place of their own."""
    easy = [pair for pair in written if pair[1].source == EVERYDAY and not pair[1].wrong]
    for writer, each in easy:
        rivals = [e.truth[0] for _, e in easy if e.group == each.group and e.truth != each.truth]
        if rivals and each.truth[0] in each.text and draw.random() < _TWINNED:
            text = each.text.replace(each.truth[0], draw.choice(rivals))
            if is_wrong(each.prompt, each.truth, text):
                yield writer, replace(each, text=text, wrong=True)


def main(runs: list[Path]) -> None:
    written = [
        (run.settings["model"]["name"], each)
        for run in (read_run(folder, "fit") for folder in runs)
        for name in (PARAREL, DESCRIPTIONS)
        for shard in sorted(run.folder.glob(f"{name}-*.jsonl"))
        for each in read_examples(run, shard.stem)
        if each.source in (EVERYDAY, PARAREL, DESCRIPTIONS) and language_code(each.text) == ENGLISH
    ]
    written += [*twins(written, draw := Random(0))]
    rows = [{"writer": by, **{k: getattr(e, k) for k in others.FIELDS}} for by, e in written]
    draw.shuffle(rows)
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    Path(others.__file__).with_name(others.FILE).write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    typer.run(main)
