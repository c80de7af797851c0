"""The flags that choose a model, local or remote, for commands that need no probe."""

from typing import TYPE_CHECKING, Annotated

import typer

from groundling.errors import InputError
from groundling.facts.critics import Critic, local_critic
from groundling.facts.writers import RemoteModel, Writer

if TYPE_CHECKING:
    from groundling.facts.local import LocalModel

REMOTE = "A remote model (the key comes from OPENAI_API_KEY)"
CONCURRENCY = 4

BaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="An OpenAI-compatible endpoint.", rich_help_panel=REMOTE),
]
Concurrency = Annotated[
    int, typer.Option(min=1, max=256, help="Requests at a time.", rich_help_panel=REMOTE)
]


def load_local(name: str, device: str, dtype: str, thinking: bool = False) -> "LocalModel":
    from groundling.engines.loading import load_model, quieten
    from groundling.facts.local import LocalModel

    quieten()
    return LocalModel(load_model(name, device, dtype), thinking)


def load_critic(name: str, device: str, dtype: str) -> Critic:
    from groundling.engines.loading import quieten

    quieten()
    return local_critic(name, device, dtype)


def connect(name: str | None, base_url: str, concurrency: int, thinking: bool = False) -> Writer:
    if not name:
        raise InputError("Name the model that the endpoint is to use, with --model or --critic.")
    return RemoteModel(base_url, name, concurrency, thinking)
