"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from typing import TypeVar

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from groundling.errors import GroundlingError
from groundling.report.api import api_page
from groundling.report.pages import live_page
from groundling.runs import Row
from groundling.serve.exchange import Exchange
from groundling.serve.gate import Gate
from groundling.serve.metrics import Counting, Metrics
from groundling.serve.refusals import Refusal, invalid
from groundling.serve.replies import Responder
from groundling.serve.requests import Chat, Check, Completion, Tracing
from groundling.serve.service import Service
from groundling.serve.settings import Access
from groundling.serve.worker import Worker

T = TypeVar("T")

_HUNG_UP = 499  # as nginx logs it; nobody is left to receive it
_UNFRAMED = {"Content-Security-Policy": "frame-ancestors 'none'"}


def build_app(service: Service, access: Access) -> FastAPI:
    worker = Worker(service.setup, service.limits)
    metrics = Metrics(worker.scheduler)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(worker):
            yield

    app = FastAPI(
        title="groundling",
        summary="OpenAI's routes, with a risk and a source for each token and sentence.",
        version=version("groundling"),
        docs_url=None,  # FastAPI's own pages load scripts from a CDN
        redoc_url=None,
        lifespan=lifespan,
    )
    _add_work(app, service, worker, metrics)
    _add_information(app, service, metrics)
    for kind in Refusal, GroundlingError, RequestValidationError, HTTPException, Exception:
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Gate, access=access, body_bytes=service.limits.body_bytes)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    app.add_middleware(Counting, metrics=metrics)
    return app


def _add_work(app: FastAPI, service: Service, worker: Worker, metrics: Metrics) -> None:
    async def generate(body: Chat | Completion, request: Request) -> Response:
        requests = await run_in_threadpool(service.requests, body)
        exchange = Exchange(worker, requests, service.name, body.groundling.evidence)
        reply = Responder(body, requests, service.name, metrics)
        if body.stream:
            return _Events(reply.chunks(exchange.updates()), exchange)
        with closing(exchange):
            return await _while_connected(request, reply.whole(exchange.updates()))

    @app.post("/v1/chat/completions")
    async def chat(body: Chat, request: Request) -> Response:
        """Answer chat messages. Each choice has its scores in `groundling`."""
        return await generate(body, request)

    @app.post("/v1/completions")
    async def complete(body: Completion, request: Request) -> Response:
        """Go on from a text, without the chat template."""
        return await generate(body, request)

    @app.post("/v1/check")
    async def check(body: Check, request: Request) -> Response:
        """Score an answer that exists already."""
        work = await run_in_threadpool(service.check, body)
        return await _while_connected(request, worker.aside(work))

    @app.post("/v1/trace")
    async def trace(body: Tracing, request: Request) -> Response:
        """Find which states decide the next token."""
        work = await run_in_threadpool(service.trace, body)
        return await _while_connected(request, worker.aside(work))


def _add_information(app: FastAPI, service: Service, metrics: Metrics) -> None:
    card = {"id": service.name, "object": "model", "created": int(time.time())}
    card |= {"owned_by": "groundling", "groundling": service.describe()}

    @app.get("/v1/models")
    async def models() -> Row:
        """The one model, with its thresholds, guards and limits in `groundling`."""
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Row:
        """The same, by name."""
        service.require_served(name)
        return card

    @app.get("/health")
    async def health() -> Row:
        """It answers once the model is loaded, and needs no key."""
        return {"status": "ok"}

    @app.get("/metrics")
    async def measure() -> Response:
        """Counts, risks and times, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(live_page(), headers=_UNFRAMED)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(api_page(app.openapi()), headers=_UNFRAMED)


class _Events(StreamingResponse):
    """It ends its exchange when the client hangs up, even while there is nothing to send."""

    def __init__(self, chunks: AsyncIterator[str], exchange: Exchange) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(chunks, headers=headers, media_type="text/event-stream")
        self._exchange = exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(self._exchange):
            if sent := await _unless_hung_up(receive, self.stream_response(send)):
                sent.result()


async def _while_connected(request: Request, work: Awaitable[Row]) -> Response:
    done = await _unless_hung_up(request.receive, work)
    return JSONResponse(done.result()) if done else Response(status_code=_HUNG_UP)


async def _unless_hung_up(receive: Receive, work: Awaitable[T]) -> asyncio.Future[T] | None:
    """The body has been read, so the next message can only be that the client has left."""
    task, left = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([task, left], return_when=asyncio.FIRST_COMPLETED)
        return task if task.done() else None
    finally:
        task.cancel()
        left.cancel()


def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return invalid(error.errors()[0]).response()
    if isinstance(error, HTTPException):
        return Refusal(f"{error.detail}. /docs lists the routes.", error.status_code).response()
    return Refusal.of(error).response()
