"""A server's model as the writer of a `Monitor`."""

import threading
from collections.abc import Generator, Iterable

from groundling.conversation import Conversation, as_sent
from groundling.errors import InputError
from groundling.json_values import Row
from groundling.protocols.dialects import ChatDialect
from groundling.writers.events import Emitted, Wait
from groundling.writers.local.sampler import Sampling
from groundling.writers.server.connection import Connection
from groundling.writers.server.draft import ServerDraft, run_async
from groundling.writers.server.following import Pools, ServerScoring
from groundling.writers.server.parameters import Negotiation, thinking_parameters

_SAMPLING = "temperature", "top_k", "top_p", "repetition_penalty", "seed"


class ServerWriter:
    """It connects anew when it is used after `close`, or in a forked process."""

    def __init__(self, url: str, name: str | None) -> None:
        self.url, self.name, self._lock = url, name, threading.Lock()
        self._connection, self._pools = Connection(url), Pools()

    @property
    def pools(self) -> Pools:
        self._connected()
        return self._pools

    def draft(
        self, conversation: Conversation, sampling: Sampling, scoring: ServerScoring
    ) -> ServerDraft:
        if not self.name:
            raise InputError("Name the upstream's model that is to write, with --writer.")
        body: Row = {"model": self.name, "messages": as_sent(conversation.for_chat())}
        body |= {"stream": True, "max_tokens": sampling.max_new_tokens}
        body |= {k: value for k in _SAMPLING if (value := getattr(sampling, k)) is not None}
        body |= thinking_parameters(conversation.thinking)
        negotiation = Negotiation(
            lambda sent: self._connected().upstream.write(ChatDialect(sent), {})
        )
        return ServerDraft(negotiation.send, ChatDialect(body), scoring)

    def run(self, draft: ServerDraft, work: Iterable[Wait | Emitted]) -> Generator[Emitted]:
        """Do the work on the connection's loop, and pass on what it shows."""
        connection, events = self._connected(), run_async(work)

        async def following() -> Emitted | None:
            return await anext(events, None)

        try:
            while emitted := connection.wait(following()):
                yield emitted
        finally:
            connection.start(draft.aclose())

    def close(self) -> None:
        if self._connection.is_open:
            self._connection.close()
            self._pools.close()

    def _connected(self) -> Connection:
        if not self._connection.is_open:
            with self._lock:
                if not self._connection.is_open:
                    self._pools, self._connection = Pools(), Connection(self.url)
        return self._connection
