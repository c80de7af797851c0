"""The context head's training table. It has signals but no states, so that it generalises."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

import torch

from groundling.lab.fitting.datasets.examples import Labelled
from groundling.lab.fitting.train.tables import Table, follow, is_kept
from groundling.probes.features import Features
from groundling.probes.features.claims import Claims
from groundling.probes.features.overlap import Overlap
from groundling.text.words import Sources, content_words

# Our questions are cut from the passage, and people put theirs in other words. So this share of a
# passage's ordinary words is hidden from the head, as if they had been put differently.
_HIDDEN = 0.5
_ORDINARY = re.compile(r"\b[a-z]+\b")


def context_table(
    table: Table,
    labelled: Sequence[Labelled],
    features: Features,
    judged: Sequence[int],
    memory: Callable[[int, int, int], float],
) -> Table:
    """Return `table` with its features replaced by the context head's signals.

    `memory` gives the closed-book head's log-odds, by example, token and row.
    """
    rows: list[list[float]] = []
    for index, ((example, readings), count) in enumerate(zip(labelled, judged, strict=True)):
        sources = Sources([_reworded(text) for text in example.documents], example.prompt)
        claims = Claims(sources)
        backing = Overlap(sources, claims)
        for token, signals in enumerate(follow(claims, example, readings)):
            if is_kept(features, claims, token, count, len(example.pieces)):
                rows.append(signals + backing.signals(memory(index, token, len(rows))))
    return replace(table, x=torch.tensor(rows), signals=len(rows[0]))


def _reworded(text: str) -> str:
    draw = Random(text)
    hidden = {word for word in sorted(content_words(text)) if draw.random() < _HIDDEN}
    return _ORDINARY.sub(lambda word: "xxx" if word[0] in hidden else word[0], text)
