"""BUMP: news summaries, each beside a twin that a person made wrong with one small edit."""

import json

from groundling.files.cases import Case
from groundling.lab.benches.items import Item, whole
from groundling.lab.benches.sets.selection import Selection
from groundling.lab.data.catalogue import fetch
from groundling.lab.data.ragtruth import SUMMARISE


def bump(selection: Selection) -> list[Item]:
    """Return the items, each correct summary followed by its edited version."""
    items = []
    for task in "task1", "task2":
        for row in json.loads(fetch("bump", f"{task}_dataset.json").read_bytes()):
            if not selection.includes(key := str(row["article_id"])):
                continue
            for kind in "reference", "edited":
                text, name = row[f"{kind}_summary"], f"{task}/{row['id']}/{kind}"
                case = Case(SUMMARISE, text, row["article"], writer="a person", id=name)
                items.append(Item(case, [whole(text, kind == "edited")], key, key, task))
    return selection.shuffled(items, lambda item: item.source)
