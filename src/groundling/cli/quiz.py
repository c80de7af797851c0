"""`groundling quiz`"""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from groundling import defaults
from groundling.cli import cluster as spreading
from groundling.cli import models, shared
from groundling.data.sheets import write_csv
from groundling.errors import InputError
from groundling.facts.fact import load_facts
from groundling.facts.quiz.asking import Quiz, run_quiz
from groundling.facts.quiz.prompts import Mode, default_modes, prompts_for, read_variants
from groundling.facts.quiz.replies import read_replies
from groundling.facts.quiz.summary import summarise
from groundling.facts.writers import Writer
from groundling.report.progress import progress_display
from groundling.report.quiz import print_quiz, quiz_rows

_REPORT = "The report"
_TOKENS, _TOKENS_TO_THINK = 100, 2048


def quiz(
    facts: Annotated[str | None, typer.Argument(help=shared.FACTS_HELP)] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help=f"A hub name, a folder, a GGUF file or the endpoint's name. Else {defaults.MODEL}."
        ),
    ] = None,
    mode: Annotated[
        list[Mode] | None,
        typer.Option(
            metavar="NAME",
            help=f"Repeatable: {', '.join(Mode)}. Without it, options (for a base model, "
            "next-token) and a knowledge check.",
        ),
    ] = None,
    prompts: Annotated[
        Path | None, typer.Option(help="Your variants. Columns: name, mode, system, user.")
    ] = None,
    prefill: Annotated[
        bool, typer.Option("--prefill", help="Begin a local model's reply, to hold it to the form.")
    ] = False,
    thinking: Annotated[bool, typer.Option("--thinking", help="Let the model think.")] = False,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help=f"{_TOKENS}, or {_TOKENS_TO_THINK} with --thinking.")
    ] = None,
    limit: shared.Sample = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    out: Annotated[
        Path | None, typer.Option(help="Keep the replies here. The quiz can then resume.")
    ] = None,
    column: shared.Column = None,
    ray: spreading.Ray = None,
    base_url: models.BaseUrl = None,
    concurrency: models.Concurrency = models.CONCURRENCY,
    replies: Annotated[
        list[Path] | None,
        typer.Option(
            help="Stored replies to score or compare; repeatable.", rich_help_panel=_REPORT
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print it as JSON.", rich_help_panel=_REPORT)
    ] = False,
    csv: Annotated[
        Path | None, typer.Option(help="Write it as CSV too.", rich_help_panel=_REPORT)
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw it: .png, .svg or .pdf.", rich_help_panel=_REPORT)
    ] = None,
) -> None:
    """When a passage contradicts a model's memory, which wins?"""
    inputs = [Path(facts) if facts else None, prompts, *(replies or ())]
    if not facts and (not replies or out or mode or prompts or model):
        raise InputError(
            "Name the facts to ask, such as fakepedia-base-subset, or give --replies alone."
        )
    if prefill and (base_url or thinking):
        raise InputError("--prefill takes a local model, and no --thinking.")
    if ray and (base_url or not facts):
        raise InputError("--ray runs a local model. For an endpoint, raise --concurrency.")
    if facts and base_url and not out:
        raise InputError("Give --out FILE, so that no reply from the endpoint is paid for twice.")
    shared.require_json_lines(out, *inputs)
    shared.require_writable(csv, out, *inputs, flag="--csv")
    shared.require_plot(plot, out, csv, *inputs)

    complain = shared.Complaints()
    runs = [read_replies(path, complain) for path in replies or ()]
    if facts:
        variants = read_variants(prompts) if prompts else []
        modes = {*(mode or ()), *(variant.mode for variant in variants)}
        needs_passages = not mode or any(each.has_passage for each in modes)
        given = load_facts(facts, complain, with_passages=needs_passages)
        writer: Writer
        workers, device, dtype = spreading.connect(ray, model or defaults.MODEL, device, dtype)
        if base_url:
            if unfit := sorted(each for each in modes if each.reads_logits):
                raise InputError(f"`{unfit[0]}` needs a local model's tokenizer and logits.")
            writer, chat = models.connect(model, base_url, concurrency, thinking), True
        else:
            writer = models.load_local(model or defaults.MODEL, device, dtype, thinking)
            chat = writer.is_chat
        asked = prompts_for(mode or default_modes(local=not base_url, chat=chat), variants)
        tokens = max_new_tokens or (_TOKENS_TO_THINK if thinking else _TOKENS)
        settings = Quiz(Path(facts).stem, asked, tokens, prefill, seed)
        with progress_display() as progress:
            runs.insert(
                0, run_quiz(writer, given, settings, limit, out, progress, complain, workers)
            )

    summary = summarise(runs)
    if as_json:
        shared.print_json(summary)
    else:
        print_quiz(Console(), summary)
    if csv:
        write_csv(csv, quiz_rows(summary))
    if plot:
        from groundling.report.quiz_plots import plot_quiz

        plot_quiz(summary, plot)
    complain.exit_if_any()
