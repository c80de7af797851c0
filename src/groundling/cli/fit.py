"""`groundling fit`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from groundling import defaults, lab
from groundling.cli import cluster, shared
from groundling.errors import InputError

_TEXT, _HEAD = (
    "Labelled text",
    "Training (change these, and a finished run retrains from its states)",
)


def fit(
    out: Annotated[Path, typer.Option(help="The probe file. The run folder goes beside it.")],
    model: Annotated[
        str, typer.Argument(help="A hub name, a folder, or a GGUF file.")
    ] = defaults.MODEL,
    corpus: Annotated[
        Path | None,
        typer.Option(
            help="Your own text: a document, a table, or a folder of them. Without it, Wikipedia.",
            rich_help_panel=_TEXT,
        ),
    ] = None,
    prompts: Annotated[
        Path | None,
        typer.Option(
            help="Your own questions: a table with `prompt`, and `truth` where it is known.",
            rich_help_panel=_TEXT,
        ),
    ] = None,
    text_from: Annotated[
        Path | None,
        typer.Option(
            help="Read another run folder's labelled text instead.", rich_help_panel=_TEXT
        ),
    ] = None,
    recipe: Annotated[
        str, typer.Option(help="default, entities, mind-paper or mind-code.", rich_help_panel=_TEXT)
    ] = "default",
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Entities to label; by default, 500 of Wikipedia or 2,000 of a corpus.",
            rich_help_panel=_TEXT,
        ),
    ] = None,
    questions: Annotated[
        int | None,
        typer.Option(
            min=0, help="Public questions; by default, 4 times --limit.", rich_help_panel=_TEXT
        ),
    ] = None,
    descriptions: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Labelled sentences of long answers; by default, half of --limit.",
            rich_help_panel=_TEXT,
        ),
    ] = None,
    open_book: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Cases with a document, for the context head; by default, 0.75 of --limit.",
            rich_help_panel=_TEXT,
        ),
    ] = None,
    contexts: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Answers with a context, for the grounding head; by default, half of --limit.",
            rich_help_panel=_TEXT,
        ),
    ] = None,
    risk_from: Annotated[
        str | None,
        typer.Option(
            metavar="PROBE",
            help="Keep this probe's risk heads, and fit only the others.",
            rich_help_panel=_TEXT,
        ),
    ] = None,
    renew: Annotated[
        str | None,
        typer.Option(
            metavar="PROBE",
            help="Fit only the risk without a context, and keep this probe's other heads.",
            rich_help_panel=_TEXT,
        ),
    ] = None,
    support: Annotated[
        bool,
        typer.Option(
            "--support",
            help="Read labelled public answers too, so that the states can join the verifier.",
            rich_help_panel=_TEXT,
        ),
    ] = False,
    minutes: Annotated[
        float | None,
        typer.Option(
            min=0, help="Stop labelling after this long, and train.", rich_help_panel=_TEXT
        ),
    ] = None,
    tagger: Annotated[
        str,
        typer.Option(
            help="Finds names: a hub model, spacy:PIPELINE or rules.", rich_help_panel=_TEXT
        ),
    ] = defaults.TAGGER,
    seed: Annotated[int, typer.Option(help="Orders the text.", rich_help_panel=_TEXT)] = 0,
    pooling: Annotated[
        str | None,
        typer.Option(
            help="doubts, words, claims, mean-all, mean-ends, mean, mean-first, last, last-all, "
            "mean-last, mind-code, or auto to pick on validation data.",
            rich_help_panel=_HEAD,
        ),
    ] = None,
    layers: Annotated[
        str,
        typer.Option(help="Blocks to read, counted from 1: 20,24.", rich_help_panel=_HEAD),
    ] = "",
    head: Annotated[str | None, typer.Option(help="linear or mlp.", rich_help_panel=_HEAD)] = None,
    false_alarm_rate: Annotated[
        float, typer.Option(help="The share of right text to be flagged.", rich_help_panel=_HEAD)
    ] = defaults.FALSE_ALARM_RATE,
    upstream: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Fit for a model of this server instead, from its answers to 400 --questions.",
            rich_help_panel=shared.UPSTREAM,
        ),
    ] = None,
    writer: Annotated[
        str | None, typer.Option(help="That model's name.", rich_help_panel=shared.UPSTREAM)
    ] = None,
    device: shared.Device = "auto",
    dtype: shared.Dtype = "auto",
    as_json: shared.Json = False,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    ray: cluster.Ray = None,
) -> None:
    """Train a probe for a model, without human labels. Run it again to resume."""
    try:
        blocks = tuple(map(int, layers.replace(",", " ").split()))
    except ValueError:
        raise InputError(f"--layers takes block numbers, such as 20,24; not {layers!r}.") from None

    fitted = lab.fit(
        model,
        out=out,
        corpus=corpus,
        text_from=text_from,
        recipe=recipe,
        limit=limit,
        questions=questions,
        open_book=open_book,
        contexts=contexts,
        risk_from=risk_from,
        minutes=minutes,
        tagger=tagger,
        seed=seed,
        support=support,
        prompts=prompts,
        renew=renew,
        descriptions=descriptions,
        upstream=upstream,
        writer=writer,
        pooling=pooling,
        layers=blocks,
        head=head,
        false_alarm_rate=false_alarm_rate,
        device=device,
        dtype=dtype,
        ray=cluster.address(ray),
    )
    shared.deliver(fitted, as_json)
    chosen = ["--upstream", upstream, "--writer", str(writer)] if upstream else ["--model", model]
    command = shlex.join(["groundling", "ask", *chosen, "--probe", str(out), "PROMPT"])
    shared.say(f"Use it with: {command}")
