"""Have people label a sample, read their labels, and recalibrate on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from groundling import defaults
from groundling.errors import InputError
from groundling.files.outputs import probe_files, require_json_lines, require_writable
from groundling.files.records import read_records
from groundling.files.saving import write_lines
from groundling.files.sheets import write_csv
from groundling.files.sources import rereadable, rereadable_name, suffix_of
from groundling.json_values import Row
from groundling.lab.arguments import (
    File,
    Loader,
    Model,
    listed,
    path_of,
    require_counts,
    require_rate,
)
from groundling.lab.facts.fact import load_facts, rejects_beside
from groundling.lab.facts.ratings import draw_sheet, read_ratings
from groundling.lab.labels.reading import labelled_answers, read_labels
from groundling.lab.labels.scored import SAMPLE, draw_answers, is_scored_file
from groundling.lab.labels.sheet import is_row_id
from groundling.lab.labels.tables import print_calibration, print_labels, print_ratings
from groundling.lab.results import Problems, Report, logger
from groundling.views.progress import progress_display


@dataclass(frozen=True)
class Sheet:
    path: Path
    kind: str  # of its rows: answers, sentences or passages
    rows: list[Row]
    problems: list[str]


def export_labels(
    source: File,
    *,
    out: File,
    log: File | None = None,
    limit: int | None = None,
    seed: int = 0,
    model: Model = defaults.MODEL,
    attentions: bool = False,
    device: str = "auto",
    dtype: str = "auto",
) -> Sheet:
    """Draw a sheet from scored answers, from passages, or from `helm` for fresh continuations."""
    require_writable(out := Path(out), Path(source), log := path_of(log))
    require_counts(limit=limit)
    if suffix_of(out) != ".csv":
        raise InputError(f"The sheet is CSV. Use --out {out.with_suffix('.csv')}.")
    if out.exists():
        raise InputError(f"{out} exists, and may hold ratings. Choose another --out, or delete it.")
    problems = Problems()
    with rereadable_name(str(source)) as name:
        if is_scored_file(Path(name)):
            if not log:
                logger.info("Without --log, the sheet has no prompts or contexts.")
            kind, rows = "answers", draw_answers(Path(name), log, limit or SAMPLE, seed)
        elif log:
            raise InputError(
                f"--log goes with a file that `check --out` wrote, and {source} isn't one."
            )
        elif name == "helm" and not Path(name).is_file():
            from groundling.lab.labels.continuations import draw_continuations

            kind, engine = "sentences", Loader(model, device, dtype).exact().engine()
            with progress_display() as progress:
                rows = draw_continuations(engine, out, limit or 100, seed, attentions, progress)
        else:
            kind, rows = "passages", _draw_passages(name, limit or 100, seed, problems)
    write_csv(out, rows)
    return Sheet(out, kind, rows, problems)


def import_labels(sheets: File | Sequence[File], *, out: File | None = None) -> Report:
    """Count the labels of each labeller's sheet, and report how far they agree."""
    if not (paths := list(map(Path, listed(sheets)))):
        raise InputError("Give a filled-in sheet.")
    require_json_lines(out := path_of(out), *paths)
    problems = Problems()
    with rereadable(paths[0]) as path:
        paths[0] = path
        if _holds_answers(path):
            summary = (labels := read_labels(paths, problems)).summary()
            if out:
                write_lines(out, labelled_answers(labels, problems))
            return Report(summary, problems, print_labels)
        if out:
            raise InputError(f"{path} has no row with the id of an answer or sentence, for --out.")
        return Report(read_ratings(paths, problems), problems, print_ratings)


def calibrate(
    scored: File,
    labels: File | Sequence[File],
    *,
    out: File,
    probe: File | None = None,
    false_alarm_rate: float | None = None,
) -> Report:
    """Measure scores against your labels, and write a recalibrated probe to `out`."""
    scored, sheets = Path(scored), list(map(Path, listed(labels)))
    require_writable(out := Path(out), scored, *sheets, *probe_files(probe))
    require_rate(false_alarm_rate)
    from groundling.lab.labels.calibrate import calibrate_log

    name, problems = None if probe is None else str(probe), Problems()
    report = calibrate_log(scored, sheets, name, false_alarm_rate, out, problems)
    return Report(report, problems, print_calibration)


def _draw_passages(facts: str, limit: int, seed: int, problems: Problems) -> list[Row]:
    kept, rejected = load_facts(facts, problems, with_passages=True), None
    if not (rejects := rejects_beside(Path(facts))).exists():
        logger.info("There is no %s, so the sample is only from after filtering.", rejects)
    else:
        rejected = load_facts(rejects, problems) if rejects.stat().st_size else []
    return draw_sheet(kept, rejected, limit, seed)


def _holds_answers(sheet: Path) -> bool:
    """Return whether the sheet is of answers or sentences, rather than of passages."""
    records = islice(read_records(sheet, ("id", "correct", "passage", "label", "answer")), 20)
    return any(is_row_id(str(record.fields.get("id")).strip()) for record in records)
