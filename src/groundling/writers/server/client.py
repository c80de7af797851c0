"""Send a request on to the upstream, and read its reply as it comes."""

import logging
import os
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from time import monotonic
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2

from groundling.defaults import UPSTREAM_KEY
from groundling.errors import GroundlingError, InputError, first_line
from groundling.json_values import Row, as_json, parsed, row
from groundling.protocols.dialects import ChatDialect

logger = logging.getLogger(__name__)

PLACEHOLDER = 8  # characters; a key no longer than this is none, and may be a word
DONE = b"data: [DONE]\n\n"
KEYS = "authorization", "api-key", "x-api-key", "x-goog-api-key"  # the headers that hold one
AZURE = "openai/"  # its routes begin so
_TIMEOUT = httpx2.Timeout(600, connect=10)  # seconds of silence, as OpenAI's clients allow
_MAY_BE_OURS = 400, 403, 422  # refusals that the log-probabilities may have caused
_ABOUT_OURS = re.compile(rb"logprob|requested parameters", re.I)  # the latter is OpenRouter's 404
_REMEMBERED, _KINDS = 600, 256  # for how many seconds, and for how many kinds of request
_EVENT_END = re.compile(rb"\r?\n\r?\n")


class UpstreamError(GroundlingError):
    """It couldn't be reached, or broke off."""

    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(message)
        self.status = status


class ServerEvent(NamedTuple):
    raw: bytes
    record: Row | None  # its data, if that is a JSON object

    @property
    def is_done(self) -> bool:
        return self.raw.split() in ([b"data:", b"[DONE]"], [b"data:[DONE]"])

    @property
    def is_malformed(self) -> bool:
        """Has it data that can't be read? Comments and empty events keep a connection alive."""
        return self.record is None and _data(self.raw).strip() not in (b"", b"{}", b"[DONE]")

    def holding(self, record: Row) -> bytes:
        """The same event, with other data."""
        others = [line for line in self.raw.splitlines() if line and not line.startswith(b"data:")]
        return b"\n".join([*others, b"data: " + as_json(record), b"\n"])


@dataclass(frozen=True)
class UpstreamReply:
    """Whoever gets it must close it."""

    upstream: "Upstream"
    response: httpx2.Response
    has_ours: bool = False  # it was asked for more than the client wanted

    @property
    def is_stream(self) -> bool:
        kind = self.response.headers.get("content-type", "")
        return self.response.is_success and kind.startswith("text/event-stream")

    async def read(self) -> bytes:
        """Servers quote a key that they reject, and the operator's is no client's business."""
        with self.upstream.explained():
            content = await self.response.aread()
        if self.response.is_success:
            return content
        return without_key(content.decode("latin-1"), self.upstream.key).encode("latin-1")

    async def events(self) -> AsyncIterator[ServerEvent]:
        rest = b""
        with self.upstream.explained():
            async for data in self.response.aiter_bytes():
                *whole, rest = _EVENT_END.split(rest + data)
                for each in whole:
                    yield _event(each)
        if (last := _event(rest.strip())).record or last.is_done:
            yield last

    async def records(self) -> AsyncIterator[Row | None]:
        """Yield a stream's records, or the whole reply. None stands for a malformed one."""
        if self.is_stream:
            async for event in self.events():
                if event.record or event.is_malformed:
                    yield event.record
        elif (record := parsed(content := await self.read())) and self.response.is_success:
            yield record
        else:
            raise self._refusal(record, content)

    def _refusal(self, record: Row | None, content: bytes) -> GroundlingError:
        status, cure = self.response.status_code, ""
        if status in (401, 403):
            cure = f" Set {UPSTREAM_KEY} to a key that it takes."
        elif status in (200, 404):
            cure = " Check the writer's name, and the URL; it usually ends in /v1."
        said = (
            complaint(record) if record else first_line(Exception(content.decode(errors="replace")))
        )
        message = f"The upstream answered {status}: {said.rstrip('.')}.{cure}"
        return InputError(message) if status in (400, 404, 422) else UpstreamError(message)

    async def close(self) -> None:
        await self.response.aclose()


def complaint(record: Row) -> str:
    error = record.get("error") or record
    return first_line(Exception(row(error).get("message") or error))


def _event(raw: bytes) -> ServerEvent:
    return ServerEvent(raw + b"\n\n", parsed(_data(raw)))


def _data(event: bytes) -> bytes:
    return b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))


class Upstream:
    """Its connections belong to the event loop that first uses it. The key stays here."""

    def __init__(self, url: str, key_variable: str = UPSTREAM_KEY) -> None:
        require_plain_url(url, key_variable)
        self.url, self.key = url.rstrip("/"), os.environ.get(key_variable, "").strip()
        self._azure = re.sub(r"(/openai)?(/v1)?$", "", self.url, count=1)  # the resource's own
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64)
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))  # they would cross clients
        self._web = httpx2.AsyncClient(timeout=_TIMEOUT, limits=limits, cookies=no_cookies)
        self._refusing: dict[str, float] = {}

    async def send(
        self, route: str, body: Row | None, headers: Mapping[str, str], query: str = ""
    ) -> UpstreamReply:
        """Without a body, it is a GET. Of `headers`, the names are in lower case.

        The key goes in the header that the protocol has for it.
        """
        is_azure = route.startswith(AZURE)
        url = f"{self._azure if is_azure else self.url}/{route}"
        own = {"authorization": f"Bearer {self.key}"}
        if is_azure or "anthropic-version" in headers:
            own = {"api-key" if is_azure else "x-api-key": self.key}
        if not self.key or headers.keys() & KEYS:
            own = {}
        request = self._web.build_request(
            "GET" if body is None else "POST",
            f"{url}?{query}" if query else url,
            headers={**own, **headers, "content-type": "application/json"},
            content=None if body is None else as_json(body),
        )
        with self.explained():
            # A server may close an idle connection just as it is used again.
            with suppress(httpx2.RemoteProtocolError):
                return UpstreamReply(self, await self._web.send(request, stream=True))
            return UpstreamReply(self, await self._web.send(request, stream=True))

    async def write(
        self, dialect: ChatDialect, headers: Mapping[str, str], query: str = "", route: str = ""
    ) -> UpstreamReply:
        """With log-probabilities, unless such requests have lately been refused for them."""
        body, asking, route = dialect.required(), dialect.asking(), route or dialect.route

        async def send(sent: Row) -> UpstreamReply:
            response = (await self.send(route, sent, headers, query)).response
            return UpstreamReply(self, response, has_ours=sent != dialect.body)

        about = [body.get(key) for key in ("model", "stream", "reasoning_effort")]
        kind = repr([route, *about, bool(body.get("tools")), body.get("provider")])[:300]
        if asking == body or monotonic() < self._refusing.get(kind, 0):
            return await send(body)
        if (reply := await send(asking)).response.is_success:
            return reply
        try:
            is_named = _ABOUT_OURS.search(await reply.read())
        finally:
            await reply.close()
        if not (is_named or reply.response.status_code in _MAY_BE_OURS):
            return reply
        reply = await send(body)
        if reply.response.is_success:
            if kind not in self._refusing:
                logger.info("The upstream refuses log-probabilities for %.80r.", body.get("model"))
            self._refusing = dict([*self._refusing.items()][-_KINDS:])
            self._refusing[kind] = monotonic() + _REMEMBERED
        return reply

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except httpx2.ConnectError as error:
            message = f"Can't reach the upstream at {self.url}. Check that it is up."
            raise UpstreamError(message) from error
        except httpx2.TimeoutException as error:
            raise UpstreamError("The upstream took too long to answer.", 504) from error
        except httpx2.HTTPError as error:
            reason = without_key(first_line(error), self.key)
            raise UpstreamError(f"The upstream broke off: {reason}") from error

    async def close(self) -> None:
        await self._web.aclose()


def without_key(text: str, key: str) -> str:
    """Servers quote a key that they reject."""
    return text.replace(key, "[key]") if len(key) > PLACEHOLDER else text


def require_plain_url(url: str, key_variable: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError("An endpoint's URL looks like http://localhost:8080/v1.")
    if "@" in parts.netloc or parts.query:
        raise InputError(
            "An endpoint's URL is shown and stored, so it can't hold a password or a query. "
            f"Put the key in {key_variable}."
        )
