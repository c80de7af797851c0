"""`calibrate`: how the stored scores hold on labels, weighted back to the whole log."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from groundling.errors import InputError, ProbeError
from groundling.files.rows import Complain
from groundling.files.runs import digest
from groundling.files.saving import write_lines
from groundling.json_values import Row
from groundling.lab.benches.marks import RIGHT, WRONG
from groundling.lab.labels.reading import read_labels
from groundling.lab.labels.recalibration import Judged, Recalibration, recalibrate
from groundling.lab.labels.scored import Logged, read_scored, scored_rows, tickets
from groundling.lab.labels.sheet import ANSWERS, Ticket, is_ticket
from groundling.lab.stats import (
    FEWEST_OF_A_CLASS,
    Figures,
    Flags,
    Floats,
    aurocs,
    calibration_errors,
    estimate,
    has_both,
    resample,
)
from groundling.probes.file import load_probe, save_probe
from groundling.probes.finding import open_probe, shipped_probes
from groundling.probes.heads import Calibration, answer_risk
from groundling.probes.table import Probe
from groundling.support.heads import load_heads

logger = logging.getLogger(__name__)

_FOLDS = 10


def calibrate_log(
    scored: Path,
    sheets: Sequence[Path],
    probe_name: str | None,
    rate: float | None,
    out: Path,
    complain: Complain,
) -> Row:
    """Write the recalibrated probe to `out`, and its scores over those in `scored`."""
    log = read_scored(scored)
    probe = _probe(log, probe_name, scored)
    labels = read_labels(sheets, complain, _identifier(log, scored))
    chosen = [t for t in sorted(labels.marks) if labels.agreed(t) in (RIGHT, WRONG)]
    wrong = np.array([labels.agreed(ticket) == WRONG for ticket in chosen], dtype=bool)
    if not has_both(wrong, FEWEST_OF_A_CLASS):
        raise InputError(
            f"Too few labels: {(~wrong).sum()} right and {wrong.sum()} wrong, where at least "
            f"{FEWEST_OF_A_CLASS} of each are needed. Export and label more, with another --seed."
        )
    drawn, answers = Counter(ticket.place for ticket in chosen), [log[t.number] for t in chosen]
    weights = np.array([ticket.place[1] / drawn[ticket.place] for ticket in chosen])
    if (covered := min(1.0, weights.sum() / len(log))) < 0.999:
        logger.warning(
            "Some bands of risk have no label: the figures cover %.0f %% of the log.", 100 * covered
        )
    judged = Judged([each.sentences for each in answers], wrong, weights)
    old = replace(probe.calibration, false_alarm_rate=rate or probe.calibration.false_alarm_rate)
    mark = digest([old.name, *map(str, chosen), wrong.tolist()])[:6]
    name = f"{len(chosen)} labelled answers ({mark})"
    final = recalibrate(old, name, judged)
    report = {
        **labels.summary(),
        "answers": len(log),
        "covered": round(covered, 4),
        "false_alarm_rate": old.false_alarm_rate,
        "threshold": final.calibration.threshold,
        "before": _figures(*_columns([(each.risk, each.flagged) for each in answers]), judged),
        "after": _figures(*_cross_validate(old, judged), judged),
    }
    validation = {**probe.validation, "calibrate": report}
    heads = {
        name: replace(head, calibration=final.of(head.calibration)) if head.calibration else head
        for name, head in probe.heads.items()
    }
    if any(each.judged for each in log.values()):
        support = final.of(probe.support or load_heads().calibration)
        probe = replace(probe, support=support)
    save_probe(replace(probe, heads=heads, validation=validation), out)
    write_lines(scored, _rescored(scored, final))
    return {"probe": str(out), "calibration": name, **report}


def _probe(log: dict[int, Logged], name: str | None, scored: Path) -> Probe:
    used = {each.calibration for each in log.values() if not each.judged}
    judged = {each.calibration for each in log.values() if each.judged}
    if (count := max(len(used), len(judged))) > 1:
        raise InputError(f"{scored} mixes the scores of {count} probes. Calibrate each apart.")
    models = {each.model for each in log.values()}
    for probe in [open_probe(name)] if name else map(load_probe, shipped_probes().values()):
        may_be = name or probe.model.name in models or probe.is_portable
        is_ours = used == {probe.calibration.name} if used else may_be
        if is_ours and (not judged or judged == {(probe.support or load_heads().calibration).name}):
            return probe
    raise ProbeError(
        f"{scored} has the scores of a probe calibrated on {(used or judged).pop()}. "
        "Name that one with --probe."
    )


def _identifier(log: dict[int, Logged], scored: Path) -> Callable[[str], Ticket]:
    """Labels may also carry the log's own ids. They count as a random sample within each band."""
    own = defaultdict(list)
    for number, ticket in tickets(log).items():
        own[str(log[number].id)].append(ticket)

    def identify(name: str) -> Ticket:
        if not is_ticket(name):
            if len(found := own.get(name, [])) != 1:
                raise InputError(f"{len(found)} scored rows of {scored} have the id `{name}`.")
            return found[0]
        ticket = Ticket.parse(name)
        answer = log.get(ticket.number)
        if not (ticket.kind == ANSWERS and answer and ticket.is_for(answer.mark)):
            raise InputError(f"`{name}` wasn't drawn from {scored}. Give the file that it was.")
        return ticket

    return identify


def _cross_validate(old: Calibration, judged: Judged) -> tuple[Floats, Flags]:
    """Each answer's risk and flag, from a calibration that didn't see its label."""
    folds, found = np.empty(len(judged.wrong), dtype=int), {}
    order = np.random.default_rng(0).permutation(len(folds))
    folds[order[judged.wrong[order].argsort(kind="stable")]] = np.arange(len(folds)) % _FOLDS
    for fold in range(_FOLDS):
        fitted = recalibrate(old, "", judged.of(folds != fold))
        for row in np.flatnonzero(folds == fold).tolist():
            risks = list(map(fitted.risk, judged.sentences[row]))
            found[row] = answer_risk(risks), fitted.calibration.flags_answer(risks)
    return _columns([found[row] for row in range(len(folds))])


def _columns(answers: list[tuple[float, bool]]) -> tuple[Floats, Flags]:
    risks, flagged = map(np.array, zip(*answers, strict=True))
    return risks, flagged


def _figures(risks: Floats, flagged: Flags, judged: Judged) -> Row:
    wrong = judged.wrong

    def measure(counts: Floats) -> Figures:
        weights, everything = counts * judged.weights, np.ones_like(wrong)
        shares = {
            "wrong": (wrong, everything),
            "flagged": (flagged, everything),
            "precision": (wrong, flagged),
            "recall": (flagged, wrong),
            "false_alarms": (flagged, ~wrong),
        }
        with np.errstate(invalid="ignore"):
            figures = {k: weights @ (hit & of) / (weights @ of) for k, (hit, of) in shares.items()}
        figures["auroc"] = aurocs(risks, wrong, weights)
        return figures | {"calibration_error": calibration_errors(risks, wrong, weights)}

    drawn = resample(measure, list(map(str, range(len(wrong)))))
    return {name: estimate(values) for name, values in drawn.items()}


def _rescored(scored: Path, new: Recalibration) -> Iterator[Row]:
    for row, answer in scored_rows(scored):
        yield row | new.answer(answer).to_dict() if answer else row
