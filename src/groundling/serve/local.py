"""The routes of a model that runs here."""

import time
from contextlib import AsyncExitStack, closing
from functools import partial
from uuid import uuid4

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response

from groundling.conversation import as_sent
from groundling.json_values import Row
from groundling.protocols.shown import Shown
from groundling.serve.connection import EventStream, as_events, while_connected
from groundling.serve.exchange import Exchange, Requests
from groundling.serve.recorder import Recorder, Sinks
from groundling.serve.replies import ReplyShape, Responder
from groundling.serve.requests import Chat, Check, Completion, Labelled, Responses, Tracing
from groundling.serve.responses import ResponseWriter, as_chat
from groundling.serve.service import Service, guard_of
from groundling.serve.worker import Worker
from groundling.text.calls import CallFilter


def add_routes(service: Service, app: FastAPI, sinks: Sinks, cleanup: AsyncExitStack) -> None:
    worker = cleanup.enter_context(closing(Worker(service.setup, service.limits)))
    sinks.metrics.follow(worker.scheduler)
    card = {"id": service.name, "object": "model", "created": int(time.time())}
    card |= {"owned_by": "groundling", "groundling": service.describe()}

    async def start(body: Chat | Completion, request: Request) -> tuple[Exchange, Responder]:
        guard = guard_of(body.groundling.guard, service.limits, service.search)
        requests = await run_in_threadpool(service.requests, body, guard)
        about = body.model_dump(include={*Labelled.model_fields}) | {"model": service.name}
        scoring, shown = (
            service.setup.at(body.groundling.threshold).scoring,
            partial(_shown, body, requests),
        )
        recorder = Recorder(sinks, request.headers, about, shown, scoring)
        with recorder.failures():
            exchange = Exchange(
                worker, requests, guard, service.name, body.groundling.evidence, recorder
            )
        return exchange, _responder(body, requests, service.name, recorder)

    async def generate(body: Chat | Completion, request: Request) -> Response:
        exchange, reply = await start(body, request)
        if body.stream:
            return EventStream(as_events(reply.chunks(exchange.updates())), exchange.close)
        with closing(exchange):
            return await while_connected(request, reply.whole(exchange.updates()))

    @app.post("/v1/chat/completions")
    async def chat(body: Chat, request: Request) -> Response:
        """Answer chat messages. Each choice has its scores in `groundling`."""
        return await generate(body, request)

    @app.post("/v1/completions")
    async def complete(body: Completion, request: Request) -> Response:
        """Go on from a text, without the chat template."""
        return await generate(body, request)

    @app.post("/v1/responses")
    async def respond(body: Responses, request: Request) -> Response:
        """The same as chat, in that route's shape. The response has its scores in `groundling`."""
        exchange, reply = await start(as_chat(body), request)
        writer, chunks = ResponseWriter(body), reply.chunks(exchange.updates())
        if body.stream:
            return EventStream(writer.stream(chunks), exchange.close)
        with closing(exchange):
            return await while_connected(request, writer.whole(chunks))

    @app.post("/v1/check")
    async def check(body: Check, request: Request) -> Response:
        """Score an answer that exists already."""
        work = await run_in_threadpool(service.check, body)
        return await while_connected(request, worker.aside(work))

    @app.post("/v1/trace")
    async def trace(body: Tracing, request: Request) -> Response:
        """Find which states decide the next token."""
        work = await run_in_threadpool(service.trace, body)
        return await while_connected(request, worker.aside(work))

    @app.get("/v1/models")
    async def models() -> Row:
        """The one model, with its thresholds, guards and limits in `groundling`."""
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Row:
        """The same, by name."""
        service.require_served(name)
        return card


def _shown(body: Chat | Completion, requests: Requests, choice: int) -> Shown:
    messages = requests[choice // body.n][0].conversation.messages
    return Shown(as_sent(messages), [*body.groundling.context])


def _responder(
    body: Chat | Completion, requests: Requests, name: str, recorder: Recorder
) -> Responder:
    is_chat, call_filter = isinstance(body, Chat), None
    if isinstance(body, Chat) and (calls := requests[0][0].prompt.calls):
        call_filter = partial(CallFilter, calls, {each.name for each in body.callable})
    has_logprobs = body.logprobs is not None and body.logprobs is not False
    has_usage = bool(body.stream_options and body.stream_options.include_usage)
    shape = ReplyShape(is_chat, body.stream, has_logprobs, has_usage, call_filter)
    prefix = "chatcmpl" if is_chat else "cmpl"
    head = {"id": f"{prefix}-{uuid4().hex}", "created": int(time.time()), "model": name}
    read = sum(len(alike[0].prompt.ids) for alike in requests)
    recorder.metrics.prompt_tokens.inc(read)

    def usage(written: int) -> Row:
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    return Responder(shape, lambda: head, usage, recorder)
