"""Labelled claims with their premises and signals, made once and kept."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from pathlib import Path

from torch import Tensor

from groundling.files.saving import write_lines
from groundling.lab.fitting.datasets.support.pairs import Pair
from groundling.support.claims import Form
from groundling.support.verifier import Claim, Verifier
from groundling.text.sentences import sentence_spans

_A_SHARD = 100
_REFERRING = "It", "Its", "He", "His", "She", "Her", "They", "This", "These"
Forms = Callable[[str, Tensor], Form]


@dataclass(frozen=True)
class Row:
    key: int
    verdict: str
    blamed: str
    group: str
    part: str
    premise: str
    claim: str
    word_signals: list[list[float]]
    signals: list[float]


def rows(folder: Path, pairs: Iterable[Pair], verifier: Verifier, form: Forms) -> list[Row]:
    """It resumes from the shards that the folder has. Claims of several parts are left out."""
    folder.mkdir(parents=True, exist_ok=True)
    pairs, number = iter(pairs), 0
    while shard := list(islice(pairs, _A_SHARD)):
        if not (path := folder / f"{(number := number + 1):04}.jsonl").exists():
            write_lines(path, map(asdict, _prepare(shard, verifier, form)))
            print(folder.name, number * _A_SHARD, file=sys.stderr, flush=True)
    return load(folder)


def load(folder: Path) -> list[Row]:
    lines = (line for path in sorted(folder.glob("*.jsonl")) for line in path.open("rb"))
    return [Row(**json.loads(line)) for line in lines]


def _prepare(shard: list[Pair], verifier: Verifier, form: Forms) -> Iterator[Row]:
    for _, alike in groupby(shard, lambda pair: pair.case):
        pairs = list(alike)
        for pair, inquiry in zip(pairs, _ask(pairs, verifier, form), strict=True):
            if len(parts := verifier.prepare(inquiry)) == 1:
                labels = pair.key, pair.verdict, pair.blamed, pair.group, pair.part
                found = parts[0][1]
                signals = found.words.tolist(), found.whole.tolist()
                yield Row(*labels, found.premise, found.claim, *signals)


def _ask(examples: list[Pair], verifier: Verifier, form: Forms) -> Iterator[Claim]:
    """The sentences of one answer, each read after those that it may lean on."""
    text, conversation = examples[0].case.text, examples[0].case.conversation()
    reader = verifier.statement_reader(conversation.question, conversation.numbered, form)
    spans, done = sentence_spans(text), 0
    for example in examples:
        skipped = [
            text[start:end] for start, end in spans if done <= start and end <= example.span[0]
        ]
        words = text[slice(*example.span)].split()
        leans = len(words) < 10 or words[0] in _REFERRING
        for sentence in [s for s in skipped if s.endswith(":") or (leans and s is skipped[-1])]:
            reader.read(sentence)
        done = example.span[1]
        yield Claim(reader.read(text[slice(*example.span)]), verifier.index(conversation.numbered))
