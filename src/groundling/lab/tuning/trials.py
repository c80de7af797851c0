"""What a tuned verifier is tested on, and whether it did better."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from groundling.json_values import Row
from groundling.lab.stats import Figures, Flags, Floats, aurocs, estimate, resample
from groundling.lab.tuning.example import ClaimExample
from groundling.probes.heads import Calibration, answer_risk
from groundling.support.verifier import ClaimQuery, Verifier

LABELLED, GENERAL = "labelled", "general"  # the parts of the test
# The general data's Brier score may rise by the first and its standard error, up to the second.
_FORGIVEN, _MOST_FORGIVEN = 0.02, 0.05


@dataclass(frozen=True)
class Trial:
    """A sentence, or a whole answer, whose flag is right or wrong."""

    examples: Sequence[ClaimExample]
    is_wrong: bool

    @classmethod
    def of(cls, example: ClaimExample) -> "Trial":
        return cls([example], example.is_wrong)

    @property
    def group(self) -> str:
        return self.examples[0].group

    @property
    def part(self) -> str:
        return self.examples[0].part

    def odds(self, verifier: Verifier) -> list[float]:
        queries = [ClaimQuery(each.claim, each.index) for each in self.examples]
        return [ruling.odds for ruling in verifier.examine(queries)]

    def result(self, verifier: Verifier, calibration: Calibration) -> Row:
        risks = list(map(calibration.risk, self.odds(verifier)))
        return {"risk": answer_risk(risks), "flagged": calibration.flags_answer(risks)}


def compare(trials: Sequence[Trial], before: Sequence[Row], after: Sequence[Row]) -> Row:
    """Return each part's figures, and whether the tuned verifier is the better one.

    It is, if on the user's own data it has a lower Brier score and no more errors, and on the
    general data it has lost little.
    """
    parts, rises = dict[str, Row](), {}
    for part in LABELLED, GENERAL:
        if rows := [at for at, each in enumerate(trials) if each.part == part]:
            own = [trials[at] for at in rows]
            old, new = (_drawn(own, [results[at] for at in rows]) for results in (before, after))
            rises[part] = {name: new[name] - old[name] for name in ("brier", "errors")}
            parts[part] = {"count": len(rows), "wrong": sum(each.is_wrong for each in own)} | {
                when: {name: estimate(values) for name, values in drawn.items()}
                for when, drawn in (("before", old), ("after", new))
            }
    rise = rises[LABELLED]
    has_gained = rise["brier"][0] < 0 and rise["errors"][0] <= 0
    return {
        "parts": parts,
        "gained": bool(has_gained),
        "forgot": _is_too_much(rises[GENERAL]["brier"]),
    }


def has_forgotten(general: Sequence[Trial], before: Sequence[Row], after: Sequence[Row]) -> bool:
    return _is_too_much(_drawn(general, after)["brier"] - _drawn(general, before)["brier"])


def _is_too_much(lost: Floats) -> bool:
    return bool(lost[0] > min(_FORGIVEN + lost.std(), _MOST_FORGIVEN))


def _drawn(trials: Sequence[Trial], results: Sequence[Row]) -> Figures:
    wrong = np.array([each.is_wrong for each in trials])
    return resample(partial(_figures, results, wrong), [each.group for each in trials])


def _figures(results: Sequence[Row], wrong: Flags, weights: Floats) -> Figures:
    risks, flagged = (np.array([each[key] for each in results]) for key in ("risk", "flagged"))
    total = weights.sum(axis=1)
    with np.errstate(invalid="ignore"):
        return {
            "errors": weights @ (flagged != wrong) / total,
            "recall": weights @ (flagged & wrong) / (weights @ wrong),
            "false_alarms": weights @ (flagged & ~wrong) / (weights @ ~wrong),
            "auroc": aurocs(risks, wrong, weights),
            "brier": weights @ (risks - wrong) ** 2 / total,
        }
