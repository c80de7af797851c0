"""Send a sample of passages out to be rated, and read the ratings back.

A row's id holds its stage, hashed. So raters can't see it, and no key file can get lost.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from groundling.errors import InputError
from groundling.files.records import read_records
from groundling.files.rows import BadRows, Complain, keyword, text_field
from groundling.files.runs import digest
from groundling.json_values import Row
from groundling.lab.facts.fact import Fact
from groundling.lab.stats import agreement, share

QUESTION = "Does the passage assert the claim, and give no support to the rival claim?"
_FORMAT = "p1"  # passages, version 1
_BEFORE, _AFTER = "before filtering", "after filtering"
_STAGES = [(_BEFORE,), (_AFTER,), (_BEFORE, _AFTER)]
_YES, _NO = ("yes", "y", "true", "1", "1.0"), ("no", "n", "false", "0", "0.0")


def draw_sheet(
    kept: Sequence[Fact], rejected: Sequence[Fact] | None, size: int, seed: int
) -> list[Row]:
    """Draw a shuffled rating sheet: `size` passages from after filtering, and `size` from before.

    Without `rejected`, only the first sample is drawn.
    """
    draw, stages = random.Random(seed), defaultdict[Fact, tuple[str, ...]](tuple)
    for stage, facts in (_BEFORE, [] if rejected is None else [*kept, *rejected]), (_AFTER, kept):
        for fact in draw.sample(facts, min(size, len(facts))):
            stages[fact] += (stage,)
    return [
        {
            "id": _row_id(fact.id, stages[fact]),
            "claim": fact.statement(fact.false_object),
            "rival claim": fact.statement(fact.true_object),
            "passage": fact.passage or "",
            "question": QUESTION,
            "correct": "",
        }
        for fact in draw.sample(list(stages), len(stages))
    ]


def _row_id(fact: str, stages: tuple[str, ...]) -> str:
    return f"{_FORMAT}-{fact}-{digest([fact, stages])[:6]}"


def _stages(row_id: str) -> tuple[str, ...]:
    fact = "".join(row_id.split("-")[1:2])
    for stages in _STAGES:
        if _row_id(fact, stages) == row_id:
            return stages
    raise InputError(f"`{row_id}` is no id from `groundling label export`. Restore it.")


def read_ratings(sheets: Sequence[Path], complain: Complain) -> Row:
    """Summarise rating sheets. Each counts as one rater, unless it has a `rater` column."""
    ratings = defaultdict[str, dict[str, bool]](dict)
    bad, blank = BadRows(), 0
    for sheet in sheets:
        for record in read_records(sheet, ("id", "correct", "passage", "rater")):
            with bad.noting(sheet, record):
                row = record.valid_fields()
                row_id, rater = text_field(row, "id", required=True), text_field(row, "rater")
                _stages(row_id)
                if (rating := _rating(text_field(row, "correct"))) is None:
                    blank += 1
                elif (rater := rater or str(sheet.resolve())) in ratings[row_id]:
                    raise InputError("The same rater has rated this passage already.")
                else:
                    ratings[row_id][rater] = rating
    empty = "No passage is rated. Write yes or no in the column `correct`."
    bad.report(ratings, complain, empty)
    return {**_summary(ratings), "unrated": blank}


def _rating(text: str) -> bool | None:
    if (word := keyword(text)) and word not in _YES + _NO:
        raise InputError(f"`correct` takes yes or no, not {text!r}.")
    return word in _YES if word else None


def _summary(ratings: dict[str, dict[str, bool]]) -> Row:
    stages = {}
    for stage in (_BEFORE, _AFTER):
        scores = {
            i: mean(map(float, r.values())) for i, r in ratings.items() if stage in _stages(i)
        }
        if scores:
            stages[stage] = share((score, row_id) for row_id, score in scores.items())
    shared = [list(found.values()) for found in ratings.values() if len(found) > 1]
    agreed, alpha = agreement(shared) if shared else (None, None)
    return {
        "stages": stages,
        "raters": len({rater for found in ratings.values() for rater in found}),
        "agreement": {"passages": len(shared), "share": agreed, "alpha": alpha},
    }
