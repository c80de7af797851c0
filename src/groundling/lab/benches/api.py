"""Compare detectors on labelled answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from groundling import defaults
from groundling.errors import InputError
from groundling.files.outputs import files_behind, probe_files, require_json_lines, require_plot
from groundling.files.saving import write_lines
from groundling.json_values import Row
from groundling.lab.arguments import (
    File,
    Loader,
    Model,
    Ray,
    listed,
    path_of,
    require_choice,
    require_counts,
)
from groundling.lab.benches.detectors import CONTROLS, DETECTORS, GROUPS, parse_detectors
from groundling.lab.benches.detectors.outside import Given
from groundling.lab.benches.tables import print_ablations, print_bench
from groundling.lab.results import Problems, Report, logger
from groundling.views.progress import progress_display

if TYPE_CHECKING:
    from groundling.lab.plots import Figure


@dataclass(frozen=True, repr=False)
class BenchReport(Report):
    scores: list[Row]  # each labelled example, with every detector's score
    failures: dict[tuple[str, str], int]  # answers, by detector and reason

    def plot(self, path: File | None = None) -> "Figure":
        """Plot AUROC against cost, reliability, and accuracy against coverage."""
        require_plot(path := path_of(path))
        self.require_both_classes()
        from groundling.lab.benches.plots import plot_bench

        return plot_bench(self.summary, path)

    def require_both_classes(self) -> None:
        if all(result["problem"] for result in self.summary["results"]):
            raise InputError("No set has both right and wrong examples. Raise --limit.")


def detector_names() -> list[str]:
    """Return the names of the built-in detectors and of their groups."""
    return [*GROUPS, *DETECTORS]


def bench(
    sets: File | Sequence[File],
    *,
    detectors: "Given | Sequence[Given]" = "cheap",
    model: Model = defaults.MODEL,
    probe: File | None = None,
    split: str | None = None,
    limit: int | None = None,
    subset: int | None = None,
    samples: int = defaults.SAMPLES,
    protocol: str = "default",
    writer: str | None = None,
    base_url: str | None = None,
    concurrency: int = defaults.CONCURRENCY,
    seed: int = 0,
    out: File | None = None,
    device: str = "auto",
    dtype: str = "auto",
    ray: Ray = None,
) -> BenchReport:
    """Measure detectors on sets or labelled files. With `out`, later runs reuse the work.

    A detector is a name as `--detector` takes it, or a `Detector` of your own, or its class.
    """
    names, chosen = list(map(str, listed(sets))), listed(detectors)
    if not names:
        raise InputError("Name a set or a labelled file to measure on.")
    inputs = *map(Path, names), *files_behind(model, *chosen), *probe_files(probe)
    require_json_lines(out := path_of(out), *inputs)
    require_choice("protocol", protocol, ("default", "published"))
    require_counts(limit=limit, subset=subset, samples=samples, concurrency=concurrency)
    choices = parse_detectors([*chosen, *CONTROLS])
    from groundling.lab.benches.harness import DetectorOptions
    from groundling.lab.benches.job import BenchSettings, run_bench

    loader, problems = Loader(model, device, dtype).resuming(out).on(ray).exact(), Problems()
    options = DetectorOptions(loader.probe(probe), samples, seed, base_url, concurrency)
    published = protocol == "published"
    settings = BenchSettings(names, choices, options, split, limit, subset, published, writer, out)
    with progress_display() as progress:
        run = run_bench(loader.engine, settings, progress, loader.workers)
    if out:
        write_lines(out, [run.report])
    for problem in run.bad_rows:
        problems(problem)
    for (name, reason), count in sorted(run.failures.items()):
        logger.error("%s failed on %d of the answers: %s", name, count, reason)
    return BenchReport(run.report, problems, print_bench, run.scores, dict(run.failures))


def ablations(runs: File | Sequence[File], *, seed: int = 0, out: File | None = None) -> Report:
    """Vary one thing about a probe at a time, from the states in the run folder of a `fit`.

    Any further folders are of fits with `text_from`.
    """
    if not (folders := list(map(Path, listed(runs)))):
        raise InputError(
            "Name a run folder of `fit`: groundling bench ablations probe.safetensors.run"
        )
    require_json_lines(out := path_of(out), *(f for each in folders for f in each.glob("*")))
    from groundling.lab.benches.ablations import run_ablations

    with progress_display() as progress:
        report = run_ablations(folders, seed, out, progress)
    if out:
        write_lines(out, [report])
    return Report(report, [], print_ablations)
