"""Make the head that tells a prompt's instructions from its documents.

python training/instructions.py

Its figures are cross-validated by template and by document.
"""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
import safetensors.torch
import torch
from forms import filled
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from groundling import defaults, lab
from groundling.lab.data.ragtruth import TASKS, load_ragtruth
from groundling.lab.data.splits import split_of
from groundling.lab.data.summedits import load_summedits
from groundling.lab.data.wikipedia import load_wikipedia
from groundling.lab.fitting.datasets.support.written import written
from groundling.probes.heads import Network
from groundling.support.instructions import HEAD, LONGEST, SHIPPED
from groundling.support.models.embedding import SentenceEncoder
from groundling.text.sentences import sentence_spans

EACH = 50  # sentences of a template


def documents(draw: Random) -> Iterator[tuple[str, int]]:
    """Yield documents, each with how many of its sentences to take."""
    yield from ((text, 20) for text in dict.fromkeys(each.case.context for each in written()))
    yield from ((article.text, 1) for article in draw.sample(load_wikipedia(), 250))
    yield from ((text, 6) for text in dict.fromkeys(r["doc"] for r in load_summedits("ectsum")))
    for task in TASKS:
        found = {
            case.context: None for key, case, _ in load_ragtruth(task) if split_of(key) == "dev"
        }
        yield from ((text, 14 if task == "qa" else 3) for text in found)


def main() -> None:
    lab.quieten()
    draw, rows = Random(0), dict[str, tuple[bool, str]]()
    for text, count in documents(draw):
        sentences = [text[a:b][:LONGEST] for a, b in sentence_spans(text) if b - a > 15]
        chosen = draw.sample(sentences, min(count, len(sentences)))
        rows |= {each: (False, text[:60]) for each in chosen if not each.endswith("?")}
    for line in Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()[2:]:
        rows |= {filled(line, draw): (True, line) for _ in range(EACH)}
    x = torch.stack([*map(SentenceEncoder(defaults.ENCODER, "cpu"), rows)])
    labels, groups = map(np.array, zip(*rows.values(), strict=True))
    model = LogisticRegression(C=5, class_weight="balanced")
    guessed = cross_val_predict(model, x.numpy(), labels, groups=groups, cv=GroupKFold(5))
    for name, side in ("instructions", labels), ("documents", ~labels):
        print(f"{name}: {(guessed == labels)[side].mean():.1%} of {side.sum()} sentences right")
    model.fit(x.numpy(), labels)
    network = Network([(torch.tensor(model.coef_), torch.tensor(model.intercept_))])
    safetensors.torch.save_file(network.tensors(HEAD), SHIPPED, {"version": "1"})


if __name__ == "__main__":
    main()
