"""Is a sentence with a swapped name, date or number riskier than the faithful one, given a context?

The faithful sentences are the model's right answers on XQuAD, sentences of those paragraphs, and
sentences that other models wrote in RAGTruth and that people found sound. Each gets up to two
swaps: for a detail of the same type from elsewhere in its context, and for one that it lacks.
"""

import json
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from groundling import defaults, lab
from groundling.engines.quiet import quieten
from groundling.files.saving import write_lines
from groundling.json_values import Row
from groundling.lab.benches.items import SENTENCE, Item, first
from groundling.lab.benches.sets import load_set
from groundling.lab.fitting.datasets.entities import DATE_OR_NUMBER
from groundling.lab.fitting.tagger import NameTagger
from groundling.lab.stats import mean_interval
from groundling.text.sentences import sentence_spans
from groundling.text.words import content_words

DETECTORS = ("probe", "pp-min", "pe-max")
LONGEST = 220  # characters of a sentence


@dataclass(frozen=True)
class Faithful:
    kind: str
    prompt: str
    context: str
    text: str


def from_xquad(scores: Path, split: str, paragraphs: int) -> Iterator[Faithful]:
    rows = [json.loads(line) for line in scores.read_text(encoding="utf-8").splitlines()]
    right = {row["id"]: row["text"] for row in rows if row["set"] == "xquad" and not row["label"]}
    answers = defaultdict(list)
    for question in load_set("xquad", split, 0).entries:
        assert not isinstance(question, Item)
        if (case := question.item.case).id in right:
            answers[str(case.context)].append((case.prompt, right[case.id]))
    for context in list(answers)[:paragraphs]:
        draw = random.Random(context)
        prompt, answer = draw.choice(answers[context])
        yield Faithful("its own answers", prompt, context, answer)
        start, end = draw.choice(sentence_spans(context))
        yield Faithful("quotations", "Summarise this text.", context, context[start:end])


def from_ragtruth(split: str, sources: int) -> Iterator[Faithful]:
    seen = defaultdict(int)
    for item in first(load_set("ragtruth:qa", split, 0).entries, sources):
        assert isinstance(item, Item)
        for piece in item.pieces:
            text = item.case.text[slice(*piece.span)]
            specific = any(word[0].isdigit() or word[0].isupper() for word in text.split()[1:])
            plain = text[0].isalpha() and text[-1] == "." and "passage" not in text.lower()
            if (
                piece.level == SENTENCE
                and not piece.wrong
                and specific
                and plain
                and seen[item.source] < 2
            ):
                seen[item.source] += 1
                yield Faithful("others' answers", item.case.prompt, str(item.case.context), text)


def details(tagger: NameTagger, text: str) -> list[tuple[int, int, str]]:
    """Each one's span and type. Numbers are alike if they are of one shape."""
    spans = sentence_spans(text)
    names = [
        (offset + start, offset + end, kind)
        for (offset, _), found in zip(
            spans, tagger.typed([text[a:b] for a, b in spans]), strict=True
        )
        for (start, end), kind in found.items()
    ]
    numbers = [
        (
            *found.span(),
            "date"
            if found[0].split()[-1].isalpha() or " " in found[0]
            else f"{len(found[0]) == 4}",
        )
        for found in DATE_OR_NUMBER.finditer(text)
    ]
    return [*names, *numbers]


def swapped(sentences: list[Faithful]) -> Iterator[Row]:
    tagger, pools = NameTagger(defaults.TAGGER, "cpu"), {}
    for context in dict.fromkeys(each.context for each in sentences):
        pools[context] = [(context[a:b], kind) for a, b, kind in details(tagger, context)]
    everything = [pair for pool in pools.values() for pair in pool]
    for number, each in enumerate(sentences):
        draw, said, asked = (
            random.Random(each.text),
            content_words(each.text),
            content_words(each.prompt),
        )
        found = [
            d for d in details(tagger, each.text) if content_words(each.text[d[0] : d[1]]) - asked
        ]
        if not found or len(each.text) > LONGEST:
            continue
        start, end, kind = draw.choice(found)
        row = {"prompt": each.prompt, "context": each.context}
        yield row | {"id": f"{each.kind}/{number}/", "answer": each.text, "label": "right"}
        for place, pool, taken in (
            ("from the context", pools[each.context], said | asked),
            ("from elsewhere", everything, said | asked | content_words(each.context)),
        ):
            others = [
                text
                for text, its in pool
                if its == kind and content_words(text) and not content_words(text) & taken
            ]
            if others:
                text = each.text[:start] + draw.choice(others) + each.text[end:]
                yield row | {
                    "id": f"{each.kind}/{number}/{place}",
                    "answer": text,
                    "label": "wrong",
                }


def report(rows: list[Row]) -> None:
    by_id, groups = {row["id"]: row["scores"] for row in rows}, defaultdict(list)
    for name, scores in by_id.items():
        kind, number, place = name.split("/")
        if place:
            faithful = by_id[f"{kind}/{number}/"]
            wins = [scores[detector] > faithful[detector] for detector in DETECTORS]
            for group in "all", kind, place:
                groups[group].append((number, wins))
    for group, pairs in groups.items():
        wins = np.array([each for _, each in pairs])
        low, high = mean_interval(wins[:, 0], [n for n, _ in pairs])
        shares = ", ".join(
            f"{d} {s:.1%}" for d, s in zip(DETECTORS, wins.mean(axis=0), strict=True)
        )
        print(f"{group}: {len(pairs)} pairs; {shares}; probe's interval {low:.1%} to {high:.1%}")


def main(
    scores: Annotated[Path, typer.Argument(help="From `bench xquad --scores`, on the same split.")],
    split: str = "test",
    paragraphs: int = 60,
    sources: int = 30,
    model: str = defaults.MODEL,
    probe: str | None = None,
) -> None:
    quieten()
    path = Path(f"swaps-{split}.jsonl")
    if not path.exists():
        write_lines(
            path, swapped([*from_xquad(scores, split, paragraphs), *from_ragtruth(split, sources)])
        )
    out = path.with_suffix(".json")
    report(lab.bench(path, detectors=DETECTORS, model=model, probe=probe, out=out).scores)


if __name__ == "__main__":
    typer.run(main)
