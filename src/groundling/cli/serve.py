"""`groundling serve`"""

import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

import typer

import groundling
from groundling import defaults
from groundling.cli import shared
from groundling.errors import InputError, first_line
from groundling.files.corpus import corpus_files
from groundling.files.outputs import files_behind, probe_files, require_writable
from groundling.guards.search import Index
from groundling.serve.log import ExchangeLog
from groundling.serve.settings import Access, Limits

_ACCESS, _LIMITS = "Access", "Limits"


def _read_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's values the flags' defaults."""
    if path is None:
        return None
    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {path} as TOML: {first_line(error)}") from None
    flags = {str(each.name): each for each in context.command.params if each.name != "config"}
    values = {key.replace("-", "_"): value for key, value in given.items()}
    for key, (name, value) in zip(given, values.items(), strict=False):
        if name not in flags:
            cure = "".join(f" Did you mean `{each}`?" for each in get_close_matches(name, flags, 1))
            raise InputError(f"{path} has the unknown key `{key}`.{cure}")
        if flags[name].multiple and not isinstance(value, list):
            values[name] = [value]
        elif isinstance(value, dict | list) and not flags[name].multiple:
            raise InputError(f"In {path}, `{key}` takes one value.")
    context.default_map = {
        k: [*map(str, v)] if isinstance(v, list) else str(v) for k, v in values.items()
    }
    return path


def serve(
    config: Annotated[
        Path | None,
        typer.Option(
            callback=_read_config, is_eager=True, help="A TOML file with any of the other flags."
        ),
    ] = None,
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
    sample: Annotated[
        float,
        typer.Option(
            metavar="SHARE",
            callback=shared.require_share,
            help="Score this share of the conversations, and only log the rest.",
            rich_help_panel=shared.UPSTREAM,
        ),
    ] = Limits.sample,
    scaled_logprobs: Annotated[
        Literal["on", "off"] | None,
        typer.Option(
            help="Whether its log-probabilities follow the temperature. Without it, only SGLang's.",
            rich_help_panel=shared.UPSTREAM,
        ),
    ] = None,
    log: Annotated[
        Path | None, typer.Option(help="Append each exchange here, as JSON Lines.")
    ] = None,
    export_text: Annotated[
        bool, typer.Option("--export-text", help="Send prompts and answers over OTLP too.")
    ] = False,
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
        typer.Option(help="Require it.", rich_help_panel=_ACCESS),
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
    grace: Annotated[
        float,
        typer.Option(
            min=0, max=86400, help="Seconds that a shutdown waits.", rich_help_panel=_LIMITS
        ),
    ] = Limits.grace,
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
    """Serve a model, or stand in front of another server, with scores on every reply.

    Each flag can also be set in the environment, as in GROUNDLING_UPSTREAM or GROUNDLING_LOG.
    """
    origins = [origin.rstrip("/") for origin in allow_origin or ()]
    access = Access(host, (api_key or "").strip() or None, allow_host or (), origins)
    if not (access.is_local or access.key or no_auth):
        raise InputError(
            f"Others could reach {host or 'every address'}. Set GROUNDLING_API_KEY or --api-key, "
            "or accept anyone with --no-auth."
        )
    if not upstream and (forward_key or scaled_logprobs or sample != 1):
        raise InputError("--forward-key, --sample and --scaled-logprobs need --upstream.")
    if upstream and (name or thinking):
        raise InputError("Requests go to the upstream unchanged. Leave out --name and --thinking.")
    sizes = max_body_bytes, max_prompt_tokens, max_new_tokens, max_choices
    limits = Limits(*sizes, slots=slots, queue=queue, patience=patience, sample=sample, grace=grace)
    inputs = config, *corpus_files(documents), *files_behind(model, verifier), *probe_files(probe)
    require_writable(log, *inputs, flag="--log")
    keys = access.key, os.environ.get(defaults.UPSTREAM_KEY, "").strip()
    kept = ExchangeLog(log, keys) if log else None

    from groundling.serve.running import bind, serve_on, service_for, sinks_for

    sinks = sinks_for(kept, export_text)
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
        thinks, is_scaled = shared.SWITCH[thinking], shared.SWITCH[scaled_logprobs]
        service = service_for(monitor, name, limits, search, thinks, forward_key, is_scaled)
        serve_on(bound, service, access, sinks)
