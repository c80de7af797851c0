"""A common interface to local models and models behind an endpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from groundling.errors import InputError
from groundling.files.runs import Run
from groundling.text.reasoning import without_reasoning
from groundling.writers.server.endpoint import Endpoint, EndpointReply


@dataclass(frozen=True)
class ChatPrompt:
    name: str  # for messages
    system: str
    user: str
    lead: str = ""  # the start of the reply, for a model that can be given one
    is_enough: Callable[[str], bool] = lambda _: False  # may the reply stop here?

    @property
    def messages(self) -> list[dict[str, str]]:
        roles = {"system": self.system, "user": self.user}
        return [{"role": role, "content": text} for role, text in roles.items() if text]


class ChatModel(Protocol):
    name: str
    settings: dict[str, Any]  # all that its replies depend on, for a run's manifest
    facts_a_shard: int

    def write(
        self, requests: Sequence[ChatPrompt], max_tokens: int, run: Run
    ) -> list[str | InputError]:
        """Return greedy replies, including any prefilled lead and excluding any reasoning."""


class RemoteModel:
    """A model behind an endpoint. It ignores a request's `lead` and `is_enough`."""

    facts_a_shard = 64

    def __init__(self, base_url: str, name: str, concurrency: int, thinking: bool) -> None:
        self._endpoint, self.name = Endpoint(base_url, name, concurrency, thinking), name
        url = self._endpoint.base_url
        self.settings: dict[str, Any] = {"model": name, "base_url": url, "thinking": thinking}

    def write(
        self, requests: Sequence[ChatPrompt], max_tokens: int, run: Run
    ) -> list[str | InputError]:
        named = [(request.name, request.messages) for request in requests]
        replies = self._endpoint.reply(named, max_tokens, run.shard("journal"))
        return [without_reasoning(r.text) if isinstance(r, EndpointReply) else r for r in replies]
