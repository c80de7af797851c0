"""`groundling ask`"""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

import groundling
from groundling import defaults
from groundling.cli import shared
from groundling.conversation import Prompt, converse, parse_prompt, valid_text
from groundling.errors import InputError
from groundling.files.corpus import corpus_files
from groundling.files.documents import read_document
from groundling.files.outputs import files_behind, probe_files, require_writable
from groundling.files.saving import write_lines
from groundling.files.sources import STDIN, read_text
from groundling.guards.search import Index
from groundling.guards.settings import KINDS, RETRIEVE, Guard
from groundling.views.terminal import AnswerView

_SAMPLING = "Sampling (by default, as the model's generation config says)"
_GUARDS = "Guards (they act on flagged sentences, before those are shown)"


def ask(
    prompt: Annotated[
        str | None,
        typer.Argument(help="Text, or chat messages as JSON. Without it, or as -, standard input."),
    ] = None,
    context: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Text, Markdown, HTML, PDF or Word to answer from; repeatable."
        ),
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    model: shared.ModelOrObserver = None,
    upstream: shared.UpstreamUrl = None,
    writer: Annotated[
        str | None, typer.Option(help="Its model that answers.", rich_help_panel=shared.UPSTREAM)
    ] = None,
    probe: shared.ProbeName = None,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    max_new_tokens: Annotated[
        int, typer.Option(min=1, help="Stop after this many tokens.")
    ] = defaults.MAX_NEW_TOKENS,
    thinking: shared.Thinking = None,
    temperature: Annotated[
        float | None, typer.Option(min=0, help="0 is greedy.", rich_help_panel=_SAMPLING)
    ] = None,
    top_k: Annotated[
        int | None,
        typer.Option(min=0, help="Draw from the K likeliest.", rich_help_panel=_SAMPLING),
    ] = None,
    top_p: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="Draw from this much probability.", rich_help_panel=_SAMPLING
        ),
    ] = None,
    repetition_penalty: Annotated[
        float | None, typer.Option(help="Above 1 discourages repeats.", rich_help_panel=_SAMPLING)
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Make sampling repeatable.", rich_help_panel=_SAMPLING)
    ] = None,
    guard: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help=f"{', '.join(KINDS)}; repeatable.", rich_help_panel=_GUARDS
        ),
    ] = None,
    documents: Annotated[
        Path | None,
        typer.Option(help="A folder or file for retrieve to search.", rich_help_panel=_GUARDS),
    ] = None,
    searches: Annotated[
        int, typer.Option(help="The most that retrieve makes.", rich_help_panel=_GUARDS)
    ] = Guard.searches,
    candidates: Annotated[
        int, typer.Option(help="Sentences that best-of draws.", rich_help_panel=_GUARDS)
    ] = Guard.candidates,
    strength: Annotated[
        float, typer.Option(help="How hard ground pushes.", rich_help_panel=_GUARDS)
    ] = Guard.strength,
    notice: Annotated[
        str, typer.Option(help="Stands for a withheld sentence.", rich_help_panel=_GUARDS)
    ] = Guard.notice,
    grounding: shared.Grounding = "auto",
    verifier: shared.VerifierName = None,
    evidence: shared.WithEvidence = False,
    threshold: shared.Threshold = None,
    fail_above: shared.FailAbove = None,
    encoding: shared.Encoding = None,
    as_json: shared.Json = False,
    out: Annotated[Path | None, typer.Option(help="Also write the result here, as JSON.")] = None,
) -> None:
    """Stream an answer, with its risk and, given a context, where each part came from."""
    inputs = [*(context or ()), *corpus_files(documents)]
    if prompt in (None, "-"):
        inputs.append(STDIN)
    require_writable(out, *inputs, *files_behind(model, verifier), *probe_files(probe))
    messages = _read_prompt(prompt)
    texts = [read_document(path) for path in context or ()]
    conversation = converse(messages, texts, system)  # bad input fails before the model loads
    if upstream and not writer:
        raise InputError("Name the upstream's model that is to write, with --writer.")
    search, notice = documents and Index.of(documents), valid_text(notice, "The notice")
    chosen = (
        Guard(",".join(guard), candidates, search, searches, strength, notice) if guard else None
    )
    if documents and not (chosen and RETRIEVE in chosen.kinds):
        raise InputError("Add --guard retrieve to search --documents, or give them as --context.")
    if evidence and not (conversation.documents or documents):
        raise InputError("--evidence points into a context, and there is none. Add --context FILE.")

    monitor = groundling.Monitor.load(
        model or "auto",
        probe=probe,
        threshold=threshold,
        grounding=grounding,
        verifier=verifier,
        device=device,
        dtype=dtype,
        upstream=upstream,
        writer=writer,
    )
    has_evidence = bool(monitor.documents(messages, context=texts, system=system))
    stream = monitor.stream(
        messages,
        context=texts,
        system=system,
        max_new_tokens=max_new_tokens,
        evidence=evidence,
        guard=chosen,
        thinking=shared.SWITCH[thinking],
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        repetition_penalty=repetition_penalty,
        seed=seed,
    )
    if as_json:
        shared.print_json(stream.answer.to_dict())
    else:
        level = monitor.context_threshold if has_evidence else monitor.threshold
        view = AnswerView(Console(), level)
        with shared.notices_held():
            judged = bool(has_evidence or documents) and monitor.verifier is not None
            view.stream(stream, once_retrieved=monitor.context_threshold, by_sentence=judged)
            view.summarise(stream.answer)
            view.account(stream.answer)
            view.cite(
                stream.answer,
                conversation.texts_behind(stream.answer),
                [path.name for path in context or ()],
            )
        shared.errors_console().print(view.legend, style="dim", soft_wrap=True)
    if out:
        write_lines(out, [stream.answer.to_dict()])
    if fail_above is not None and stream.answer.risk > fail_above:
        raise typer.Exit(shared.TOO_RISKY)


def _read_prompt(argument: str | None) -> Prompt:
    if argument is None and sys.stdin.isatty():
        raise InputError('Give a prompt: groundling ask "Who wrote Middlemarch?"')
    if argument is None or argument == "-":
        argument = read_text(STDIN).removesuffix("\n")
    return parse_prompt(argument)
