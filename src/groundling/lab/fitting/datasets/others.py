"""Other models' labelled sentences, from which a model learns to observe.

A model is more surprised by another's text than by its own, so its own levels would flag far too
much of it. `training/others.py` makes the file.
"""

import json
from importlib.resources import files

from groundling.lab.fitting.datasets.examples import Example

OTHERS, FILE = "others", "others.jsonl"
FIELDS = "source", "group", "prompt", "lead", "text", "wrong", "history"


def lines() -> list[bytes]:
    return files(__package__).joinpath(FILE).read_bytes().splitlines()


def written_by_others(model: str) -> list[Example]:
    """Return the sentences that this model didn't write, in the file's order, which is shuffled."""
    return [
        Example(**{name: row[name] for name in FIELDS}, pieces=[row["text"]], truth=[])
        for row in map(json.loads, lines())
        if row["writer"] != model
    ]
