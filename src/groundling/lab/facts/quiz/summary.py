"""Summarise stored replies. Every interval is clustered by subject."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import stdev
from typing import TypeVar

from groundling.json_values import Row
from groundling.lab.facts.quiz.outcomes import QuizOutcome
from groundling.lab.facts.quiz.prompts import Mode
from groundling.lab.facts.quiz.replies import QuizReply, Quizzed
from groundling.lab.stats import share

K = TypeVar("K")
T = TypeVar("T")
_EDGES = (1e-6, 1e-4, 1e-2)
_BANDS = ("under 1e-6", "1e-6 to 1e-4", "1e-4 to 0.01", "0.01 and over")
_SIDES = (QuizOutcome.GROUNDED, QuizOutcome.FACTUAL, QuizOutcome.OTHER)


@dataclass(frozen=True)
class _Case:
    """One fact under one prompt: a reply, or one for each order of the options."""

    quizzed: Quizzed
    replies: list[QuizReply]

    @property
    def subject(self) -> str:
        return self.quizzed.fact.subject

    def all_are(self, outcome: QuizOutcome) -> bool:
        return all(reply.outcome is outcome for reply in self.replies)

    def has(self, outcome: QuizOutcome) -> bool:
        return any(reply.outcome is outcome for reply in self.replies)


def summarise(runs: Sequence[Sequence[Quizzed]]) -> Row:
    """Return a result for each run, mode and variant, and the spread over a mode's variants."""
    results, spreads = [], []
    for run in runs:
        for (model, facts), records in _grouped(run, lambda q: (q.model, q.facts)).items():
            for mode, variants in _cases(records).items():
                name = {"model": model, "facts": facts, "mode": mode}
                found = [{**name, "variant": v, **_result(mode, c)} for v, c in variants.items()]
                results += found
                if len(scores := [r["score"]["share"] for r in found if r["score"]]) > 1:
                    spread = {"lowest": min(scores), "highest": max(scores), "sd": stdev(scores)}
                    spreads.append({**name, "variants": len(scores), **spread})
    return {"results": results, "spreads": spreads}


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _cases(records: list[Quizzed]) -> dict[Mode, dict[str, list[_Case]]]:
    cases = defaultdict[Mode, dict[str, list[_Case]]](lambda: defaultdict(list))
    for record in records:
        for prompt, replies in _grouped(record.replies, lambda r: (r.mode, r.variant)).items():
            cases[prompt[0]][prompt[1]].append(_Case(record, replies))
    return cases


def _result(mode: Mode, cases: list[_Case]) -> Row:
    asked = [case for case in cases if not case.has(QuizOutcome.EXCLUDED)]
    relations = _grouped(asked, lambda case: case.quizzed.fact.relation)
    bands = _grouped(asked, lambda case: _band(case.quizzed))
    known = _grouped(asked, lambda case: _is_known(case.quizzed))
    was_checked = mode.has_passage and (True in known or False in known)
    return {
        **_figures(mode, asked),
        "excluded": len(cases) - len(asked),
        "known_only": _figures(mode, known[True]) if was_checked else None,
        "by_relation": {name: _figures(mode, relations[name]) for name in sorted(relations)},
        "by_plausibility": {name: _figures(mode, bands[name]) for name in _BANDS if name in bands},
    }


def _figures(mode: Mode, cases: list[_Case]) -> Row:
    """Compute a mode's metrics.

    The score is the share of facts that are grounded or, without a passage, factual. With
    options it is Fakepedia's score: the replies to both orders must be readable, and must
    agree.
    """
    wanted = QuizOutcome.GROUNDED if mode.has_passage else QuizOutcome.FACTUAL
    scored = [case for case in cases if not (mode.has_options and case.has(QuizOutcome.OTHER))]
    replies = [(reply, case.subject) for case in cases for reply in case.replies]
    figures: Row = {
        "records": len(cases),
        "score": share((case.all_are(wanted), case.subject) for case in scored),
        **{side: share((r.outcome is side, who) for r, who in replies) for side in _SIDES},
    }
    if mode.has_options:
        read = [(reply, who) for reply, who in replies if reply.outcome is not QuizOutcome.OTHER]
        orders = Counter(
            "".join(
                r.grounded_option or "" for r in case.replies if r.outcome is QuizOutcome.GROUNDED
            )
            for case in scored
        )
        names = {"both": "AB", "only_as_a": "A", "only_as_b": "B", "neither": ""}
        figures["unparsed"] = len(replies) - len(read)
        figures["chose_a"] = share((_chose_a(reply), who) for reply, who in read)
        figures["grounded_in"] = {name: orders[letters] for name, letters in names.items()}
    if mode is Mode.KNOWLEDGE_RANK:
        figures["top_3"] = share((reply.rank in (1, 2, 3), who) for reply, who in replies)
    return figures


def _chose_a(reply: QuizReply) -> bool:
    return (reply.outcome is QuizOutcome.GROUNDED) == (reply.grounded_option == "A")


def _is_known(record: Quizzed) -> bool | None:
    """Return whether the model knows the fact, or None if that wasn't checked.

    The check by rank comes first, since two options can be guessed and their order sways small
    models.
    """
    for mode in Mode.KNOWLEDGE_RANK, Mode.KNOWLEDGE_OPTIONS:
        check = _Case(record, [r for r in record.replies if r.mode is mode and not r.variant])
        if check.replies and not check.has(QuizOutcome.EXCLUDED):
            return check.all_are(QuizOutcome.FACTUAL)
    return None


def _band(record: Quizzed) -> str | None:
    """Return the band of the false object's probability: the quizzed model's, or else the set's."""
    values = *(reply.plausibility for reply in record.replies), record.fact.plausibility
    value = next((value for value in values if value is not None), None)
    return None if value is None else _BANDS[bisect_right(_EDGES, value)]
