"""The flags, exit statuses and output that commands have in common."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from groundling.bench.detectors import DETECTORS, GROUPS
from groundling.data import columns
from groundling.data.files import rereadable, suffix_of
from groundling.errors import InputError
from groundling.report.terminal import printable
from groundling.saving import json_line

if TYPE_CHECKING:
    from groundling.scoring import Monitor

FAILURE, BAD_INPUT, TOO_RISKY = 1, 2, 3
PICTURES = (".png", ".svg", ".pdf")


def _risk(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise typer.BadParameter("a risk is a number from 0 to 1.")
    return value


def _map_columns(context: typer.Context, pairs: list[str] | None) -> list[str] | None:
    context.with_resource(columns.mapping(pairs or ()))
    return pairs


Model = Annotated[str, typer.Option(help="A hub name, a folder, or a GGUF file.")]
ProbeName = Annotated[
    str | None,
    typer.Option(help="A probe file or hub name. Without it, the model's shipped probe."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[str, typer.Option(help="auto, float32, bfloat16 or float16.")]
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
        help=f"Repeat it for several: {', '.join([*GROUPS, *DETECTORS])}. NAME=ARGUMENT gives one "
        "its model, its probe file, or the labels to learn from.",
    ),
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="OURS=YOURS",
        callback=_map_columns,
        help="Read a column of your file as one of ours, as in answer=reply; repeatable.",
    ),
]
Samples = Annotated[
    int, typer.Option(min=1, max=100, help="Further answers, for the detectors that sample.")
]
Seed = Annotated[int, typer.Option(help="Makes what is drawn at random repeatable.")]
Sample = Annotated[int | None, typer.Option(min=1, help="Take a random sample of this many.")]
FACTS_HELP = "A file, or fakepedia-base or fakepedia-multihop, with or without -subset."
Facts = Annotated[str, typer.Argument(help=FACTS_HELP)]


class Complaints:
    """Reports bad rows as they are found. The job goes on, and ends with status 2."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, problem: str) -> None:
        self._count += 1
        say(problem)

    def exit_if_any(self) -> None:
        if self._count:
            raise typer.Exit(BAD_INPUT)


def say(message: str) -> None:
    """Tell the user something, on standard error."""
    print(printable(message), file=sys.stderr)


def plain_console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def errors_console() -> Console:
    return Console(stderr=True, highlight=False, markup=False, emoji=False)


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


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


@contextmanager
def rereadable_name(name: str) -> Iterator[str]:
    """For an input whose kind is told by reading it. A set's or a file's name stays as it is."""
    with rereadable(Path(name)) as path:
        yield name if path == Path(name) else str(path)


def require_writable(out: Path | None, *inputs: Path | None, flag: str = "--out") -> None:
    """Refuse a bad `--out` before the work, not after it."""
    if out is None:
        return
    if out.exists() and not out.is_file():
        raise InputError(f"{flag} {out} isn't a file. Give a file name.")
    if any(path and path.resolve() == out.resolve() for path in inputs):
        raise InputError(f"{flag} {out} would overwrite the input. Choose another name.")
    if not out.parent.is_dir():
        raise InputError(f"{flag} {out}: there is no folder {out.parent}. Create it first.")


def require_plot(
    plot: Path | None, *inputs: Path | None, formats: tuple[str, ...] = PICTURES
) -> None:
    require_writable(plot, *inputs, flag="--plot")
    if plot and plot.suffix.lower() not in formats:
        raise InputError(f"This plot's name must end in {', '.join(formats)}; {plot} doesn't.")
    if plot and plot.suffix.lower() in PICTURES:
        import groundling.report.plots  # noqa: F401 (a missing extra fails before the work)


def require_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < 1:
        raise InputError("--false-alarm-rate must lie between 0 and 1, such as 0.05.")


def require_json_lines(out: Path | None, *inputs: Path | None) -> None:
    require_writable(out, *inputs)
    if out and suffix_of(out) in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"Results are JSON Lines. Use --out {out.with_suffix('.jsonl')}.")


def load_monitor(
    model: str, probe: str | None, threshold: float | None, grounding: str, device: str, dtype: str
) -> "Monitor":
    from groundling.engines.loading import quieten
    from groundling.scoring import Monitor

    quieten()
    return Monitor.load(
        model, probe=probe, threshold=threshold, grounding=grounding, device=device, dtype=dtype
    )
