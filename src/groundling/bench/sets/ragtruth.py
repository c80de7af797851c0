"""RAGTruth: six models' answers from documents, with the errors marked as spans."""

import json
from collections.abc import Iterator
from typing import Any

from groundling.bench.items import Item, marked, whole
from groundling.bench.sets.selection import Selection
from groundling.data.cases import Case
from groundling.data.catalogue import fetch_lines

# The selection has no prompts, so these ask for the same in our words.
SUMMARISE = "Summarise this text."
_OVERVIEW = "Write an overview of this business, from the data alone."


def ragtruth(selection: Selection) -> list[Item]:
    parts = (list(_task(name, selection)) for name in ("qa", "summary", "data2txt"))
    return selection.dealt(parts, lambda item: item.source)


def _task(name: str, selection: Selection) -> Iterator[Item]:
    for record in fetch_lines("ragtruth", f"ragtruth_{name}.jsonl"):
        if not selection.holds(key := str(record["source_id"])):
            continue
        prompt, context = _request(name, record["source"])
        for reply in record["responses"]:
            text, errors = reply["response"], [(e["start"], e["end"]) for e in reply["labels"]]
            case = Case(prompt, text, context, writer=reply["model"], id=f"{key}/{reply['model']}")
            yield Item(case, [whole(text, bool(errors)), *marked(text, errors)], key, key, name)


def _request(task: str, source: Any) -> tuple[str, str]:
    if task == "qa":
        return source["question"], source["passages"]
    if task == "summary":
        return SUMMARISE, source
    return _OVERVIEW, json.dumps(source, ensure_ascii=False)
