"""`groundling download`"""

from typing import Annotated

import typer

from groundling import defaults, lab
from groundling.cli import shared


def download(
    model: Annotated[
        str, typer.Option(help="The language model; none, for a gateway or the verifier alone.")
    ] = defaults.MODEL,
    probe: shared.ProbeName = None,
    verifier: shared.VerifierName = None,
) -> None:
    """Fetch the models that these settings need, for a machine with no network."""
    folders = lab.download(model=model, probe=probe, verifier=verifier)
    shared.say("Copy these folders to the other machine, and set HF_HUB_OFFLINE=1 there:")
    print(*folders, sep="\n")
