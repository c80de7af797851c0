"""The routes in front of an upstream. A request goes on as it came, less our field."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass
from functools import partial
from urllib.parse import quote

from fastapi import FastAPI, Request
from fastapi.responses import Response
from pydantic import ValidationError

from groundling.answer import Answer
from groundling.engines.interruption import interruptibly
from groundling.errors import InputError
from groundling.files.cases import Case
from groundling.guards.server import GuardedAsking
from groundling.guards.settings import GROUND, KINDS, RETRIEVE, Guard, Search
from groundling.json_values import Row, as_json, parsed, rows
from groundling.protocols.dialects import FIELD, ChatDialect, CompletionDialect, ResponsesDialect
from groundling.scoring.upstream.answering import UnscoredError, check_case
from groundling.scoring.upstream.setup import Asked, UpstreamSetup
from groundling.serve.connection import EventStream, chat_events, while_connected
from groundling.serve.guarded import GuardedReply
from groundling.serve.log import ExchangeLog
from groundling.serve.metrics import Metrics
from groundling.serve.refusals import Refusal, invalid
from groundling.serve.relay import Keep, Relay
from groundling.serve.requests import Check, Options
from groundling.serve.service import guard_of, within_documents
from groundling.serve.settings import Limits
from groundling.writers.server.client import UpstreamReply

_KEYS = "authorization", "api-key", "x-api-key", "x-goog-api-key"
# These are about one connection, or about the client and this server alone.
_HOP = "connection keep-alive te trailer transfer-encoding upgrade content-length content-encoding"
_NOT_SENT = {*_HOP.split(), "host", "cookie", "origin", "referer", "expect", "accept-encoding"}
_NOT_RETURNED = {*_HOP.split(), "date", "server", "set-cookie", "alt-svc", "location"}


@dataclass(frozen=True)
class Gateway:
    setup: UpstreamSetup
    limits: Limits
    search: Search | None = None
    log: ExchangeLog | None = None
    forwards_key: bool = False

    @property
    def name(self) -> str:
        return self.setup.upstream.url

    def describe(self) -> Row:
        return {
            "thresholds": {"plain": self.setup.level(), "with_context": self.setup.level(True)},
            "guards": [k for k in KINDS if k != GROUND and (k != RETRIEVE or self.search)],
            "limits": asdict(self.limits) | {"window": None},
            "evidence": bool(self.setup.observer),
            "upstream": True,
        }

    def add_routes(self, app: FastAPI, metrics: Metrics, cleanup: AsyncExitStack) -> None:
        cleanup.push_async_callback(self.setup.upstream.close)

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
        dialect, setup = kind(body), self.setup.at(options.threshold)
        keep = partial(self._keep, metrics, [_key(request.headers.get(name)) for name in _KEYS])

        def asked(choice: int = 0) -> Asked:
            return setup.asked(dialect.messages(choice), options.context)

        if guard := guard_of(options.guard, self.limits, self.search):
            if kind is not ChatDialect or body.get("n") not in (None, 1):
                raise Refusal(
                    "Here a guard takes one choice, of /v1/chat/completions.", param=FIELD
                )
            asking = GuardedAsking(
                setup, body, asked, guard, options.evidence, self._headers(request)
            )
            return await _guarded(asking, guard, keep)
        reply = await setup.upstream.write(dialect, self._headers(request), request.url.query)
        relay = Relay(setup, dialect, asked, options.evidence, self.limits.patience, keep)

        async def close() -> None:
            relay.close()
            await reply.close()

        if reply.is_stream:
            return EventStream(relay.events(reply), close, _returned(reply))
        try:
            return _like(reply, await relay.whole(reply))
        finally:
            await close()

    async def _check(self, body: Check) -> Row:
        self._require_observer(body.evidence)
        within_documents(body.context, "context")
        case = Case(body.prompt, body.answer, body.context, body.system, body.writer, body.id)
        work = partial(check_case, self.setup.at(body.threshold), case, body.evidence)
        try:
            return (await interruptibly(self.setup.heavy, work)).to_dict()
        except UnscoredError as error:
            raise InputError(str(error)) from None

    async def _passed(
        self,
        request: Request,
        route: str,
        body: Row | None,
        change: Callable[[bytes], bytes] = bytes,
    ) -> Response:
        reply = await self.setup.upstream.send(
            route, body, self._headers(request), request.url.query
        )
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
        self._require_observer(options.evidence)
        return options

    def _require_observer(self, evidence: bool) -> None:
        if evidence and not self.setup.observer:
            raise Refusal("Evidence takes a local observer, and this server has none.")

    def _headers(self, request: Request) -> dict[str, str]:
        hidden = _NOT_SENT | {"proxy-authorization", *(() if self.forwards_key else _KEYS)}
        return {k: v for k, v in request.headers.items() if k not in hidden and v.isascii()}

    def _keep(
        self, metrics: Metrics, keys: list[str], scored: tuple[Answer, Asked] | None, id: object
    ) -> None:
        if not scored:
            metrics.unscored.inc()
            return
        metrics.count(answer := scored[0], len(answer.tokens))
        if self.log:
            self.log.add(answer, scored[1].conversation, id, keys)


async def _guarded(asking: GuardedAsking, guard: Guard, keep: Keep) -> Response:
    reply = await asking.start()
    guarded = GuardedReply(asking, reply, guard.notice.strip(), keep)

    async def close() -> None:
        asking.close()
        await reply.close()

    if reply.is_stream:
        return EventStream(chat_events(guarded.chunks()), close, _returned(reply))
    try:
        is_answer = reply.response.is_success
        return _like(reply, as_json(await guarded.whole()) if is_answer else await reply.read())
    finally:
        await close()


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
