"""`groundling serve`"""

import os
from pathlib import Path
from typing import Annotated

import typer

import groundling
from groundling import defaults
from groundling.cli import shared
from groundling.errors import InputError
from groundling.files.corpus import corpus_files
from groundling.files.outputs import files_behind, probe_files, require_writable
from groundling.guards.search import Index
from groundling.serve.log import ExchangeLog
from groundling.serve.settings import Access, Limits

_ACCESS, _LIMITS = "Access", "Limits"


def serve(
    model: shared.ModelOrObserver = None,
    upstream: shared.UpstreamUrl = None,
    forward_key: Annotated[
        bool,
        typer.Option(
            "--forward-key", help="Send each client's own key on.", rich_help_panel=shared.UPSTREAM
        ),
    ] = False,
    patience: Annotated[
        float,
        typer.Option(
            min=0,
            help="Seconds that a reply's end waits for its last verdict.",
            rich_help_panel=shared.UPSTREAM,
        ),
    ] = Limits.patience,
    log: Annotated[
        Path | None, typer.Option(help="Append each scored exchange here, as JSON Lines.")
    ] = None,
    probe: shared.ProbeName = None,
    name: Annotated[
        str | None, typer.Option(help="What clients call the model. Without it, its own name.")
    ] = None,
    documents: Annotated[
        Path | None, typer.Option(help="A folder or file for the guard retrieve to search.")
    ] = None,
    encoding: shared.Encoding = None,
    grounding: shared.Grounding = "auto",
    verifier: shared.VerifierName = None,
    threshold: shared.Threshold = None,
    thinking: shared.Thinking = None,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    host: Annotated[
        str, typer.Option(help="The address to listen on.", rich_help_panel=_ACCESS)
    ] = Access.host,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="0 takes a free one.", rich_help_panel=_ACCESS)
    ] = 8000,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="GROUNDLING_API_KEY", help="Require it.", rich_help_panel=_ACCESS),
    ] = None,
    no_auth: Annotated[
        bool,
        typer.Option("--no-auth", help="Serve others without a key.", rich_help_panel=_ACCESS),
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Answer to this name too.", rich_help_panel=_ACCESS),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Let this site's pages call.", rich_help_panel=_ACCESS),
    ] = None,
    slots: Annotated[
        int, typer.Option(min=1, help="Answers written at once.", rich_help_panel=_LIMITS)
    ] = Limits.slots,
    queue: Annotated[
        int, typer.Option(min=0, help="Answers that may wait.", rich_help_panel=_LIMITS)
    ] = Limits.queue,
    max_new_tokens: Annotated[
        int, typer.Option(min=1, help="Of one answer.", rich_help_panel=_LIMITS)
    ] = Limits.new_tokens,
    max_prompt_tokens: Annotated[
        int | None,
        typer.Option(min=1, help="Without it, the model's window.", rich_help_panel=_LIMITS),
    ] = None,
    prefix_cache: Annotated[
        int,
        typer.Option(
            min=0, help="Megabytes for what recent prompts share.", rich_help_panel=_LIMITS
        ),
    ] = defaults.PREFIX_CACHE,
    max_choices: Annotated[
        int, typer.Option(min=1, help="A request's n.", rich_help_panel=_LIMITS)
    ] = Limits.choices,
    max_body_bytes: Annotated[
        int, typer.Option(min=1, help="Of a request.", rich_help_panel=_LIMITS)
    ] = Limits.body_bytes,
) -> None:
    """Serve a model, or stand in front of another server, with scores on every reply."""
    origins = [origin.rstrip("/") for origin in allow_origin or ()]
    access = Access(host, (api_key or "").strip() or None, allow_host or (), origins)
    if not (access.is_local or access.key or no_auth):
        raise InputError(
            f"Others could reach {host or 'every address'}. Set GROUNDLING_API_KEY or --api-key, "
            "or accept anyone with --no-auth."
        )
    if forward_key and not upstream:
        raise InputError("--forward-key needs --upstream.")
    if upstream and (name or thinking):
        raise InputError("Requests go to the upstream unchanged. Leave out --name and --thinking.")
    sizes = max_body_bytes, max_prompt_tokens, max_new_tokens, max_choices
    limits = Limits(*sizes, slots=slots, queue=queue, patience=patience)
    inputs = *corpus_files(documents), *files_behind(model, verifier), *probe_files(probe)
    require_writable(log, *inputs, flag="--log")
    keys = access.key, os.environ.get(defaults.UPSTREAM_KEY, "").strip()
    kept = ExchangeLog(log, keys) if log else None

    from groundling.serve.running import bind, serve_on, service_for

    with bind(host, port) as bound:
        search = Index.of(documents) if documents else None
        monitor = groundling.Monitor.load(
            model or "auto",
            probe=probe,
            threshold=threshold,
            grounding=grounding,
            verifier=verifier,
            device=device,
            dtype=dtype,
            upstream=upstream,
            prefix_cache=prefix_cache,
        )
        switch = shared.SWITCH[thinking]
        serve_on(
            bound, service_for(monitor, name, limits, search, switch, kept, forward_key), access
        )
