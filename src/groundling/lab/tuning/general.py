"""A sample of the shipped verifiers' own data, which tuning rehearses and is tested on."""

import json
from collections.abc import Iterable
from pathlib import Path

from groundling.files.saving import SHARED, atomic_write, json_line
from groundling.lab.tuning.example import ClaimExample
from groundling.lab.tuning.trials import GENERAL
from groundling.support.claims import Claim
from groundling.support.index import EvidenceSource

SAMPLE = Path(__file__).with_name("general.jsonl")


def general_examples(*, multilingual: bool) -> list[ClaimExample]:
    rows = map(json.loads, SAMPLE.read_bytes().splitlines())
    return [
        ClaimExample(
            tuple(EvidenceSource(*each) for each in row["sources"]),
            Claim(*row["claim"])._replace(is_foreign=row["foreign"]),
            frozenset(row["allowed"]),
            row["blamed"],
            row["deciding"],
            row["group"],
            GENERAL,
        )
        for row in rows
        if multilingual or not row["foreign"]
    ]


def save_general(examples: Iterable[ClaimExample]) -> None:
    with atomic_write(SAMPLE, SHARED) as file:
        for each in examples:
            claim = {"claim": each.claim[:3], "foreign": each.claim.is_foreign}
            labels = {"allowed": sorted(each.allowed), "blamed": each.blamed}
            evidence = {"sources": each.sources, "deciding": each.deciding}
            file.write(json_line({"version": 1, "group": each.group} | claim | labels | evidence))
