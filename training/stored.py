"""Labelled claims with their premises and signals, made once and kept."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from pathlib import Path

from groundling.files.saving import write_lines
from groundling.lab.fitting.datasets.support.pairs import Pair
from groundling.support.claims import Form
from groundling.support.models.embedding import Embedding
from groundling.support.verifier import Claim, Verifier
from groundling.text.sentences import sentence_spans

_SHARD_SIZE = 100
_REFERRING = "It", "Its", "He", "His", "She", "Her", "They", "This", "These"
Forms = Callable[[str, Embedding], Form]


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
    """Return a row for each claim of one part, resuming from the shards that the folder has."""
    folder.mkdir(parents=True, exist_ok=True)
    pairs, number = iter(pairs), 0
    while shard := list(islice(pairs, _SHARD_SIZE)):
        if not (path := folder / f"{(number := number + 1):04}.jsonl").exists():
            write_lines(path, map(asdict, _prepare(shard, verifier, form)))
            print(folder.name, number * _SHARD_SIZE, file=sys.stderr, flush=True)
    return load(folder)


def load(folder: Path) -> list[Row]:
    lines = (line for path in sorted(folder.glob("*.jsonl")) for line in path.open("rb"))
    return [Row(**json.loads(line)) for line in lines]


def _prepare(shard: list[Pair], verifier: Verifier, form: Forms) -> Iterator[Row]:
    for _, of_one_answer in groupby(shard, lambda pair: pair.case):
        pairs = list(of_one_answer)
        for pair, claim in zip(pairs, _claims(pairs, verifier, form), strict=True):
            if len(parts := verifier.prepare(claim)) == 1:
                labels = pair.key, pair.verdict, pair.blamed, pair.group, pair.part
                found = parts[0][1]
                signals = found.words.tolist(), found.whole.tolist()
                yield Row(*labels, found.premise, found.claim, *signals)


def _claims(examples: list[Pair], verifier: Verifier, form: Forms) -> Iterator[Claim]:
    """Yield the claims of one answer, each read after the sentences that it may refer to."""
    text, conversation = examples[0].case.text, examples[0].case.conversation()
    reader = verifier.statement_reader(conversation.question, conversation.numbered, form)
    spans, done = sentence_spans(text), 0
    for example in examples:
        skipped = [
            text[start:end] for start, end in spans if done <= start and end <= example.span[0]
        ]
        words = text[slice(*example.span)].split()
        refers_back = len(words) < 10 or words[0] in _REFERRING
        for sentence in [
            s for s in skipped if s.endswith(":") or (refers_back and s is skipped[-1])
        ]:
            reader.read(sentence)
        done = example.span[1]
        yield Claim(reader.read(text[slice(*example.span)]), verifier.index(conversation.numbered))
