"""One request that writes, on its way to the upstream and back."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from fastapi.responses import Response

from groundling.conversation import Conversation, converse
from groundling.files.exchanges import UPSTREAM_FAILED
from groundling.files.runs import digest
from groundling.guards.generation import Generation
from groundling.guards.settings import BEST_OF, RETRIEVE, Guard
from groundling.json_values import Row, as_json, row
from groundling.protocols.anthropic import MessagesDialect
from groundling.protocols.dialects import FIELD, ChatDialect
from groundling.protocols.shown import Shown
from groundling.scoring.observer import server_scorer
from groundling.scoring.setup import Setup
from groundling.serve.admission import Admission, Turn
from groundling.serve.connection import EventStream, as_events
from groundling.serve.guarded import GuardedReply
from groundling.serve.messages import MessageWriter
from groundling.serve.recorder import Recorder, Sinks, user_of
from groundling.serve.refusals import Refusal
from groundling.serve.relay import Relay
from groundling.serve.replies import Responder
from groundling.serve.requests import Options
from groundling.serve.settings import Limits
from groundling.writers.server.client import UpstreamReply
from groundling.writers.server.draft import ServerDraft
from groundling.writers.server.following import ServerScoring

# These are about one connection, or about the client and this server alone.
HOP = "connection keep-alive te trailer transfer-encoding upgrade content-length content-encoding"
_NOT_RETURNED = {*HOP.split(), "date", "server", "set-cookie", "alt-svc", "location"}
_CONVERSATION = "conversation_id", "session_id", "thread_id"  # keys of a request's `metadata`


@dataclass(frozen=True)
class Forwarder:
    """What all requests share."""

    setup: Setup
    limits: Limits
    admission: Admission
    sinks: Sinks


class Forwarding:
    def __init__(
        self,
        shared: Forwarder,
        dialect: ChatDialect,
        options: Options,
        headers: Mapping[str, str],
        send: Callable[[ChatDialect], Awaitable[UpstreamReply]],
    ) -> None:
        self._dialect, self._options, self._send = dialect, options, send
        self._setup, self._limits = shared.setup.at(options.threshold), shared.limits
        body, shown = dialect.body, self._shown(0)
        self._recorder = Recorder(shared.sinks, headers, body, self._shown, self._setup.scoring)
        is_sampled = _place_of(body, shown) < shared.limits.sample
        self._turn = Turn(shared.admission, shown.size, shown.is_grounded, is_sampled)
        self._cleanup = AsyncExitStack()  # a stream takes it over

    async def reply(self, guard: Guard | None) -> Response:
        async with self._cleanup as cleanup:
            cleanup.callback(self._turn.close)
            cleanup.callback(self._recorder.close)
            with self._recorder.failures():
                return await (self._guarded(guard) if guard else self._relayed())

    async def _relayed(self) -> Response:
        cleanup, dialect = self._cleanup, self._dialect
        cleanup.callback(self._scoring(0).read_ahead().cancel)
        reply = await self._send(dialect)
        cleanup.push_async_callback(reply.close)
        if not self._has_succeeded(reply):
            return like(reply, await reply.read())
        relay = Relay(
            dialect, self._scoring, self._limits.patience, self._recorder, self._require_whole
        )
        cleanup.callback(relay.close)
        if reply.is_stream:
            return EventStream(relay.events(reply), cleanup.pop_all().aclose, returned(reply))
        return like(reply, await relay.whole(reply))

    async def _guarded(self, guard: Guard) -> Response:
        """It is judged whatever the sample, and waits for its turn before the upstream is asked."""
        dialect = self._dialect
        self._require_guardable(guard)
        draft = ServerDraft(lambda body: self._send(dialect.like(body)), dialect, self._scoring(0))
        generation = Generation(draft, guard)
        await self._turn.wait(self._is_heavy)
        self._cleanup.push_async_callback(draft.aclose)
        self._recorder.written = lambda: generation.draft.following.text
        reply = await draft.open()
        if not self._has_succeeded(reply):
            return like(reply, await reply.read())
        guarded = GuardedReply(generation, guard.notice.strip(), self._recorder)
        writer: MessageWriter | Responder = guarded.responder(reply.is_stream)
        if isinstance(dialect, MessagesDialect):
            writer = MessageWriter(generation, self._recorder)
        if reply.is_stream:
            events = as_events(writer.chunks(guarded.updates()), dialect.names_events)
            return EventStream(events, self._cleanup.pop_all().aclose, returned(reply))
        return like(reply, as_json(await writer.whole(guarded.updates())))

    def _require_guardable(self, guard: Guard) -> None:
        dialect = self._dialect
        if type(dialect) not in (ChatDialect, MessagesDialect) or dialect.body.get("n") not in (
            None,
            1,
        ):
            message = "Here a guard takes one choice, of /v1/chat/completions or /v1/messages."
            raise Refusal(message, param=FIELD)
        if dialect.finds_evidence and guard.kinds & {RETRIEVE, BEST_OF}:
            message = "With tools that the upstream runs itself, the guards are abstain and stop."
            raise Refusal(message, param=FIELD)
        self._require_whole()

    def _is_heavy(self) -> bool:
        is_known = self._setup.has_model or self._dialect.finds_evidence
        return is_known or self._conversation(0).has_evidence

    def _has_succeeded(self, reply: UpstreamReply) -> bool:
        response = reply.response
        self._recorder.name_request(response.headers)
        if not response.is_success:
            self._recorder.fail(UPSTREAM_FAILED, f"The upstream answered {response.status_code}.")
        return response.is_success

    def _shown(self, choice: int) -> Shown:
        shown = self._dialect.shown(choice)
        shown.documents[:0] = self._options.context
        return shown

    def _require_whole(self, shown: Shown | None = None) -> None:
        if self._setup.verification:
            (shown or self._dialect.shown()).require_whole()

    def _conversation(self, choice: int) -> Conversation:
        self._require_whole(shown := self._shown(choice))
        return self._setup.find_evidence(converse(shown.messages, shown.documents))

    def _scoring(self, choice: int) -> ServerScoring:
        setup, body = self._setup, self._dialect.body
        wanted = body.get("top_logprobs")
        return ServerScoring(
            partial(self._conversation, choice),
            partial(
                server_scorer, setup, str(body.get("model") or "upstream"), self._options.evidence
            ),
            setup,
            self._turn,
            setup.has_model,
            wanted if isinstance(wanted, int) else 0,
            self._dialect.finds_evidence,
        )


def _place_of(body: Row, shown: Shown) -> float:
    """Return a number from 0 to 1 that is the same for all turns of a conversation."""
    named = next(filter(None, map(row(body.get("metadata")).get, _CONVERSATION)), None)
    opening = next((each["content"] for each in shown.messages if each["role"] == "user"), "")
    return int(digest([named] if named else [user_of(body), opening[-2000:]])[:8], 16) / 16**8


def returned(reply: UpstreamReply) -> dict[str, str]:
    headers = reply.response.headers.items()
    ours = "access-control-"
    return {k: v for k, v in headers if k not in _NOT_RETURNED and ours not in k and v.isascii()}


def like(reply: UpstreamReply, content: bytes) -> Response:
    return Response(content, reply.response.status_code, returned(reply))
