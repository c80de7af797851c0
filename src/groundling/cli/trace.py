"""`groundling trace`"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console

from groundling import defaults, lab
from groundling.cli import cluster, shared
from groundling.errors import InputError
from groundling.files.documents import read_document
from groundling.files.outputs import PAGES, PICTURES, files_behind, require_json_lines, require_plot
from groundling.files.saving import write_lines
from groundling.lab.traces.tables import print_trace
from groundling.views.trace_page import write_trace_page

_ONE, _HOW = "One prompt", "Corruption"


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
        Literal["columns", "states", "patches"] | None,
        typer.Option(help="What to restore besides columns.", rich_help_panel=_ONE),
    ] = None,
    patch: Annotated[
        str | None, typer.Option(help="Layers by tokens.", show_default="5x1", rich_help_panel=_ONE)
    ] = None,
    stride: Annotated[
        str | None, typer.Option(help="A patch's step.", show_default="1x1", rich_help_panel=_ONE)
    ] = None,
    corruption: Annotated[
        Literal["token", "noise"],
        typer.Option(help="What hides the subject.", rich_help_panel=_HOW),
    ] = "token",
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
    ] = defaults.DRAWS,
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
    encoding: shared.Encoding = None,
    ray: cluster.Ray = None,
) -> None:
    """Find which states decide an answer, for one prompt or a set of facts."""
    plots = list(plot or ())
    if out and out.suffix.lower() in PICTURES + PAGES:
        plots, out = [*plots, out], None
    inputs = [*(context or ()), *map(Path, facts or ()), *files_behind(model)]
    require_json_lines(out, *inputs)
    for path in plots:
        require_plot(path, *inputs, formats=PICTURES + (() if facts else PAGES))
    options: dict[str, Any] = {
        "patch": _extent(patch, "--patch"),
        "stride": _extent(stride, "--stride"),
        "corruption": corruption,
        "corrupt_token": corrupt_token,
        "noise": noise,
        "draws": draws,
        "chat": chat,
        "seed": seed,
        "memory": memory,
        "device": device,
        "dtype": dtype,
    }
    if facts:
        if (
            context
            or query
            or subject
            or target
            or lead
            or mask not in (None, "columns")
            or patch
            or stride
        ):
            raise InputError(
                "A set is traced by columns, on its own prompts. Leave out the set, or "
                "--context, --query, --subject, --target, --lead and --mask."
            )
        traced = lab.trace(
            facts, model=model, limit=limit, out=out, ray=cluster.address(ray), **options
        )
        shared.deliver(traced, as_json)
        for path in plots:
            traced.plot(path)
        shared.exit_if_any(traced.problems)
        return
    if ray:
        raise InputError("--ray is for a fact set. One prompt is traced here.")
    if query is None or subject is None:
        raise InputError(
            "Give a fact set, or --query and --subject, with --context if there is one."
        )
    found = lab.trace_prompt(
        query,
        subject,
        model=model or defaults.MODEL,
        context=[read_document(path) for path in context or ()],
        mask=mask,
        target=target,
        lead=lead,
        **options,
    )
    _deliver(found, as_json, out, plots)


def _deliver(found: lab.Trace, as_json: bool, out: Path | None, plots: list[Path]) -> None:
    if as_json:
        shared.print_json(found.to_dict())
        if found.caveat:
            shared.say(found.caveat)
    else:
        print_trace(Console(), found)
    if out:
        write_lines(out, [found.to_dict()])
    for path in plots:
        if path.suffix.lower() in PAGES:
            write_trace_page(found, path)
        else:
            lab.plot_trace(found, path)


def _extent(text: str | None, flag: str) -> tuple[int, int] | None:
    """`5x2` is five layers by two tokens, and `5` five layers by one."""
    if not text:
        return None
    layers, _, tokens = text.lower().replace("×", "x").partition("x")
    try:
        extent = int(layers), int(tokens or 1)
    except ValueError:
        extent = 0, 0
    if min(extent) < 1:
        raise InputError(f"{flag} takes LAYERSxTOKENS, such as 5x1; not {text!r}.")
    return extent
