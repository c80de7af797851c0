"""The verifier's readings of labelled sentences, made once and kept."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from groundling.engines.helpers.verifier import Inference
from groundling.fit.datasets.support.pairs import Pair
from groundling.saving import atomic_write, write_lines
from groundling.scoring.support.examiner import Examiner, Inquiry
from groundling.scoring.support.heads import Reading
from groundling.text.claims import Form
from groundling.text.sentences import sentence_spans

_A_SHARD = 100
_REFERRING = "It", "Its", "He", "His", "She", "Her", "They", "This", "These"
Forms = Callable[[str, Tensor], Form]


@dataclass(frozen=True)
class Read:
    row: dict[str, Any]  # the example's labels, and each part's premise and claim
    readings: list[Reading]  # none if it claims nothing


def read(folder: Path, examples: Iterable[Pair], examiner: Examiner, form: Forms) -> list[Read]:
    """It resumes from the shards that the folder has."""
    folder.mkdir(parents=True, exist_ok=True)
    examples, number = iter(examples), 0
    while shard := list(islice(examples, _A_SHARD)):
        if not (path := folder / f"{(number := number + 1):04}.jsonl").exists():
            _write(path, shard, examiner, form)
            print(folder.name, number * _A_SHARD, file=sys.stderr, flush=True)
    return list(load(folder))


def load(folder: Path) -> Iterator[Read]:
    for path in sorted(folder.glob("*.jsonl")):
        tensors = safetensors.torch.load_file(path.with_suffix(".safetensors"))
        for number, line in enumerate(path.read_bytes().splitlines()):
            row = json.loads(line)
            parts = [
                [tensors[f"{number}.{p}.{n}"] for n in range(5)] for p in range(len(row["parts"]))
            ]
            yield Read(row, [Reading(Inference(*part[:3]), *part[3:]) for part in parts])


def _write(path: Path, shard: list[Pair], examiner: Examiner, form: Forms) -> None:
    inquiries = [
        i
        for _, alike in groupby(shard, lambda e: e.case)
        for i in _ask(list(alike), examiner, form)
    ]
    rows, tensors = [], {}
    for number, (example, findings) in enumerate(
        zip(shard, examiner.examine(inquiries), strict=True)
    ):
        parts = [{"premise": f.comparison.premise, "claim": f.comparison.claim} for f in findings]
        labels = {name: getattr(example, name) for name in ("key", "verdict", "blamed", "group", "part")}
        rows.append({**labels, "text": example.case.text[slice(*example.span)], "parts": parts})
        for part, finding in enumerate(findings):
            (log_p, whole, words), *signals = finding.reading
            for n, tensor in enumerate([log_p, whole.half(), words.half(), *signals]):
                tensors[f"{number}.{part}.{n}"] = tensor.clone()
    with atomic_write(path.with_suffix(".safetensors")) as file:
        file.write(safetensors.torch.save(tensors))
    write_lines(path, rows)


def _ask(examples: list[Pair], examiner: Examiner, form: Forms) -> Iterator[Inquiry]:
    """The sentences of one answer, each read after those that it may lean on."""
    text, conversation = examples[0].case.text, examples[0].case.conversation()
    reader = examiner.reader(conversation.question, conversation.numbered, form)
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
        yield Inquiry(
            reader.read(text[slice(*example.span)]), examiner.index(conversation.numbered)
        )
