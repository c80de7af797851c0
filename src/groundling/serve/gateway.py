"""The routes in front of an upstream. A request goes on as it came, less our field."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote

from fastapi import FastAPI, Request
from fastapi.responses import Response
from pydantic import ValidationError

from groundling.conversation import converse
from groundling.engines.interruption import interruptibly
from groundling.files.cases import Case
from groundling.guards.generation import Generation
from groundling.guards.settings import Guard, Search
from groundling.json_values import Row, as_json, parsed, rows
from groundling.protocols.dialects import FIELD, ChatDialect, CompletionDialect, ResponsesDialect
from groundling.scoring.check import check_one, require_model_for
from groundling.scoring.observer import server_scorer
from groundling.scoring.setup import Setup
from groundling.serve.connection import EventStream, chat_events, while_connected
from groundling.serve.guarded import GuardedReply
from groundling.serve.log import ExchangeLog
from groundling.serve.metrics import Metrics
from groundling.serve.recorder import Recorder
from groundling.serve.refusals import Refusal, invalid
from groundling.serve.relay import Relay
from groundling.serve.requests import Check, Options
from groundling.serve.service import describe, guard_of, within_documents
from groundling.serve.settings import Limits
from groundling.writers.server.client import Upstream, UpstreamReply
from groundling.writers.server.draft import ServerDraft
from groundling.writers.server.following import Pools, ServerScoring

_KEYS = "authorization", "api-key", "x-api-key", "x-goog-api-key"
# These are about one connection, or about the client and this server alone.
_HOP = "connection keep-alive te trailer transfer-encoding upgrade content-length content-encoding"
_NOT_SENT = {*_HOP.split(), "host", "cookie", "origin", "referer", "expect", "accept-encoding"}
_NOT_RETURNED = {*_HOP.split(), "date", "server", "set-cookie", "alt-svc", "location"}


@dataclass(frozen=True)
class Gateway:
    upstream: Upstream
    setup: Setup
    limits: Limits
    search: Search | None = None
    log: ExchangeLog | None = None
    forwards_key: bool = False
    pools: Pools = field(default_factory=Pools)

    @property
    def name(self) -> str:
        return self.upstream.url

    def describe(self) -> Row:
        return describe(self.setup, self.limits, self.search, upstream=True)

    def add_routes(self, app: FastAPI, metrics: Metrics, cleanup: AsyncExitStack) -> None:
        cleanup.callback(self.pools.close)
        cleanup.push_async_callback(self.upstream.close)

        def writing(dialect: type[ChatDialect], about: str) -> None:
            async def route(request: Request) -> Response:
                work = self._write(request, dialect, await _body(request), metrics)
                return await while_connected(request, work)

            app.post(f"/v1/{dialect.route}", description=about, name=dialect.route)(route)

        writing(ChatDialect, "As the upstream's. Each choice has its scores in `groundling`.")
        writing(CompletionDialect, "The same, for a text to go on from.")
        writing(ResponsesDialect, "As the upstream's. The response has its scores in `groundling`.")

        @app.post("/v1/check")
        async def check(body: Check, request: Request) -> Response:
            """Score an answer that exists already, by the verifier or the observer."""
            return await while_connected(request, self._check(body))

        @app.post("/v1/embeddings")
        async def embed(request: Request) -> Response:
            """The upstream's, unchanged."""
            work = self._passed(request, "embeddings", await _body(request))
            return await while_connected(request, work)

        @app.get("/v1/models")
        async def models(request: Request) -> Response:
            """The upstream's, each with the thresholds, guards and limits in `groundling`."""
            return await self._passed(request, "models", None, self._described)

        @app.get("/v1/models/{name:path}")
        async def model(name: str, request: Request) -> Response:
            """One of them, by name."""
            if {".", ".."} & {*name.split("/")}:
                raise Refusal("There is no such model.", 404, "model", "model_not_found")
            return await self._passed(request, f"models/{quote(name, ':/')}", None, self._described)

    async def _write(
        self, request: Request, kind: type[ChatDialect], body: Row, metrics: Metrics
    ) -> Response:
        options = self._options(body.pop(FIELD, None))
        for message in rows(body.get("messages")):  # a client may send a reply back as it got it
            message.pop(FIELD, None)
        dialect, headers, query = kind(body), self._headers(request), request.url.query
        recorder = Recorder(metrics, self.log, [_key(request.headers.get(name)) for name in _KEYS])
        scoring = partial(self._scoring, dialect, options)
        if guard := guard_of(options.guard, self.limits, self.search):
            if kind is not ChatDialect or body.get("n") not in (None, 1):
                raise Refusal(
                    "Here a guard takes one choice, of /v1/chat/completions.", param=FIELD
                )
            draft = ServerDraft(
                lambda sent: self.upstream.write(kind(sent), headers, query), body, scoring(0)
            )
            return await _guarded(draft, guard, recorder)
        ahead = scoring(0).read_ahead()
        try:
            reply = await self.upstream.write(dialect, headers, query)
        except BaseException:
            ahead.cancel()
            raise
        relay = Relay(dialect, scoring, self.limits.patience, recorder)

        async def close() -> None:
            ahead.cancel()
            relay.close()
            await reply.close()

        if reply.is_stream:
            return EventStream(relay.events(reply), close, _returned(reply))
        try:
            return _like(reply, await relay.whole(reply))
        finally:
            await close()

    def _scoring(self, dialect: ChatDialect, options: Options, choice: int) -> ServerScoring:
        setup, wanted = self.setup.at(options.threshold), dialect.body.get("top_logprobs")
        writer = str(dialect.body.get("model") or "upstream")
        return ServerScoring(
            lambda: setup.find_evidence(converse(dialect.messages(choice), options.context)),
            partial(server_scorer, setup, writer, options.evidence),
            setup,
            self.pools,
            setup.has_model,
            wanted if isinstance(wanted, int) else 0,
        )

    async def _check(self, body: Check) -> Row:
        within_documents(body.context, "context")
        case = Case(body.prompt, body.answer, body.context, body.system, body.writer, body.id)
        work = partial(check_one, self.setup.at(body.threshold), case, body.evidence)
        return (await interruptibly(self.pools.heavy, work)).to_dict()

    async def _passed(
        self,
        request: Request,
        route: str,
        body: Row | None,
        change: Callable[[bytes], bytes] = bytes,
    ) -> Response:
        reply = await self.upstream.send(route, body, self._headers(request), request.url.query)
        try:
            content = await reply.read()
        finally:
            await reply.close()
        return _like(reply, change(content) if reply.response.is_success else content)

    def _described(self, content: bytes) -> bytes:
        if not (record := parsed(content)):
            return content
        for card in rows(record.get("data")) if "data" in record else [record]:
            card[FIELD] = self.describe()
        return as_json(record)

    def _options(self, given: object) -> Options:
        try:
            options = Options.model_validate({} if given is None else given)
        except ValidationError as error:
            problem = error.errors()[0]
            raise invalid({**problem, "loc": ("body", FIELD, *problem["loc"])}) from None
        within_documents(options.context, f"{FIELD}.context")
        require_model_for(self.setup, options.evidence)
        return options

    def _headers(self, request: Request) -> dict[str, str]:
        hidden = _NOT_SENT | {"proxy-authorization", *(() if self.forwards_key else _KEYS)}
        return {k: v for k, v in request.headers.items() if k not in hidden and v.isascii()}


async def _guarded(draft: ServerDraft, guard: Guard, recorder: Recorder) -> Response:
    guarded = GuardedReply(Generation(draft, guard), guard.notice.strip(), recorder)
    reply = await draft.open()
    responder = guarded.responder(reply.is_stream)
    if reply.is_stream:
        events = chat_events(responder.chunks(guarded.updates()))
        return EventStream(events, draft.aclose, _returned(reply))
    try:
        if not reply.response.is_success:
            return _like(reply, await reply.read())
        return _like(reply, as_json(await responder.whole(guarded.updates())))
    finally:
        await draft.aclose()


async def _body(request: Request) -> Row:
    if (body := parsed(await request.body())) is None:
        raise Refusal("The body isn't a JSON object with any field.")
    return body


def _key(header: str | None) -> str:
    return (header or "").rpartition(" ")[2]


def _returned(reply: UpstreamReply) -> dict[str, str]:
    headers = reply.response.headers.items()
    ours = "access-control-"
    return {k: v for k, v in headers if k not in _NOT_RETURNED and ours not in k and v.isascii()}


def _like(reply: UpstreamReply, content: bytes) -> Response:
    return Response(content, reply.response.status_code, _returned(reply))
