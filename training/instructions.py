"""Make the heads that tell a prompt's instructions from its documents.

python training/instructions.py

Its figures are cross-validated by template and by document.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from random import Random

import authoring
import numpy as np
import safetensors.torch
import torch
from forms import filled
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from examples import OWN
from groundling import defaults, lab
from groundling.lab.data.ragtruth import TASKS, load_ragtruth
from groundling.lab.data.splits import split_of
from groundling.lab.data.summedits import load_summedits
from groundling.lab.data.wikipedia import load_wikipedia
from groundling.lab.fitting.datasets.support.written import written
from groundling.probes.heads import Network
from groundling.support.instructions import FOREIGN_HEAD, HEAD, LONGEST, SHIPPED, character_grams
from groundling.support.language import Language, language_of
from groundling.support.models.embedding import SentenceEncoder
from groundling.text.sentences import sentence_spans

Rows = dict[str, tuple[bool, str]]  # for each sentence, whether it instructs, and its group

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


def english(draw: Random) -> Rows:
    rows = _statements(documents(draw), draw)
    for line in Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()[2:]:
        rows |= {filled(line, draw): (True, line) for _ in range(EACH)}
    return rows


def foreign(draw: Random) -> Rows:
    paths = sorted((OWN / "languages").glob("*.jsonl"))
    texts = (d["text"] for path in paths for s in authoring.read(path) for d in s["documents"])
    rows = _statements(((t, 30) for t in texts if language_of(t) == Language.OTHER), draw)
    lines = Path(__file__).with_name("instructions-languages.txt").read_text("utf-8").splitlines()
    return rows | {line: (True, line) for line in lines[1:]}


def _statements(texts: Iterable[tuple[str, int]], draw: Random) -> Rows:
    rows: Rows = {}
    for text, count in texts:
        sentences = [text[a:b][:LONGEST] for a, b in sentence_spans(text)]
        sentences = [each for each in sentences if len(each.encode()) > 15]
        chosen = draw.sample(sentences, min(count, len(sentences)))
        rows |= {each: (False, text[:60]) for each in chosen if not each.endswith("?")}
    return rows


def fitted(rows: Rows, features: Callable[[str], torch.Tensor], looseness: float) -> Network:
    x = torch.stack([*map(features, rows)])
    labels, groups = map(np.array, zip(*rows.values(), strict=True))
    model = LogisticRegression(C=looseness, class_weight="balanced", max_iter=1000)
    guessed = cross_val_predict(model, x.numpy(), labels, groups=groups, cv=GroupKFold(5))
    for name, side in ("instructions", labels), ("documents", ~labels):
        print(f"{name}: {(guessed == labels)[side].mean():.1%} of {side.sum()} sentences right")
    model.fit(x.numpy(), labels)
    return Network([(torch.tensor(model.coef_), torch.tensor(model.intercept_))])


def main() -> None:
    lab.quieten()
    tensors = fitted(english(Random(0)), SentenceEncoder(defaults.ENCODER, "cpu"), 5).tensors(HEAD)
    tensors |= fitted(foreign(Random(0)), character_grams, 20).tensors(FOREIGN_HEAD)
    safetensors.torch.save_file(tensors, SHIPPED, {"version": "1"})


if __name__ == "__main__":
    main()
