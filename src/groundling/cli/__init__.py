"""The command line. Each command imports torch only when it runs, so `--help` is instant."""

import atexit
import gc
import logging
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from groundling import lab
from groundling.cli import cluster, detector, facts, label
from groundling.cli.ask import ask
from groundling.cli.bench import bench
from groundling.cli.calibrate import calibrate
from groundling.cli.check import check
from groundling.cli.compare import compare
from groundling.cli.download import download
from groundling.cli.fit import fit
from groundling.cli.quiz import quiz
from groundling.cli.serve import serve
from groundling.cli.shared import BAD_INPUT, FAILURE, Notices, say
from groundling.cli.trace import trace
from groundling.cli.tune import tune
from groundling.errors import GroundlingError, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (ask, check, compare, serve, download, fit, quiz, trace, bench, calibrate, tune):
    settings = {"auto_envvar_prefix": "GROUNDLING"} if command is serve else {}
    app.command(cls=cluster.Command, context_settings=settings)(command)
app.add_typer(facts.app, name="facts")
app.add_typer(detector.app, name="detector")
app.add_typer(label.app, name="label")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"groundling {version('groundling')}")
        raise typer.Exit


@app.callback()
def _groundling(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Score how likely a language model's text is wrong, from its own states, while it writes."""


def main() -> None:
    logger = logging.getLogger("groundling")
    logger.handlers, logger.propagate = [Notices()], False
    logger.setLevel(logging.INFO)
    lab.quieten()
    atexit.register(gc.freeze)  # a last search of torch's objects for garbage takes 0.5 s
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        app(prog_name="groundling")
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(FAILURE)
    except (GroundlingError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILURE)
