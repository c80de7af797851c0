"""Gather what a run of `tune` learns from, run it, and keep the result if it is better."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from random import Random

from groundling import defaults
from groundling.engines.loading import pick_device
from groundling.errors import InputError
from groundling.files.rows import Complain
from groundling.files.runs import Run, digest, open_run_for, shards_of
from groundling.files.saving import PRIVATE
from groundling.json_values import Row
from groundling.lab.facts.writers import ChatModel
from groundling.lab.tuning.example import ClaimExample
from groundling.lab.tuning.general import general_examples
from groundling.lab.tuning.job import Clock, TuningJob
from groundling.lab.tuning.labelled import labelled_trials
from groundling.lab.tuning.made import from_documents, from_logs, reworded, with_twin
from groundling.lab.tuning.material import Material, read_material
from groundling.lab.tuning.trials import Trial
from groundling.support.adapter import Adapter, adapter_for, named_model, save_adapter
from groundling.support.language import Language, language_of_documents
from groundling.support.loading import VerifierLoader
from groundling.views.progress import progress_display

_MOST_SEEDS, _FEWEST_SEEDS = 2000, 12
_WRITING_TIME = 0.25  # of the budget
_REWORDED = "reworded"


@dataclass(frozen=True)
class TuningRequest:
    paths: Sequence[Path]
    sheets: Sequence[Path]
    scored: Path | None
    verifier: str | None
    minutes: float
    seed: int
    device: str
    out: Path


def run_tuning(
    request: TuningRequest, find_writer: Callable[[], ChatModel] | None, complain: Complain
) -> Row:
    if named_model(request.verifier):
        raise InputError(
            f"{request.verifier} can't be tuned. Name a shipped verifier, or a file from `tune`."
        )
    instructs, labelled = VerifierLoader(request.verifier, request.device).instructs, []
    material = read_material(request.paths, instructs, complain)
    base = _base(request.verifier, material)
    if request.sheets:
        labelled = labelled_trials(request.sheets, request.scored, material, instructs, complain)
    draw = Random(request.seed)
    logged = [] if labelled else _logged(material, draw)
    copied = _copied(material, draw) if find_writer else []
    if not labelled and len(logged) + len(copied) < _FEWEST_SEEDS:
        raise InputError("The documents state too few facts to tune on. Give more, or --labels.")
    writer = find_writer() if find_writer else None
    taught = [*(each for trial in labelled for each in trial.examples), *logged, *copied]
    settings = {
        "verifier": base.checksum,
        "examples": digest([e.claim.text, e.sources, sorted(e.allowed)] for e in taught),
        "writer": writer and writer.settings,
        "seed": request.seed,
    }
    with open_run_for(request.out, "tune", settings) as run, progress_display() as progress:
        clock = Clock(60 * request.minutes, progress)
        copied = _in_other_words(copied, writer, run, clock) if writer else []
        draw, seeds = Random(request.seed), filter(None, chain(*zip_longest(logged, copied)))
        made = [Trial.of(each) for seed in seeds for each in with_twin(seed, draw)]
        job = TuningJob(base, pick_device(request.device), run, clock)
        general = general_examples(multilingual=base.is_multilingual)
        tuned, report = job.tune([*labelled, *made], general)
    if is_better := report["gained"] and not report["forgot"]:
        training = tuned.training | {"for": request.out.name, "test": report}
        save_adapter(replace(tuned, training=training), request.out, PRIVATE)
    return {"verifier": str(request.out) if is_better else None, **report}


def _base(name: str | None, material: Material) -> Adapter:
    """Return the verifier that would read these documents."""
    language, chosen = language_of_documents(material.documents), adapter_for(name)
    if language == Language.UNKNOWN:
        raise InputError("No verifier knows the documents' language, so none can be tuned on them.")
    if language == Language.ENGLISH or chosen.is_multilingual:
        return chosen
    return adapter_for(defaults.FAST)


def _logged(material: Material, draw: Random) -> list[ClaimExample]:
    answers = [each for log in material.logs for each in log.values()]
    return [*islice(from_logs(draw.sample(answers, len(answers))), _MOST_SEEDS)]


def _copied(material: Material, draw: Random) -> list[ClaimExample]:
    documents = draw.sample(material.documents, len(material.documents))
    return [*islice(from_documents(documents, draw), _MOST_SEEDS)]


def _in_other_words(
    seeds: Sequence[ClaimExample], writer: ChatModel, run: Run, clock: Clock
) -> list[ClaimExample]:
    """Return those that the writer rewords in its share of the time."""

    def written() -> Iterator[Row]:
        for _, shard in shards_of(seeds, writer.facts_a_shard):
            yield from ({"text": text} for text in reworded(shard, writer, run))
            if clock.now() > _WRITING_TIME * clock.budget:
                break

    if not run.has(_REWORDED):
        run.write(_REWORDED, [*written()])
    return [
        replace(seed, claim=seed.claim._replace(text=row["text"]))
        for seed, row in zip(seeds, run.read(_REWORDED), strict=False)
        if row["text"]
    ]
