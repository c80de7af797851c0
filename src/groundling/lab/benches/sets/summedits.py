"""SummEdits: summaries with small edits, of which people judged each consistent or not."""

from typing import Any

from groundling.files.cases import Case
from groundling.files.runs import digest
from groundling.lab.benches.items import Item, whole
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.data.ragtruth import SUMMARISE
from groundling.lab.data.summedits import DOMAINS, load_summedits


def summedits(selection: Selection) -> list[Item]:
    domains = [name for split, names in DOMAINS.items() if selection.has(split) for name in names]
    parts = ([_item(row, name) for row in load_summedits(name)] for name in domains)
    return selection.interleaved(parts, lambda item: item.source)


def _item(row: dict[str, Any], domain: str) -> Item:
    text, key = row["summary"], digest([row["doc"]])[:8]
    case = Case(SUMMARISE, text, row["doc"], writer="an editing model", id=row["id"])
    return Item(case, [whole(text, not row["label"])], key, key, domain)
