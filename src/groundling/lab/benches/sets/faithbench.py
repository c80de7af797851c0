"""FaithBench: summaries on which detectors disagree, with spans marked by several annotators."""

import json
from typing import Any

from groundling.files.cases import Case
from groundling.files.runs import digest
from groundling.lab.benches.items import Item, Span, marked, whole
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.data.catalogue import catalogue, fetch
from groundling.lab.data.ragtruth import SUMMARISE


def faithbench(selection: Selection) -> list[Item]:
    items = [
        _item(sample)
        for file in catalogue()["faithbench"]["sha256"]
        for sample in json.loads(fetch("faithbench", file).read_bytes())["samples"]
        if selection.includes(sample["source"])
    ]
    return selection.shuffled(items, lambda item: item.source)


def _item(sample: dict[str, Any]) -> Item:
    """Convert a sample. A span that any annotator called unwanted is wrong.

    A span that is only questionable gets no label.
    """
    text, key, about = sample["summary"], digest([sample["source"]])[:8], sample["metadata"]
    errors, questionable = (
        [_span(note) for note in sample["annotations"] if any(kind in n for n in note["label"])]
        for kind in ("Unwanted", "Questionable")
    )
    pieces = [whole(text, bool(errors))] if errors or not questionable else []
    if all(errors):
        unknown = [span for span in questionable if span and span not in errors]
        pieces += marked(text, list(filter(None, errors)), unknown)
    case = Case(
        SUMMARISE, text, sample["source"], None, about["summarizer"], about["raw_sample_id"]
    )
    return Item(case, pieces, key, key)


def _span(note: dict[str, Any]) -> Span | None:
    """Return the annotated span of the summary, or None if the note marks only the source."""
    return None if note["summary_start"] is None else (note["summary_start"], note["summary_end"])
