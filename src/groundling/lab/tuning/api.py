"""Adapt the verifier to the user's own documents and labels."""

from collections.abc import Sequence
from pathlib import Path

from groundling import defaults
from groundling.errors import InputError
from groundling.files.corpus import corpus_files
from groundling.files.outputs import files_behind, require_writable
from groundling.lab.arguments import File, Loader, Model, listed, path_of, remote_model
from groundling.lab.facts.writers import ChatModel
from groundling.lab.results import Problems, Report
from groundling.lab.tuning.tables import print_tuning


def tune(
    documents: File | Sequence[File],
    *,
    out: File,
    labels: File | Sequence[File] = (),
    scored: File | None = None,
    minutes: float = defaults.TUNING_MINUTES,
    verifier: File | None = None,
    model: "Model | None" = None,
    base_url: str | None = None,
    concurrency: int = defaults.CONCURRENCY,
    seed: int = 0,
    device: str = "auto",
) -> Report:
    """Tune a verifier on documents and logs, and write it to `out` if it tests better.

    `model` puts passages into other words; without labels, the default model does. A run that was
    stopped resumes.
    """
    paths, sheets = ([*map(Path, listed(each))] for each in (documents, labels))
    scored, files = path_of(scored), [file for path in paths for file in corpus_files(path)]
    require_writable(out := Path(out), *files, *sheets, scored, *files_behind(verifier, model))
    if not 0 < minutes < float("inf"):
        raise InputError(f"--minutes must be a number above 0, not {minutes}.")
    if scored and not sheets:
        raise InputError("--scored tells which answers labels are for. Add --labels.")
    from groundling.lab.tuning.setup import TuningRequest, run_tuning

    def load() -> ChatModel:
        if base_url:
            return remote_model(model, base_url, concurrency)
        return Loader(model or defaults.MODEL, device, "auto").local()

    name, problems = None if verifier is None else str(verifier), Problems()
    request = TuningRequest(paths, sheets, scored, name, minutes, seed, device, out)
    writer = load if model or base_url or not sheets else None
    return Report(run_tuning(request, writer, problems), problems, print_tuning)
