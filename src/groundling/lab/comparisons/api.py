"""Compare two sets of scored answers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from groundling.errors import InputError
from groundling.json_values import Row
from groundling.lab.arguments import File
from groundling.lab.comparisons.difference import Hits, difference
from groundling.lab.comparisons.reading import PERIODS, Compared, read_compared, require_comparable
from groundling.lab.comparisons.tables import print_comparison
from groundling.lab.results import Report, logger
from groundling.lab.stats import share

BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"
_CHANGED, _LEAST_CHANGE = 10, 0.2  # questions that are listed, and their change in risk
_LISTED = 8  # values of a column, in an error

Side = tuple[str, list[Compared]]


def compare(
    a: File, b: File | None = None, *, by: str | None = None, values: Sequence[str] = ()
) -> Report:
    """Tell whether B is better or worse than A: two scored files, or one by a column.

    `values` are that column's for A and for B. Without them it must have two, and the first is A;
    by `day`, `week` or `month`, they are the last two.
    """
    if (b is None) == (by is None) or (values and not by):
        raise InputError("Give two scored files, or one file and --by COLUMN.")
    if by:
        sides = _parted(Path(a), by, values)
    else:
        sides = [(str(each), [*read_compared(Path(str(each)), None)]) for each in (a, b)]
    for name, answers in sides:
        if not answers:
            raise InputError(f"{name} holds no scored answer. Run `groundling check --out` first.")
    (_, first), (_, second) = sides
    require_comparable(first, second)
    measures = {"flagged": _flagged, "unchecked": _unchecked}
    differences = {name: difference(hits(first), hits(second)) for name, hits in measures.items()}
    if all(each.risk is None for each in (*first, *second)):
        raise InputError("No answer on either side was checked, so there is nothing to compare.")
    summary = {
        key: {"name": name, "answers": len(answers)}
        | {
            measure: share((h, str(q)) for h, q in hits(answers))
            for measure, hits in measures.items()
        }
        for key, (name, answers) in zip("ab", sides, strict=True)
    }
    changes = sorted(_changes(first, second), key=lambda each: -abs(each["change"]))
    changed = [each for each in changes if abs(each["change"]) >= _LEAST_CHANGE][:_CHANGED]
    found = {"verdict": _verdict(differences), **summary, "difference": differences}
    return Report(found | {"paired": len(changes), "changed": changed}, [], print_comparison)


def _parted(path: Path, by: str, values: Sequence[str]) -> list[Side]:
    groups = defaultdict[str | None, list[Compared]](list)
    for each in read_compared(path, by):
        groups[each.group].append(each)
    without, names = groups.pop(None, []), list(map(str, groups))
    if not names:
        raise InputError(f"No answer in {path} has a `{by}`.")
    chosen = [*values] or (sorted(names)[-2:] if by in PERIODS else names)
    if len({*chosen}) != 2 or len(chosen) != 2 or not {*chosen} <= {*names}:
        raise InputError(
            f"`{by}` has {len(names)} value{'s' if len(names) > 1 else ''}: "
            f"{', '.join(names[:_LISTED])}. Two are needed; name them with --values A B."
        )
    if without:
        logger.info("Answers without a `%s` are left out: %d.", by, len(without))
    return [(f"{by} {name}", groups[name]) for name in chosen]


def _flagged(answers: Sequence[Compared]) -> Hits:
    return [(each.flagged, each.question or id(each)) for each in answers if each.risk is not None]


def _unchecked(answers: Sequence[Compared]) -> Hits:
    return [(each.risk is None, each.question or id(each)) for each in answers]


def _verdict(differences: Row) -> str:
    """Fewer flags don't make up for more answers that went unchecked, and nor the other way."""
    intervals = [each["interval"] for each in differences.values() if each]
    if any(low > 0 for low, _ in intervals):
        return WORSE
    return BETTER if any(high < 0 for _, high in intervals) else UNCLEAR


def _changes(first: Sequence[Compared], second: Sequence[Compared]) -> Iterator[Row]:
    """Yield each question that both sides have, with the mean risk and the riskiest answer."""
    ours, theirs = map(_by_question, (first, second))
    for question in (each for each in ours if each in theirs):
        a, b = ours[question], theirs[question]
        yield {"question": question, "change": round(b["risk"] - a["risk"], 4), "a": a, "b": b}


def _by_question(answers: Sequence[Compared]) -> dict[str, Row]:
    found = defaultdict[str, list[tuple[float, Compared]]](list)
    for each in answers:
        if each.question and each.risk is not None:
            found[each.question].append((each.risk, each))
    return {
        question: {
            "risk": round(fmean(r for r, _ in risks), 4),
            "id": worst.id,
            "sentence": worst.quote,
        }
        for question, risks in found.items()
        for _, worst in [max(risks, key=lambda pair: pair[0])]
    }
