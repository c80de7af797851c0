"""Gather what a run of `tune` learns from, run it, and keep the result if it is better."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from groundling import defaults
from groundling.engines.loading import pick_device
from groundling.errors import InputError
from groundling.files.rows import Complain
from groundling.files.runs import digest, open_run_for
from groundling.files.saving import PRIVATE
from groundling.json_values import Row
from groundling.lab.tuning.example import ClaimExample
from groundling.lab.tuning.general import general_examples
from groundling.lab.tuning.job import Clock, TuningJob
from groundling.lab.tuning.labelled import labelled_trials
from groundling.lab.tuning.logs import read_log
from groundling.support.adapter import Adapter, adapter_for, named_model, save_adapter
from groundling.support.language import Language, language_of_documents
from groundling.support.loading import VerifierLoader
from groundling.views.progress import progress_display


@dataclass(frozen=True)
class TuningRequest:
    logs: Sequence[Path]
    sheets: Sequence[Path]
    scored: Path | None
    verifier: str | None
    minutes: float
    device: str
    out: Path


def run_tuning(request: TuningRequest, complain: Complain) -> Row:
    if named_model(request.verifier):
        raise InputError(
            f"{request.verifier} can't be tuned. Name a shipped verifier, or a file from `tune`."
        )
    instructs = VerifierLoader(request.verifier, request.device).instructs
    logs = [read_log(path, instructs, complain) for path in request.logs]
    trials = labelled_trials(request.sheets, request.scored, logs, instructs, complain)
    taught = [each for trial in trials for each in trial.examples]
    base = _base(request.verifier, taught)
    settings = {
        "verifier": base.checksum,
        "examples": digest([e.claim.text, e.sources, sorted(e.allowed)] for e in taught),
    }
    with open_run_for(request.out, "tune", settings) as run, progress_display() as progress:
        clock = Clock(60 * request.minutes, progress)
        job = TuningJob(base, pick_device(request.device), run, clock)
        tuned, report = job.tune(trials, general_examples(multilingual=base.is_multilingual))
    if is_better := report["gained"] and not report["forgot"]:
        training = tuned.training | {"for": request.out.name, "test": report}
        save_adapter(replace(tuned, training=training), request.out, PRIVATE)
    return {"verifier": str(request.out) if is_better else None, **report}


def _base(name: str | None, examples: Sequence[ClaimExample]) -> Adapter:
    """Return the verifier that would read this evidence."""
    texts = dict.fromkeys(source.text for each in examples for source in each.sources)
    language, chosen = language_of_documents([*texts]), adapter_for(name)
    if language == Language.UNKNOWN:
        raise InputError("No verifier knows the documents' language, so none can be tuned on them.")
    if language == Language.ENGLISH or chosen.is_multilingual:
        return chosen
    return adapter_for(defaults.FAST)
