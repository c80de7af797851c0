"""The flags, exit statuses and output that commands have in common."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Annotated, Any, Literal

import typer
from rich.console import Console

from groundling import defaults, lab
from groundling.display import printable
from groundling.files.saving import json_line

FAILURE, BAD_INPUT, TOO_RISKY = 1, 2, 3


def _risk(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise typer.BadParameter("a risk is a number from 0 to 1.")
    return value


def require_share(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise typer.BadParameter("a share is a number from 0 to 1.")
    return value


def _map_columns(context: typer.Context, pairs: list[str] | None) -> list[str] | None:
    context.with_resource(lab.columns(pairs or ()))
    return pairs


def _name_encoding(context: typer.Context, name: str | None) -> str | None:
    context.with_resource(lab.encoding(name))
    return name


Model = Annotated[str, typer.Option(help="A hub name, a folder, or a GGUF file.")]
ModelOrObserver = Annotated[
    str | None,
    typer.Option(
        help=f"A hub name, a folder, or a GGUF file; by default, {defaults.MODEL}. "
        "With --upstream, it only observes, and without it none is loaded."
    ),
]
UPSTREAM = f"Another server (the key comes from {defaults.UPSTREAM_KEY})"
UpstreamUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="Score the answers of this OpenAI-compatible server; it usually ends in /v1.",
        rich_help_panel=UPSTREAM,
    ),
]
ProbeName = Annotated[
    str | None,
    typer.Option(help="A probe file or hub name. Without it, the model's own, or `portable`."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[
    str,
    typer.Option(help="auto, int8, float32, bfloat16 or float16. On a CPU, auto is mostly int8."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Threshold = Annotated[
    float | None,
    typer.Option(
        metavar="RISK", callback=_risk, help="Flag above this, not the probe's own level."
    ),
]
FailAbove = Annotated[
    float | None,
    typer.Option(metavar="RISK", callback=_risk, help="Exit with 3 if an answer's risk is higher."),
]
Grounding = Annotated[
    str,
    typer.Option(
        help="With a context: head (free), contrast (a second row, without the context), or auto."
    ),
]
VerifierName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="What judges sentences against the evidence: fast for the smaller verifier, "
        "a file from `tune`, an entailment model, or none.",
    ),
]
Thinking = Annotated[
    Literal["on", "off"] | None,
    typer.Option(help="For a reasoning model. Without it, its chat template decides."),
]
SWITCH = {"on": True, "off": False, None: None}
WithEvidence = Annotated[
    bool, typer.Option("--evidence", help="Find the context behind each sentence, in more passes.")
]
Writer = Annotated[
    str | None, typer.Option(help="The model that wrote the answers, where a row names none.")
]
Detectors = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help=f"Repeat it for several: {', '.join(lab.detector_names())}, or your own as "
        "package.module:Name. NAME=ARGUMENT gives one its model, its probe file, or "
        "the labels to learn from.",
    ),
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="OURS=YOURS",
        callback=_map_columns,
        help="Read a column of your file as one of ours, as in answer=reply, or a path, "
        "as in prompt=inputs.question; repeatable.",
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        callback=_name_encoding,
        help="That of files which aren't in UTF-8, such as cp1250. Without it, it is guessed.",
    ),
]
REMOTE = "A remote model (the key comes from OPENAI_API_KEY)"
BaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="An OpenAI-compatible endpoint.", rich_help_panel=REMOTE),
]
Concurrency = Annotated[
    int, typer.Option(min=1, max=256, help="Requests at a time.", rich_help_panel=REMOTE)
]
Samples = Annotated[
    int, typer.Option(min=1, max=100, help="Further answers, for the detectors that sample.")
]
Seed = Annotated[int, typer.Option(help="Makes what is drawn at random repeatable.")]
Sample = Annotated[int | None, typer.Option(min=1, help="Take a random sample of this many.")]
FACTS_HELP = "A file, or fakepedia-base or fakepedia-multihop, with or without -subset."
Facts = Annotated[str, typer.Argument(help=FACTS_HELP)]


def say(message: str) -> None:
    """Tell the user something, on standard error."""
    print(printable(message), file=sys.stderr)


def errors_console() -> Console:
    return Console(stderr=True, highlight=False, markup=False, emoji=False)


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno == logging.WARNING else "") + record.getMessage())


@contextmanager
def notices_held() -> Iterator[None]:
    """Keep notices until the block ends, so that none lands in the middle of a streamed line."""
    logger, held = logging.getLogger("groundling"), BufferingHandler(capacity=1000)
    handlers, logger.handlers = logger.handlers, [held]
    try:
        yield
    finally:
        logger.handlers = handlers
        for record in held.buffer:
            logger.handle(record)


def print_json(record: Mapping[str, Any]) -> None:
    """UTF-8, whatever the locale."""
    sys.stdout.buffer.write(json_line(record))
    sys.stdout.buffer.flush()


def deliver(report: lab.Report, as_json: bool) -> None:
    if as_json:
        print_json(report.to_dict())
    else:
        report.show()


def exit_if_any(problems: Sequence[str]) -> None:
    """Bad rows have been reported as they were found, and the job has gone on."""
    if problems:
        raise typer.Exit(BAD_INPUT)
