"""RAGTruth: six models' answers from documents, with the errors marked as spans."""

from collections.abc import Iterator

from groundling.lab.benches.items import Item, marked, whole
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.data.ragtruth import TASKS, load_ragtruth


def ragtruth(selection: Selection) -> list[Item]:
    parts = (list(_task(name, selection)) for name in TASKS)
    return selection.interleaved(parts, lambda item: item.source)


def _task(name: str, selection: Selection) -> Iterator[Item]:
    for key, case, errors in load_ragtruth(name):
        if selection.includes(key):
            pieces = marked(case.text, [error.span for error in errors])
            yield Item(case, [whole(case.text, bool(errors)), *pieces], key, key, name)
