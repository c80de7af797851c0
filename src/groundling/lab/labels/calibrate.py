"""Measure stored scores against labels, weighted back to the whole log, and recalibrate."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from groundling.errors import InputError, ProbeError
from groundling.files.rows import Complain
from groundling.files.runs import digest
from groundling.json_values import Row
from groundling.lab.benches.marks import RIGHT, WRONG
from groundling.lab.labels.comparison import compare
from groundling.lab.labels.reading import read_labels
from groundling.lab.labels.recalibration import LabelledRisks, Recalibration, recalibrate
from groundling.lab.labels.scored import ScoredAnswer, id_resolver, read_scored
from groundling.lab.stats import FEWEST_OF_A_CLASS, has_both
from groundling.probes.file import load_probe, save_probe
from groundling.probes.finding import open_probe, shipped_probes
from groundling.probes.heads import Calibration
from groundling.probes.table import LANGUAGES, Probe
from groundling.support.calibration import is_for, renamed, verifier_calibration, verifier_of

logger = logging.getLogger(__name__)

_FOLDS = 10
_FEWEST_OF_A_LANGUAGE = 20  # labelled answers


def calibrate_log(
    scored: Path,
    sheets: Sequence[Path],
    probe_name: str | None,
    rate: float | None,
    out: Path,
    complain: Complain,
) -> Row:
    """Write the recalibrated probe to `out`, and return a report on how it compares."""
    whole = read_scored(scored)
    log = whole.answers
    probe = _scoring_probe(log, probe_name, scored)
    labels = read_labels(sheets, complain, id_resolver(whole, scored))
    chosen = [t for t in sorted(labels.marks) if labels.agreed(t) in (RIGHT, WRONG)]
    wrong = np.array([labels.agreed(row_id) == WRONG for row_id in chosen], dtype=bool)
    if not has_both(wrong, FEWEST_OF_A_CLASS):
        raise InputError(
            f"Too few labels: {(~wrong).sum()} right and {wrong.sum()} wrong, where at least "
            f"{FEWEST_OF_A_CLASS} of each are needed. Export and label more, with another --seed."
        )
    drawn, answers = Counter(row_id.place for row_id in chosen), [log[t.number] for t in chosen]
    weights = np.array([row_id.place[1] / drawn[row_id.place] for row_id in chosen])
    if (covered := min(1.0, weights.sum() / len(log))) < 0.999:
        logger.warning(
            "Some bands of risk have no label: the figures cover %.0f %% of the log.", 100 * covered
        )
    labelled = LabelledRisks([each.sentences for each in answers], wrong, weights)
    old = (
        _verifier_calibration(probe, log) if all(a.verified for a in answers) else probe.calibration
    )
    old = replace(old, false_alarm_rate=rate or old.false_alarm_rate)
    checksum = digest([old.name, *map(str, chosen), wrong.tolist()])[:6]
    name = f"{len(chosen)} labelled answers ({checksum})"
    fitted = recalibrate(old, name, labelled)
    before, after = [(each.risk, each.flagged) for each in answers], _cross_validate(old, labelled)
    report = {
        **labels.summary(),
        "answers": len(log),
        "unchecked": len(whole.unchecked),
        "covered": round(covered, 4),
        "false_alarm_rate": old.false_alarm_rate,
        "old_threshold": old.threshold,
        "threshold": fitted.calibration.threshold,
        **_changed_flags(log, answers, fitted),
        **compare(before, after, labelled, old.false_alarm_rate),
    }
    probe = _with_languages(_recalibrated(probe, log, answers, fitted), answers)
    save_probe(replace(probe, validation={**probe.validation, "calibrate": report}), out)
    return {"probe": str(out), "calibration": name, **report}


def _verifier_calibration(probe: Probe, log: dict[int, ScoredAnswer]) -> Calibration:
    """Return the calibration that this probe gives the verifier that scored the log."""
    name = next(each.calibration for each in log.values() if each.verified)
    own = verifier_calibration(str(verifier_of(name)))
    return probe.support if probe.support and is_for(probe.support.name, own) else own


def _recalibrated(
    probe: Probe,
    log: dict[int, ScoredAnswer],
    answers: Sequence[ScoredAnswer],
    fitted: Recalibration,
) -> Probe:
    """Recalibrate what scored the labelled answers: the verifier, the probe's heads, or both."""
    if any(each.verified for each in answers):
        new = fitted.applied_to(old := _verifier_calibration(probe, log))
        probe = replace(probe, support=replace(new, name=renamed(old, new.name)))
    if all(each.verified for each in answers):
        return probe
    heads = {
        name: replace(head, calibration=fitted.applied_to(head.calibration))
        for name, head in probe.heads.items()
        if head.calibration
    }
    return probe.with_heads(**heads)


def _with_languages(probe: Probe, answers: Sequence[ScoredAnswer]) -> Probe:
    """Let the probe flag in the languages of the labelled answers, where it had held back."""
    counts = Counter(language for each in answers for language in each.untested)
    if not (added := {code for code, count in counts.items() if count >= _FEWEST_OF_A_LANGUAGE}):
        return probe
    languages = sorted({*probe.validation.get(LANGUAGES, ()), *added})
    return replace(probe, validation={**probe.validation, LANGUAGES: languages})


def _changed_flags(
    log: dict[int, ScoredAnswer], answers: Sequence[ScoredAnswer], fitted: Recalibration
) -> Row:
    """Count the log's answers that the new probe would flag, or clear, unlike the old one."""
    kinds = {each.verified for each in answers}
    changes = Counter(
        (each.flagged, fitted.score(each.sentences)[1])
        for each in log.values()
        if each.verified in kinds
    )
    return {"newly_flagged": changes[False, True], "no_longer_flagged": changes[True, False]}


def _scoring_probe(log: dict[int, ScoredAnswer], name: str | None, scored: Path) -> Probe:
    """Return the probe that gave the log's scores: the named one, or else a shipped one."""
    of_probe = {each.calibration for each in log.values() if not each.verified}
    of_verifier = {each.calibration for each in log.values() if each.verified}
    if (count := max(len(of_probe), len(of_verifier))) > 1:
        raise InputError(f"{scored} mixes the scores of {count} probes. Calibrate each apart.")
    for each in of_verifier:
        if not (verifier := verifier_of(each)) or not is_for(each, verifier_calibration(verifier)):
            raise InputError(
                f"{scored} has the scores of an earlier verifier, which can't be calibrated. "
                "Score the log with `check` again, and label the new file."
            )
    models = {each.model for each in log.values()}
    for probe in [open_probe(name)] if name else map(load_probe, shipped_probes().values()):
        if of_probe:
            matches = probe.calibration.name in of_probe
        else:
            matches = bool(name) or probe.model.name in models or probe.is_portable
        if matches and (not of_verifier or _verifier_calibration(probe, log).name in of_verifier):
            return probe
    raise ProbeError(
        f"{scored} has the scores of a probe calibrated on {(of_probe or of_verifier).pop()}. "
        "Name that one with --probe."
    )


def _cross_validate(old: Calibration, labelled: LabelledRisks) -> list[tuple[float, bool]]:
    """Return each answer's risk and flag, from a calibration that didn't see its label."""
    folds, found = np.empty(len(labelled.wrong), dtype=int), {}
    order = np.random.default_rng(0).permutation(len(folds))
    folds[order[labelled.wrong[order].argsort(kind="stable")]] = np.arange(len(folds)) % _FOLDS
    for fold in range(_FOLDS):
        fitted = recalibrate(old, "", labelled.select(folds != fold))
        for row in np.flatnonzero(folds == fold).tolist():
            found[row] = fitted.score(labelled.sentences[row])
    return [found[row] for row in range(len(folds))]
