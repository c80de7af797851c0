"""What `Monitor.load(upstream=...)` gives: the same methods, over another server's answers."""

import asyncio
import logging
import threading
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from groundling.answer import Answer
from groundling.conversation import Context, Conversation, as_sent
from groundling.errors import GroundlingError, InputError
from groundling.files.cases import COLUMNS, Case, read_case
from groundling.files.records import records_of
from groundling.guards.search import Index
from groundling.guards.server import GuardedAsking
from groundling.guards.settings import Guard
from groundling.json_values import Row
from groundling.monitor import Events, Monitor, require_threshold
from groundling.probes.finding import open_probe
from groundling.scoring.upstream.answering import check_case
from groundling.scoring.upstream.setup import UpstreamSetup
from groundling.support.loading import NONE, VerifierLoader
from groundling.writers.local.request import Emitted
from groundling.writers.local.sampler import Sampling
from groundling.writers.server.client import Upstream, UpstreamReply

logger = logging.getLogger(__name__)

T = TypeVar("T")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """In a thread of its own, since the caller's may be running already, as in a notebook.

    A monitor starts it as it is made, or its threads might each start one.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="groundling-upstream", daemon=True).start()
    return loop


def _wait(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result()
    finally:
        future.cancel()


async def _started(asking: GuardedAsking, body: Row) -> UpstreamReply:
    """Servers differ in the names of two settings, and some refuse the one that they don't know."""
    while (reply := await asking.start()).response.status_code in (400, 422):
        complaint, before = await reply.read(), dict(body)
        if b"max_completion_tokens" in complaint and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        for name in "chat_template_kwargs", "reasoning_effort":
            if name.encode() in complaint and body.pop(name, None):
                logger.info("The upstream doesn't take %s, so its default holds.", name)
        if body == before:
            break
    return reply


class UpstreamMonitor(Monitor):
    def __init__(
        self,
        upstream: Upstream,
        writer: str | None,
        observer: Monitor | None,
        probe: str | Path | None,
        threshold: float | None,
        verifier: str | Path | None,
        device: str,
        int8: bool = False,
    ) -> None:
        require_threshold(threshold)
        _loop()
        self._writer, self._observer, self._index = writer, observer, cache(Index.of)
        if observer:
            self._model, self._probe, self._setup = (
                observer._model,
                observer._probe,
                observer._setup,
            )
            self._remote = UpstreamSetup(upstream, self._setup.verification, self._setup, threshold)
            return
        named = open_probe(probe) if probe else None
        if named and not named.serves_any_model:
            raise InputError(
                "That probe reads a model's states. Name that model too, as the observer."
            )
        name, scale = str(verifier) if verifier else None, named.support if named else None
        verification = None if verifier == NONE else VerifierLoader(name, device, scale, int8=int8)
        self._remote = UpstreamSetup(upstream, verification, None, threshold)
        self._remote = replace(self._remote, probe=named or self._remote.probe)

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("_model", "_setup", "_probe"):
            raise InputError("This needs a local model. Name one beside the upstream, to observe.")
        raise AttributeError(name)

    @cached_property
    def model(self) -> Any:
        return self._observer and self._observer.model

    @cached_property
    def tokenizer(self) -> Any:
        return self._observer and self._observer.tokenizer

    @property
    def _levels(self) -> UpstreamSetup:
        return self._remote

    def _given(self, conversation: Conversation, context: Context) -> Conversation:
        return self._remote.asked(conversation.messages, context).conversation

    def _events(
        self,
        conversation: Conversation,
        context: Context,
        sampling: Sampling,
        guard: Guard | None,
        evidence: bool,
    ) -> Events:
        if not self._writer:
            raise InputError("Name the upstream's model that is to write, with --writer.")
        self._require_observer(evidence)
        body: Row = {"model": self._writer, "messages": as_sent(conversation.for_chat())}
        body |= {"stream": True, "max_tokens": sampling.max_new_tokens}
        for name in "temperature", "top_k", "top_p", "repetition_penalty", "seed":
            body |= {} if (value := getattr(sampling, name)) is None else {name: value}
        if conversation.thinking is not None:
            body["chat_template_kwargs"] = {"enable_thinking": conversation.thinking}
            body |= {} if conversation.thinking else {"reasoning_effort": "none"}
        asked = partial(self._remote.asked, conversation.messages, context)
        return self._ask(GuardedAsking(self._remote, body, asked, guard, evidence), body)

    def _ask(self, asking: GuardedAsking, body: Row) -> Events:
        events = asking.events(_wait(_started(asking, body)))

        async def following() -> Emitted | None:
            return await anext(events, None)

        try:
            while emitted := _wait(following()):
                yield emitted.event
        finally:
            _loop().call_soon_threadsafe(asking.close)
        deltas = (d for r in asking.chosen.records for d in asking.chosen.dialect.deltas(r))
        if any(delta.finish == "length" for delta in deltas):
            logger.info("The answer stopped at its limit; --max-new-tokens allows more.")
        return asking.answer

    def _check(self, case: Case, evidence: bool) -> Answer:
        self._require_observer(evidence)
        return check_case(self._remote, replace(case, writer=case.writer or self._writer), evidence)

    def check_many(
        self,
        rows: Iterable[Mapping[str, Any]],
        *,
        writer: str | None = None,
        evidence: bool = False,
    ) -> Iterator[Answer | GroundlingError]:
        if self._observer:
            yield from super().check_many(rows, writer=writer or self._writer, evidence=evidence)
            return
        for record in records_of(rows, COLUMNS):
            try:
                yield self._check(read_case(record, writer), evidence)
            except GroundlingError as error:
                yield error

    def _require_observer(self, evidence: bool) -> None:
        if evidence and not self._observer:
            raise InputError("Evidence takes a local model. Name one with --model, to observe.")
