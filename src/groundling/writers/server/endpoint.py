"""A model behind an OpenAI-compatible endpoint."""

import asyncio
import hashlib
import json
import random
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from groundling.errors import GroundlingError, InputError
from groundling.json_values import Row, parsed, text_of
from groundling.protocols.dialects import ChatDialect
from groundling.text.reasoning import without_reasoning
from groundling.writers.server.client import (
    Upstream,
    UpstreamError,
    UpstreamReply,
    complaint,
    without_key,
)
from groundling.writers.server.connection import Connection
from groundling.writers.server.parameters import Negotiation, thinking_parameters

KEY_VARIABLE = "OPENAI_API_KEY"
RETRIES = 6
_PASSING = 408, 409, 429  # statuses that are worth another try, besides those from 500 on
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED = 0.5, 8, 60  # seconds
_THIS_REQUEST_ALONE = re.compile(r"context.(?:length|size|window)|content.(?:filter|policy)", re.I)
_AGAIN = "Run the same command again to go on."
_ALTERNATIVES = {"logprobs": True, "top_logprobs": 5}

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Flags:
    """How the user names the endpoint, its model and its key."""

    url: str = "--base-url"
    model: str = "--model"
    key_variable: str = KEY_VARIABLE

    def cure(self, status: int) -> str:
        if status in (401, 403):
            return f"Set {self.key_variable} to a key that it takes."
        if status == 404:
            return f"Check {self.model}, and {self.url}; it usually ends in /v1."
        return _AGAIN


@dataclass(frozen=True)
class EndpointReply:
    text: str
    first: dict[str, float] = field(default_factory=dict)  # log p of the likeliest first tokens
    logprobs: Sequence[Row] = ()  # of every token, as the protocol has them


class Endpoint:
    """Sends chat requests, a few at a time. The key comes from the environment, and stays here."""

    def __init__(
        self,
        base_url: str,
        model: str,
        concurrency: int,
        thinking: bool,
        odds: bool = False,
        flags: Flags | None = None,
        logprobs: bool = False,
    ) -> None:
        """With `odds`, replies hold their first token's alternatives, if the server gives them.

        With `logprobs` too, they hold those of every token.
        """
        self._flags, self._keeps_logprobs = flags or Flags(), logprobs
        self._connection = Connection(base_url, self._flags.key_variable)
        self._upstream, self._concurrency = self._connection.upstream, concurrency
        self.base_url, self.model = self._upstream.url, model
        self._parameters = {"temperature": 0, **thinking_parameters(thinking)}
        self._parameters |= _ALTERNATIVES if odds else {}
        self._negotiation = Negotiation(partial(_send_patiently, self._upstream), self._parameters)

    def reply(
        self, requests: Sequence[tuple[str, Messages]], max_tokens: int, journal: Path
    ) -> list[EndpointReply | InputError]:
        """Replies to named requests. Each goes into `journal` as it arrives, and is paid for once.

        A request that the server can't take gets an error in its place. Any other fault is raised.
        """
        keys = [json.dumps([self.model, max_tokens, messages]) for _, messages in requests]
        keys = [hashlib.sha256(key.encode()).hexdigest() for key in keys]
        results: dict[str, EndpointReply | InputError] = {
            key: reply
            for key, reply in _read_journal(journal).items()
            if reply.logprobs or not self._keeps_logprobs  # the server may give them by now
        }
        missing = {
            k: request for k, request in zip(keys, requests, strict=True) if k not in results
        }
        lock, failed = threading.Lock(), threading.Event()

        def send(key: str) -> None:
            if failed.is_set():
                return
            try:
                results[key] = reply = self._send(*missing[key], max_tokens)
            except BaseException:
                failed.set()
                raise
            if isinstance(reply, EndpointReply):
                entry = [key, reply.text, reply.first, reply.logprobs]
                entry = entry[: 4 if reply.logprobs else 3 if reply.first else 2]
                with lock, journal.open("a", encoding="ascii") as file:
                    file.write("\n" + json.dumps(entry))  # a new line, after a torn one too

        waiting = list(missing)
        if (
            waiting and not self._negotiation.is_settled
        ):  # find out alone which parameters the server takes
            send(waiting.pop(0))
        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                list(pool.map(send, waiting))
            finally:
                failed.set()  # after Ctrl-C, only those in flight finish
        return [results[key] for key in keys]

    def _send(self, name: str, messages: Messages, max_tokens: int) -> EndpointReply | InputError:
        body = {"model": self.model, "messages": messages, "max_tokens": max_tokens}
        try:
            reply = self._connection.wait(
                self._negotiation.send(body | self._parameters, _THIS_REQUEST_ALONE.search)
            )
        except UpstreamError as error:
            raise self._failure(name, str(error), _AGAIN) from None
        status, content = reply.response.status_code, reply.response.text
        if not reply.response.is_success:
            said = self._quote(
                complaint(record) if (record := parsed(content.encode())) else content
            )
            if status in (400, 422) and _THIS_REQUEST_ALONE.search(content):
                return InputError(f"The endpoint refuses it: {said}")
            raise self._failure(name, f"{status}, {said}", self._flags.cure(status))
        text = self._content(content, name)
        if _is_all_thinking(content, text):
            return InputError(
                f"Thinking used up all {max_tokens} tokens, so there is no answer. "
                "Raise --max-new-tokens, or use a model that thinks less."
            )
        deltas = ChatDialect(body | self._parameters).deltas(json.loads(content))
        logprobs = next(deltas).logprobs if self._keeps_logprobs else ()
        return EndpointReply(text, _first_tokens(content), logprobs)

    def close(self) -> None:
        self._connection.close()

    def _failure(self, name: str, problem: str, cure: str) -> GroundlingError:
        return GroundlingError(
            f"The request for {name} to {self.base_url} failed: {problem.rstrip('.')}. {cure}"
        )

    def _content(self, body: str, name: str) -> str:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = json.loads(body)["choices"][0]["message"]
            # There is no content where the model refuses, or spends every token on thinking.
            text = text_of(message.get("content") or message.get("refusal") or "")
            if text is not None:
                return without_key(text, self._upstream.key)
        raise GroundlingError(
            f"{self.base_url} answered the request for {name} with no chat completion: "
            f"{self._quote(body)!r}. Check {self._flags.url}; it usually ends in /v1."
        )

    def _quote(self, text: str) -> str:
        return without_key(text, self._upstream.key).strip().partition("\n")[0][:300]


async def _send_patiently(upstream: Upstream, body: Row) -> UpstreamReply:
    """Send a request and read its reply, and try again while the server is busy or down."""

    async def send() -> UpstreamReply:
        reply = await upstream.send(ChatDialect.route, body, {})
        await reply.read()
        return reply

    for attempt in range(RETRIES):
        pause = min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.75, 1)
        with suppress(UpstreamError, ValueError):  # the latter, of a `Retry-After` that is a date
            response = (reply := await send()).response
            if response.status_code < 500 and response.status_code not in _PASSING:
                return reply
            pause = min(float(response.headers.get("retry-after", pause)), _LONGEST_ASKED)
        await asyncio.sleep(pause)
    return await send()


def _is_all_thinking(body: str, text: str) -> bool:
    """Did the limit of tokens come before any answer?"""
    is_cut_off = json.loads(body)["choices"][0].get("finish_reason") == "length"
    return is_cut_off and not without_reasoning(text).strip()


def _first_tokens(body: str) -> dict[str, float]:
    with suppress(ValueError, LookupError, TypeError):
        found = json.loads(body)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        return {str(each["token"]): float(each["logprob"]) for each in found}
    return {}


def _read_journal(path: Path) -> dict[str, EndpointReply]:
    replies = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):  # torn by a kill
            key, *reply = json.loads(line)
            replies[key] = EndpointReply(*reply)
    return replies
