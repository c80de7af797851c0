"""Train a probe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING

from groundling import defaults
from groundling.errors import InputError
from groundling.files.corpus import corpus_files
from groundling.files.outputs import files_behind, probe_files, require_writable
from groundling.json_values import Row
from groundling.lab.arguments import File, Loader, Model, Ray, path_of, require_counts, require_rate
from groundling.lab.fitting.tables import print_fit
from groundling.lab.results import Report
from groundling.views.progress import progress_display

if TYPE_CHECKING:
    from groundling.probes.table import Probe


@dataclass(frozen=True, repr=False)
class FittedProbe(Report):
    path: Path


def fit(
    model: Model = defaults.MODEL,
    *,
    out: File,
    corpus: File | None = None,
    text_from: File | None = None,
    recipe: str = "default",
    limit: int | None = None,
    questions: int | None = None,
    open_book: int | None = None,
    contexts: int | None = None,
    risk_from: File | None = None,
    minutes: float | None = None,
    tagger: str = defaults.TAGGER,
    seed: int = 0,
    pooling: str | None = None,
    layers: Sequence[int] = (),
    head: str | None = None,
    false_alarm_rate: float = defaults.FALSE_ALARM_RATE,
    device: str = "auto",
    dtype: str = "auto",
    ray: Ray = None,
    support: bool = False,
    prompts: File | None = None,
    renew: File | None = None,
    descriptions: int | None = None,
    upstream: str | None = None,
    writer: str | None = None,
) -> FittedProbe:
    """Train a probe for a model, without human labels. Call it again to resume.

    With `upstream`, the URL of an OpenAI-compatible server, the probe is for its model `writer`.
    """
    given = {name for name, value in locals().items() if value != _DEFAULTS.get(name)}
    inputs = *corpus_files(path_of(corpus)), path_of(prompts), *probe_files(risk_from, renew)
    require_writable(out := Path(out), *inputs, *files_behind(model, tagger))
    require_rate(false_alarm_rate)
    require_counts(limit=limit)
    if upstream or writer:
        _require_upstream(upstream, writer, given)
        from groundling.lab.fitting.upstream import QUESTIONS, UpstreamSettings, fit_upstream

        asked = QUESTIONS if questions is None else questions, path_of(prompts), seed
        wanted = UpstreamSettings(str(upstream), str(writer), out, *asked, false_alarm_rate)
        with progress_display() as progress:
            return _fitted(fit_upstream(wanted, progress), out)
    from groundling.lab.fitting.job import fit_probe
    from groundling.lab.fitting.pace import fitting_dtype
    from groundling.lab.fitting.settings import FitSettings

    settings = FitSettings(
        out=out,
        corpus=path_of(corpus),
        text_from=path_of(text_from),
        recipe=recipe,
        pooling=pooling,
        layers=tuple(layers),
        head=head,
        limit=limit or 0,
        questions=questions,
        open_book=open_book,
        contexts=contexts,
        risk_from=None if risk_from is None else str(risk_from),
        minutes=minutes,
        false_alarm_rate=false_alarm_rate,
        tagger=tagger,
        seed=seed,
        support=support,
        prompts=path_of(prompts),
        renew=None if renew is None else str(renew),
        descriptions=descriptions,
    )
    loader = Loader(model, device, dtype).resuming(out).on(ray)
    if loader.dtype == "auto" and not ray and isinstance(model, str | Path):
        loader = replace(loader, dtype=fitting_dtype(str(model), device))
    with progress_display() as progress:
        probe = fit_probe(loader.engine, settings, progress, loader.workers)
    return _fitted(probe, out)


_DEFAULTS = {name: each.default for name, each in signature(fit).parameters.items()}
_FOR_SERVERS = {"out", "upstream", "writer", "questions", "prompts", "seed", "false_alarm_rate"}


def _require_upstream(upstream: str | None, writer: str | None, given: set[str]) -> None:
    if not (upstream and writer):
        raise InputError(
            "A probe for a server's model needs both --upstream URL and --writer NAME."
        )
    if local := min(given - _FOR_SERVERS, default=None):
        name = "MODEL" if local == "model" else f"--{local.replace('_', '-')}"
        raise InputError(f"{name} is for a local model. Leave it out, or leave out --upstream.")


def _fitted(probe: "Probe", out: Path) -> FittedProbe:
    return FittedProbe({"probe": str(out), **_summary(probe)}, [], print_fit, out)


def _summary(probe: "Probe") -> Row:
    from groundling.probes.table import GROUNDING, WITH_CONTEXT

    with_context, grounding = probe.heads.get(WITH_CONTEXT), probe.heads.get(GROUNDING)
    return {
        "model": probe.model.name,
        "features": {"pooling": probe.features.pooling, "layer": probe.features.layer},
        "threshold": probe.calibration.threshold,
        "context_threshold": with_context and with_context.calibrated.threshold,
        "false_alarm_rate": probe.calibration.false_alarm_rate,
        "grounding": grounding and {"layer": grounding.layer, "default": probe.grounding},
        "training": probe.training,
        "validation": probe.validation,
    }
