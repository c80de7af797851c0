"""Make the sample of our conversations that ships for `tune`: python training/general.py DATA

It takes short evidence, which is quick to read, and only scenes whose text is all our own.
"""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import authoring
import typer

import examples
from groundling.lab.tuning.example import ClaimExample
from groundling.lab.tuning.general import save_general

_EACH = 40  # examples for each choice of class, of held out or not, and of English or not
_LONGEST = 1100  # characters of evidence


def own_scenes() -> Iterator[str]:
    for path in examples.OWN.rglob("*.jsonl"):
        for scene in authoring.read(path):
            messages = (each for exchange in scene["exchanges"] for each in exchange["messages"])
            if not any("public" in each for each in [*scene["documents"], *messages]):
                yield scene["id"]


def main(data: Path) -> None:
    own, kinds = set(own_scenes()), dict[tuple[bool, ...], list[ClaimExample]]()
    for each in [*examples.load(data), *examples.load_foreign(data, Random(0))]:
        if each.group in own and sum(len(source.text) for source in each.sources) < _LONGEST:
            kind = each.is_wrong, each.is_held_out, each.claim.is_foreign
            kinds.setdefault(kind, []).append(each)
    draw = Random(0)
    chosen = [
        each for found in kinds.values() for each in draw.sample(found, min(_EACH, len(found)))
    ]
    save_general(draw.sample(chosen, len(chosen)))
    print({kind: len(found) for kind, found in kinds.items()})


if __name__ == "__main__":
    typer.run(main)
