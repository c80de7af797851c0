"""Replies that end their work when the client hangs up, even while there is nothing to send."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from groundling.errors import GroundlingError
from groundling.json_values import Row, as_json
from groundling.serve.refusals import Refusal
from groundling.writers.server.client import DONE

T = TypeVar("T")

_HUNG_UP = 499  # as nginx logs it; nobody is left to receive it


class EventStream(StreamingResponse):
    def __init__(
        self,
        events: AsyncGenerator[bytes],
        close: Callable[[], Awaitable[object] | None],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        own = {"cache-control": "no-cache", "x-accel-buffering": "no"}
        super().__init__(events, headers={**(headers or {}), **own}, media_type="text/event-stream")
        self._events, self._close = events, close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with aclosing(self._events):
                if sent := await _unless_hung_up(receive, self.stream_response(send)):
                    sent.result()
        finally:
            if closing := self._close():
                await closing


async def as_events(records: AsyncIterator[Row], named: bool = False) -> AsyncGenerator[bytes]:
    """The status has gone out already, so an error is one of the events."""
    event = named_event if named else data_event
    try:
        async for record in records:
            yield event(record)
    except (Refusal, GroundlingError) as error:
        yield event(Refusal.of(error).body())
    else:
        if not named:
            yield DONE


def data_event(record: Row) -> bytes:
    return b"data: %b\n\n" % as_json(record)


def named_event(record: Row) -> bytes:
    return b"event: %b\n%b" % (record["type"].encode(), data_event(record))


async def while_connected(request: Request, work: Awaitable[Row | Response]) -> Response:
    if not (done := await _unless_hung_up(request.receive, work)):
        return Response(status_code=_HUNG_UP)
    return found if isinstance(found := done.result(), Response) else JSONResponse(found)


async def _unless_hung_up(receive: Receive, work: Awaitable[T]) -> asyncio.Future[T] | None:
    """The body has been read, so the next message can only be that the client has left."""
    task, left = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([task, left], return_when=asyncio.FIRST_COMPLETED)
        return task if task.done() else None
    finally:
        left.cancel()
        if task.cancel():
            with suppress(asyncio.CancelledError):
                await task
