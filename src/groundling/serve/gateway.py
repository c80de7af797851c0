"""The routes in front of an upstream. A request goes on as it came, less our field."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from cachetools import TTLCache
from fastapi import FastAPI, Request
from fastapi.responses import Response
from pydantic import ValidationError

from groundling.engines.interruption import interruptibly
from groundling.guards.settings import Search
from groundling.json_values import Row, as_json, parsed, rows
from groundling.protocols.anthropic import MessagesDialect
from groundling.protocols.dialects import FIELD, ChatDialect, CompletionDialect
from groundling.protocols.responses import ResponsesDialect
from groundling.scoring.check import check_one, require_model_for
from groundling.scoring.setup import Setup
from groundling.serve.admission import Admission, Turn
from groundling.serve.connection import while_connected
from groundling.serve.forwarding import HOP, Forwarder, Forwarding, like
from groundling.serve.recorder import Sinks
from groundling.serve.refusals import Refusal, invalid
from groundling.serve.requests import Check, Options
from groundling.serve.service import describe, guard_of, within_documents
from groundling.serve.settings import Limits
from groundling.writers.server.client import AZURE, KEYS, Upstream

_NOT_SENT = {*HOP.split(), "host", "cookie", "origin", "referer", "expect", "accept-encoding"}
_KEPT_CHARACTERS, _KEPT_SECONDS = 2**26, 3600  # of the responses that a later one may go on from
_DEPLOYMENT = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_ABOUT = {
    ChatDialect: "As the upstream's. Each choice has its scores in `groundling`.",
    CompletionDialect: "The same, for a text to go on from.",
    ResponsesDialect: "As the upstream's. The response has its scores in `groundling`.",
    MessagesDialect: "Anthropic's. The message, or its last delta, has its scores in `groundling`.",
}
Route = Callable[[Request], Awaitable[Response]]


@dataclass(frozen=True)
class Gateway:
    """Without an upstream, it only checks answers that exist already."""

    upstream: Upstream | None
    setup: Setup
    limits: Limits
    search: Search | None = None
    forwards_key: bool = False
    is_scaled: bool | None = None  # see `ChatDialect`

    @property
    def name(self) -> str:
        return self.upstream.url if self.upstream else "the verifier"

    def describe(self) -> Row:
        card = describe(self.setup, self.limits, self.search, upstream=True)
        return card if self.upstream else card | {"guards": []}

    def add_routes(self, app: FastAPI, sinks: Sinks, cleanup: AsyncExitStack) -> None:
        setup, limits = self.setup, self.limits
        admission = Admission(
            limits.patience, limits.queue, setup.has_model or bool(setup.verification)
        )
        cleanup.callback(admission.close)
        sinks.metrics.follow_lanes(admission)

        @app.post("/v1/check")
        async def check(body: Check, request: Request) -> Response:
            """Score an answer that exists already, by the verifier or the observer."""
            return await while_connected(request, self._check(body, admission))

        if self.upstream:
            cleanup.push_async_callback(self.upstream.close)
            _UpstreamRoutes(self, self.upstream, Forwarder(setup, limits, admission, sinks)).add(
                app
            )
        else:
            card = {"id": "verifier", "object": "model", FIELD: self.describe()}
            app.get("/v1/models", name="models")(lambda: {"object": "list", "data": [card]})

    async def _check(self, body: Check, admission: Admission) -> Row:
        within_documents(body.context, "context")
        work = partial(check_one, self.setup.at(body.threshold), body.case(), body.evidence)
        size = sum(len(str(each)) for each in (body.prompt, *body.context, body.system))
        with closing(Turn(admission, size, True)) as turn:
            await turn.wait(lambda: True, len(body.answer))
            with turn.for_answer(True, len(body.answer)) as pool:
                return (await interruptibly(pool, work)).to_dict()


class _UpstreamRoutes:
    def __init__(self, gateway: Gateway, upstream: Upstream, shared: Forwarder) -> None:
        self._gateway, self._upstream, self._shared = gateway, upstream, shared
        self._kept = TTLCache[str, str](_KEPT_CHARACTERS, _KEPT_SECONDS, getsizeof=len)

    def add(self, app: FastAPI) -> None:
        def post(route: str, handle: Route, about: str) -> None:
            app.post(f"/v1/{route}", description=about, name=route)(handle)
            if not route.startswith(MessagesDialect.route):
                older = "" if route == ResponsesDialect.route else "deployments/{deployment}/"
                for path in f"/{AZURE}v1/{route}", f"/{AZURE}{older}{route}":
                    app.post(path, include_in_schema=False)(handle)

        for dialect, about in _ABOUT.items():
            post(dialect.route, self._route(partial(self._write, dialect)), about)
        for route in "embeddings", "messages/count_tokens":
            post(route, self._route(self._passed), "The upstream's, unchanged.")

        @app.get("/v1/models")
        @app.get(f"/{AZURE}models", include_in_schema=False)
        @app.get(f"/{AZURE}v1/models", include_in_schema=False)
        async def models(request: Request) -> Response:
            """The upstream's, each with the thresholds, guards and limits in `groundling`."""
            return await self._passed(request, None, self._described)

        @app.get("/v1/models/{name:path}")
        async def model(name: str, request: Request) -> Response:
            """One of them, by name."""
            if {".", ".."} & {*name.split("/")}:
                raise Refusal("There is no such model.", 404, "model", "model_not_found")
            return await self._passed(request, None, self._described)

    def _route(self, work: Callable[[Request, Row], Awaitable[Response]]) -> Route:
        async def route(request: Request) -> Response:
            if (body := parsed(await request.body())) is None:
                raise Refusal("The body isn't a JSON object with any field.")
            return await while_connected(request, work(request, body))

        return route

    async def _write(self, kind: type[ChatDialect], request: Request, body: Row) -> Response:
        gateway, options = self._gateway, self._options(body.pop(FIELD, None))
        guard = guard_of(options.guard, gateway.limits, gateway.search)
        for message in rows(body.get("messages")):  # a client may send a reply back as it got it
            message.pop(FIELD, None)
        if kind is ResponsesDialect:
            dialect: ChatDialect = ResponsesDialect(body, kept=self._kept)
        else:
            dialect = kind(body, gateway.is_scaled)
        headers, route = self._headers(request), _route_of(request)
        send = partial(self._upstream.write, headers=headers, query=request.url.query, route=route)
        return await Forwarding(self._shared, dialect, options, request.headers, send).reply(guard)

    async def _passed(
        self, request: Request, body: Row | None, change: Callable[[bytes], bytes] = bytes
    ) -> Response:
        route, headers = _route_of(request), self._headers(request)
        if body:
            body.pop(FIELD, None)
        reply = await self._upstream.send(route, body, headers, request.url.query)
        try:
            content = await reply.read()
        finally:
            await reply.close()
        return like(reply, change(content) if reply.response.is_success else content)

    def _described(self, content: bytes) -> bytes:
        if not (record := parsed(content)):
            return content
        for card in rows(record.get("data")) if "data" in record else [record]:
            card[FIELD] = self._gateway.describe()
        return as_json(record)

    def _options(self, given: object) -> Options:
        try:
            options = Options.model_validate({} if given is None else given)
        except ValidationError as error:
            problem = error.errors()[0]
            raise invalid({**problem, "loc": ("body", FIELD, *problem["loc"])}) from None
        within_documents(options.context, f"{FIELD}.context")
        require_model_for(self._gateway.setup, options.evidence)
        return options

    def _headers(self, request: Request) -> dict[str, str]:
        keys = () if self._gateway.forwards_key else KEYS
        hidden = _NOT_SENT | {"proxy-authorization", *keys}
        return {k: v for k, v in request.headers.items() if k not in hidden and v.isascii()}


def _route_of(request: Request) -> str:
    """Return the upstream's route. It is one of ours, so that a client can reach no other."""
    given = request.path_params
    if not _DEPLOYMENT.fullmatch(given.get("deployment", "none")):
        raise Refusal("There is no such deployment.", 404, "model", "DeploymentNotFound")
    path = request.scope["route"].path_format.format(
        **{k: quote(v, ":/") for k, v in given.items()}
    )
    return path.removeprefix("/v1").removeprefix("/")
