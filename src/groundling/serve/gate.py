"""What a request must pass before any route sees it: its host, origin, key and size."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from secrets import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from groundling.serve.refusals import Refusal
from groundling.serve.settings import Access, Limits, is_address, is_loopback

_PUBLIC = ("/", "/health", "/ready", "/docs", "/openapi.json")
_SILENCE, _GLANCE = 30, 0.25  # seconds that an upload may pause for, and between looks at it


class Gate:
    def __init__(
        self, app: ASGIApp, access: Access, limits: Limits, is_stopping: Callable[[], bool]
    ) -> None:
        self._app, self._access, self._body_bytes = app, access, limits.body_bytes
        self._is_stopping = is_stopping
        own = [access.host, *([] if access.is_local else [socket.gethostname()])]
        self._hosts = {name.lower() for name in (*own, *map(_hostname, access.hosts))}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._admit(headers, scope["path"])
            unread = [await self._body(headers, receive)] if scope["method"] == "POST" else []
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        has_begun = False

        async def noting(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            return await self._app(scope, again, noting)
        except asyncio.CancelledError:  # a shutdown's deadline has passed
            if not self._is_stopping():
                raise
            if not has_begun:
                await Refusal("The server is shutting down.", 503).response()(scope, receive, send)

    def _admit(self, headers: Headers, path: str) -> None:
        access, host, origin = self._access, headers.get("host", ""), headers.get("origin")
        name = _hostname(host)
        # A site can point its own name at this server, but it can't borrow an address.
        known = is_loopback(name) or (is_address(name) and not access.is_local)
        if not (known or self._hosts & {name, "*"}):
            raise Refusal(f"This server doesn't answer to {name[:99]!r}. See --allow-host.", 403)
        allowed = {f"http://{host}", f"https://{host}", *access.origins}
        if origin is not None and not allowed & {origin, "*"}:
            raise Refusal("Pages of other sites may not call this server. See --allow-origin.", 403)
        if access.key and path not in _PUBLIC:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            given = [key if scheme.lower() == "bearer" else ""]
            given += [headers.get(name, "") for name in ("x-api-key", "api-key")]
            if not any(
                compare_digest(k.strip().encode("latin-1"), access.key.encode()) for k in given
            ):
                raise Refusal("The API key is missing or wrong.", 401, code="invalid_api_key")

    async def _body(self, headers: Headers, receive: Receive) -> Message:
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal("Send JSON, with the header `Content-Type: application/json`.", 415)
        body, more = bytearray(), True
        announced = int(headers.get("content-length", 0))
        while more and max(announced, len(body)) <= self._body_bytes:
            message = await self._next(receive)
            body += message.get("body", b"")
            more = message.get("more_body", False)
        if max(announced, len(body)) > self._body_bytes:
            raise Refusal(f"The body is over the limit of {self._body_bytes} bytes.", 413)
        return {"type": "http.request", "body": bytes(body), "more_body": False}

    async def _next(self, receive: Receive) -> Message:
        """An upload that isn't whole has nothing to lose, so it holds up no shutdown."""
        for _ in range(round(_SILENCE / _GLANCE)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_GLANCE):
                    message = await receive()
                if not (message.get("more_body") and self._is_stopping()):
                    return message
            if self._is_stopping():
                raise Refusal("The server is shutting down.", 503)
        raise Refusal(f"No more of the body came for {_SILENCE} seconds.", 408)


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
