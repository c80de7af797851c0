"""Adapt the verifier to the user's own labels."""

from collections.abc import Sequence
from pathlib import Path

from groundling import defaults
from groundling.errors import InputError
from groundling.files.outputs import files_behind, require_writable
from groundling.lab.arguments import File, listed, path_of
from groundling.lab.results import Problems, Report
from groundling.lab.tuning.tables import print_tuning


def tune(
    logs: File | Sequence[File] = (),
    *,
    labels: File | Sequence[File],
    out: File,
    scored: File | None = None,
    minutes: float = defaults.TUNING_MINUTES,
    verifier: File | None = None,
    device: str = "auto",
) -> Report:
    """Tune a verifier on labelled answers, and write it to `out` if it tests better.

    The logs are needed unless the sheets hold the evidence. A run that was stopped resumes.
    """
    paths, sheets = ([*map(Path, listed(each))] for each in (logs, labels))
    scored = path_of(scored)
    require_writable(out := Path(out), *paths, *sheets, scored, *files_behind(verifier))
    if not 0 < minutes < float("inf"):
        raise InputError(f"--minutes must be a number above 0, not {minutes}.")
    if not sheets:
        raise InputError("`tune` learns from your labels. Name a sheet of them with --labels.")
    from groundling.lab.tuning.setup import TuningRequest, run_tuning

    name, problems = None if verifier is None else str(verifier), Problems()
    request = TuningRequest(paths, sheets, scored, name, minutes, device, out)
    return Report(run_tuning(request, problems), problems, print_tuning)
