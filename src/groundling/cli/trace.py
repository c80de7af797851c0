"""`groundling trace`"""

import math
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from groundling import defaults
from groundling.cli import cluster as spreading
from groundling.cli import shared
from groundling.data.documents import read_document
from groundling.errors import InputError
from groundling.facts.fact import load_facts, sample
from groundling.report import heatmap, traces
from groundling.report.progress import progress_display
from groundling.saving import write_lines
from groundling.trace.records import holds_traces, load_traces
from groundling.trace.result import UNDEFINED, Trace
from groundling.trace.settings import Patches, Settings, locate_subject, parse_extent

if TYPE_CHECKING:
    from groundling.trace.tracer import Tracer

_ONE, _HOW = "One prompt", "Corruption"
_PAGES = (".html", ".htm")


class Mask(StrEnum):
    COLUMNS = "columns"
    STATES = "states"
    PATCHES = "patches"


class Corruption(StrEnum):
    TOKEN = "token"
    NOISE = "noise"


def trace(
    facts: Annotated[
        list[str] | None,
        typer.Argument(help=f"{shared.FACTS_HELP} Or finished traces, to summarise them."),
    ] = None,
    context: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A document; repeatable.", rich_help_panel=_ONE),
    ] = None,
    query: Annotated[
        str | None, typer.Option(help="Text to go on from, or a question.", rich_help_panel=_ONE)
    ] = None,
    subject: Annotated[
        str | None, typer.Option(help="The query's words to corrupt.", rich_help_panel=_ONE)
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            help="Measure this text's first token, not the model's.", rich_help_panel=_ONE
        ),
    ] = None,
    lead: Annotated[
        str, typer.Option(help="The answer's start, before the target.", rich_help_panel=_ONE)
    ] = "",
    mask: Annotated[
        Mask | None, typer.Option(help="What to restore besides columns.", rich_help_panel=_ONE)
    ] = None,
    patch: Annotated[
        str | None, typer.Option(help="Layers by tokens.", show_default="5x1", rich_help_panel=_ONE)
    ] = None,
    stride: Annotated[
        str | None, typer.Option(help="A patch's step.", show_default="1x1", rich_help_panel=_ONE)
    ] = None,
    corruption: Annotated[
        Corruption, typer.Option(help="What hides the subject.", rich_help_panel=_HOW)
    ] = Corruption.TOKEN,
    corrupt_token: Annotated[
        str | None, typer.Option(help="Without it, the end token.", rich_help_panel=_HOW)
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(
            help="Its deviation; without it, 3 times the embeddings'.", rich_help_panel=_HOW
        ),
    ] = None,
    draws: Annotated[
        int, typer.Option(min=1, max=1000, help="Of noise.", rich_help_panel=_HOW)
    ] = 10,
    chat: Annotated[
        bool | None, typer.Option(help="Use the chat template. By default, only for a question.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A hub name, or a folder.", show_default=defaults.MODEL)
    ] = None,
    memory: Annotated[
        int, typer.Option(min=1, help="Megabytes that a pass may take.")
    ] = defaults.TRACE_MEMORY,
    limit: shared.Sample = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    plot: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Draw it: .png, .svg, .pdf or, for one prompt, .html."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the traces here. A set can then resume after a kill.")
    ] = None,
    as_json: shared.Json = False,
    column: shared.Column = None,
    ray: spreading.Ray = None,
) -> None:
    """Find which states decide an answer, for one prompt or a set of facts."""
    plots = list(plot or ())
    if out and out.suffix.lower() in shared.PICTURES + _PAGES:
        plots, out = [*plots, out], None
    inputs = [*(context or ()), *map(Path, facts or ())]
    shared.require_json_lines(out, *inputs)
    for path in plots:
        shared.require_plot(path, *inputs, formats=shared.PICTURES + (() if facts else _PAGES))
    if noise is not None and not 0 < noise < math.inf:
        raise InputError("--noise is a standard deviation above 0, such as 0.1.")
    noisy = corruption is Corruption.NOISE or noise is not None
    if noisy and corrupt_token is not None:
        raise InputError("Corrupt with noise or with --corrupt-token, not both.")
    patches = _patches(mask, patch, stride)
    settings = Settings(chat, corrupt_token, draws * noisy, noise, seed, patches, memory)
    loading = model or defaults.MODEL, device, dtype, settings

    if facts:
        if context or query or subject or target or lead or patches:
            raise InputError(
                "A set is traced by columns, on its own prompts. Leave out the set, or "
                "--context, --query, --subject, --target, --lead and --mask."
            )
        with ExitStack() as stack:
            names = [stack.enter_context(shared.rereadable_name(name)) for name in facts]
            _trace_set(names, loading, model is not None, limit, plots, out, as_json, ray)
        return
    if ray:
        raise InputError("--ray is for a fact set. One prompt is traced here.")
    if query is None or subject is None:
        raise InputError(
            "Give a fact set, or --query and --subject, with --context if there is one."
        )
    locate_subject(query, subject)  # report bad input before the model loads
    text = "\n\n".join(read_document(path).strip() for path in context or ())

    from groundling.trace.jobs import trace_prompt

    found, extras = trace_prompt(_load_tracer(*loading), text, query, subject, target, lead)
    record = {**found.to_dict(), **extras}
    if as_json:
        shared.print_json(record)
        if not found.defined:
            shared.say(UNDEFINED)
    else:
        traces.print_trace(Console(), found)
    if out:
        write_lines(out, [record])
    for path in plots:
        _draw(found, path)


def _trace_set(
    names: list[str],
    loading: tuple[str, str, str, Settings],
    model_named: bool,
    limit: int | None,
    plots: list[Path],
    out: Path | None,
    as_json: bool,
    ray: str | None,
) -> None:
    from groundling.trace.summary import summarise

    complain, finished = shared.Complaints(), list(map(holds_traces, names))
    if all(finished) and not model_named:
        results = sample(load_traces(names, complain), limit, loading[-1].seed)
        if out:
            write_lines(out, (result.to_dict() for result in results))
    elif any(finished) and not model_named:
        raise InputError("Give facts to trace, or finished traces, not both.")
    else:
        from groundling.trace.jobs import trace_facts

        facts = {f.id: f for name in names for f in load_facts(name, complain, with_passages=True)}
        workers, device, dtype = spreading.connect(ray, *loading[:3])
        tracer = _load_tracer(loading[0], device, dtype, loading[-1])
        with progress_display() as progress:
            results = trace_facts(
                tracer, list(facts.values()), limit, out, progress, complain, workers
            )
    summary = summarise(results)
    if as_json:
        shared.print_json(summary)
    else:
        traces.print_summary(Console(), summary)
    for path in plots:
        from groundling.report.trace_plots import plot_buckets

        plot_buckets(summary, path)
    complain.exit_if_any()


def _patches(mask: Mask | None, patch: str | None, stride: str | None) -> Patches | None:
    if mask is Mask.PATCHES or (mask is None and (patch or stride)):
        return Patches(
            parse_extent(patch or "5x1", "--patch"), parse_extent(stride or "1", "--stride")
        )
    if patch or stride:
        raise InputError("--patch and --stride go with --mask patches.")
    return Patches() if mask is Mask.STATES else None


def _load_tracer(model: str, device: str, dtype: str, settings: Settings) -> "Tracer":
    from groundling.engines.loading import load_model, quieten
    from groundling.trace.tracer import Tracer

    quieten()
    return Tracer(load_model(model, device, dtype), settings)


def _draw(found: Trace, path: Path) -> None:
    if path.suffix.lower() in _PAGES:
        heatmap.write_page(found, path)
    else:
        from groundling.report.trace_plots import plot_trace

        plot_trace(found, path)
