"""RAGTruth: six models' answers from documents, with the errors that people marked."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from groundling.files.cases import Case
from groundling.lab.data.catalogue import fetch_lines

TASKS = "qa", "summary", "data2txt"
# The selection has no prompts, so these ask for the same in our words.
SUMMARISE = "Summarise this text."
_OVERVIEW = "Write an overview of this business, from the data alone."


class MarkedError(NamedTuple):
    span: tuple[int, int]
    conflicts: bool  # with the source; otherwise it only lacks a basis there


def load_ragtruth(task: str) -> Iterator[tuple[str, Case, list[MarkedError]]]:
    """Yield each answer's source id, the answer, and its marked errors."""
    for record in fetch_lines("ragtruth", f"ragtruth_{task}.jsonl"):
        key, (prompt, context) = str(record["source_id"]), _request(task, record["source"])
        for reply in record["responses"]:
            writer = reply["model"]
            errors = [
                MarkedError((label["start"], label["end"]), "Conflict" in label["label_type"])
                for label in reply["labels"]
            ]
            case = Case(prompt, reply["response"], context, writer=writer, id=f"{key}/{writer}")
            yield key, case, errors


def _request(task: str, source: Any) -> tuple[str, str]:
    if task == "qa":
        return source["question"], source["passages"]
    if task == "summary":
        return SUMMARISE, source
    return _OVERVIEW, json.dumps(source, ensure_ascii=False)
