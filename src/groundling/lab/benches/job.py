"""`bench` from end to end: get the texts, score them, and sum up."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from groundling.engines.base import Engine
from groundling.engines.identity import describe
from groundling.errors import InputError
from groundling.files.runs import Progress, Workers, open_run_for, require_disk
from groundling.json_values import Row
from groundling.lab.benches.ahead import Stage, score_ahead, write_ahead
from groundling.lab.benches.answering import AnsweredSet, answer_set
from groundling.lab.benches.cache import Cache
from groundling.lab.benches.detectors import DetectorChoice, build_detectors
from groundling.lab.benches.detectors.base import Detector
from groundling.lab.benches.detectors.scoring import Scored, needed_layers, score_texts
from groundling.lab.benches.harness import DetectorOptions, Harness
from groundling.lab.benches.items import Item, first
from groundling.lab.benches.lines import ResultLine, lines_of
from groundling.lab.benches.results import Evaluator
from groundling.lab.benches.sets import Set, load_set
from groundling.lab.benches.texts import Text
from groundling.lab.benches.writing import cached_pace

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# The answers of each set from which the run's time is estimated. Writing is slow in small batches.
_TRIAL, _TRIAL_WRITTEN = 8, 32


@dataclass(frozen=True)
class BenchSettings:
    sets: Sequence[str]
    detectors: Sequence[DetectorChoice]
    options: DetectorOptions
    split: str | None = None
    limit: int | None = None
    subset: int | None = None
    published: bool = False
    writer: str | None = None
    out: Path | None = None


@dataclass(frozen=True)
class BenchRun:
    report: Row
    scores: list[Row]  # for each labelled piece
    bad_rows: list[str]
    failures: Counter[tuple[str, str]]  # answers, by detector and reason


def run_bench(
    load: Callable[[], Engine],
    settings: BenchSettings,
    progress: Progress,
    workers: Workers | None = None,
) -> BenchRun:
    sets = [_load(name, settings) for name in dict.fromkeys(settings.sets)]
    model = load()
    with open_run_for(settings.out, "bench", {"model": describe(model)}) as run:
        harness = Harness(
            model, Cache(run), settings.options, progress, bool(settings.out or workers)
        )
        detectors = build_detectors(harness, settings.detectors)
        if workers:
            write_ahead(harness, workers, sets)
        else:
            _estimate(harness, sets, detectors, settings.subset)
        pace = cached_pace(model, harness.cache)
        answers = {each.name: answer_set(harness, each) for each in sets}
        if harness.keeps_passes:
            tokens = sum(len(text.ids) + 1 for each in answers.values() for text in each.texts)
            require_disk(run.folder, tokens * (len(needed_layers(detectors)) + 1) * model.width * 2)
        if workers:
            stages = [_stages(a.texts, detectors, settings.subset) for a in answers.values()]
            score_ahead(harness, workers, [stage for pair in stages for stage in pair])
        lines = [
            line
            for name, answered in answers.items()
            for line in _score(harness, name, answered, detectors, settings.subset)
        ]
    report = {
        "format": "bench",
        "version": FORMAT_VERSION,
        "model": model.name,
        "protocol": "published" if settings.published else "default",
        "samples": settings.options.samples,
        "seed": settings.options.seed,
        "seconds_a_token": asdict(pace),
        "sets": {each.name: _about(each, answers[each.name]) for each in sets},
        "detectors": {each.name: {"role": each.role, "uses": each.uses} for each in detectors},
        "results": Evaluator(model.name, detectors, pace, settings.published).results(lines),
    }
    failed = {(id(x.scored), name, str(e)) for x in lines for name, e in x.failures.items()}
    return BenchRun(
        report,
        [_row(line, answers[line.set]) for line in lines],
        [problem for each in answers.values() for problem in each.problems],
        Counter((name, reason) for _, name, reason in failed),
    )


def _load(name: str, settings: BenchSettings) -> Set:
    chosen = load_set(
        name, settings.split, settings.options.seed, settings.published, settings.writer
    ).first(settings.limit)
    items = [entry for entry in chosen.entries if isinstance(entry, Item)]
    labels = [piece.wrong for item in items for piece in item.pieces]
    if items and len(set(labels)) < 2:
        found = f"{sum(labels)} wrong and {len(labels) - sum(labels)} right labels"
        skipped = f" {len(chosen.problems)} rows can't be read. " if chosen.problems else " "
        raise InputError(
            f"{name} has {found}, and detectors can be compared only on both.{skipped}"
            + ("".join(chosen.problems[:1]) or "Label more, or raise --limit.")
        )
    return chosen


def _score(
    harness: Harness,
    name: str,
    answered: AnsweredSet,
    detectors: list[Detector],
    subset: int | None,
) -> list[ResultLine]:
    texts, scored = answered.texts, list[Scored]()
    for chosen, used in (stages := _stages(texts, detectors, subset)):
        for each in score_texts(harness, chosen, used):
            scored.append(each)
            harness.progress(f"{name}: scores", len(scored), len(texts))
    return lines_of(name, scored, len(stages[0][0]), detectors)


def _stages(texts: list[Text], detectors: list[Detector], subset: int | None) -> list[Stage]:
    """Pair the subset with all detectors, and the other texts with the quick ones."""
    quick = [each for each in detectors if not each.slow]
    inside = len(first(texts, subset if quick != detectors else None))
    return [(texts[:inside], detectors), (texts[inside:], quick)]


def _estimate(
    harness: Harness, sets: list[Set], detectors: list[Detector], subset: int | None
) -> None:
    """Log the run's expected duration, from timing a few answers of each set, which are cached."""
    total, slow = 0.0, {each.name for each in detectors if each.slow}
    if sum(len(each.entries) for each in sets) <= 4 * _TRIAL:
        return
    for each in sets:
        trial = replace(each, entries=each.entries[:_TRIAL_WRITTEN])
        answered = answer_set(replace(harness, progress=lambda *_: None), trial)
        scored = list(score_texts(harness, answered.texts[:_TRIAL], detectors))
        extra = sum(
            s.sampling + sum(s.outcomes[n].seconds for n in slow & {*s.outcomes}) for s in scored
        )
        scale, inside = len(each.entries) / len(trial.entries), len(first(each.entries, subset))
        texts, rest = scale * len(answered.texts), sum(s.seconds for s in scored) - extra
        total += scale * answered.seconds
        total += (rest * texts + extra * min(inside, texts)) / max(len(scored), 1)
    amount = f"{total / 3600:.1f} hours" if total > 5400 else f"{max(1, round(total / 60))} min"
    logger.info("The whole run takes about %s here, less what its run folder holds.", amount)


def _about(chosen: Set, answered: AnsweredSet) -> Row:
    return {
        "split": chosen.split,
        "answers": len(answered.texts),
        "unlabelled": dict(answered.unlabelled),
        "bad_rows": len(answered.problems),
    }


def _row(line: ResultLine, answered: AnsweredSet) -> Row:
    case, (start, end) = line.item.case, line.piece.span
    return {
        "version": FORMAT_VERSION,
        "set": line.set,
        "part": line.item.part or None,
        "id": case.id,
        "prompt": case.prompt,
        "level": line.piece.level,
        "start": start,
        "end": end,
        "text": case.text[start:end],
        "truth": answered.truths.get(line.item.source),
        "label": int(line.piece.wrong),
        "scores": line.scores,
        "errors": {name: str(error) for name, error in line.failures.items()},
    }
