"""A model behind an OpenAI-compatible endpoint."""

import hashlib
import json
import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from groundling.errors import GroundlingError, InputError, missing_extra
from groundling.json_values import text_of
from groundling.text.reasoning import without_reasoning

logger = logging.getLogger(__name__)

KEY_VARIABLE = "OPENAI_API_KEY"
PLACEHOLDER = 8  # characters; a key no longer than this is none, and may be a word
RETRIES = 6  # the client backs off between them, for as long as `Retry-After` asks
# Servers differ in which of these they know, and some refuse those that they don't.
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
_THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
_THIS_REQUEST_ALONE = re.compile(r"context.(?:length|size|window)|content.(?:filter|policy)", re.I)

_ALTERNATIVES = {"logprobs": True, "top_logprobs": 5}

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class EndpointReply:
    text: str
    first: dict[str, float] = field(default_factory=dict)  # log p of the likeliest first tokens


class Endpoint:
    """Sends chat requests, a few at a time. The key comes from the environment, and stays here."""

    def __init__(
        self, base_url: str, model: str, concurrency: int, thinking: bool, odds: bool = False
    ) -> None:
        """With `odds`, replies hold their first token's alternatives, if the server gives them."""
        try:
            import openai
        except ImportError:
            raise missing_extra("the openai package", "lab") from None
        require_plain_url(base_url, KEY_VARIABLE)
        self.base_url, self.model, self._concurrency = base_url.rstrip("/"), model, concurrency
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._client = openai.OpenAI(
            base_url=self.base_url, api_key=self._key or "none", max_retries=RETRIES
        )
        self._switches: dict[str, Any] = _THINKING if thinking else _NO_THINKING
        self._odds = _ALTERNATIVES if odds else {}
        self._refused: set[str] = set()
        self._answered = False

    def reply(
        self, requests: Sequence[tuple[str, Messages]], max_tokens: int, journal: Path
    ) -> list[EndpointReply | InputError]:
        """Replies to named requests. Each goes into `journal` as it arrives, and is paid for once.

        A request that the server can't take gets an error in its place. Any other fault is raised.
        """
        keys = [json.dumps([self.model, max_tokens, messages]) for _, messages in requests]
        keys = [hashlib.sha256(key.encode()).hexdigest() for key in keys]
        results: dict[str, EndpointReply | InputError] = {**_read_journal(journal)}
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
                entry = [key, reply.text, reply.first] if reply.first else [key, reply.text]
                with lock, journal.open("a", encoding="ascii") as file:
                    file.write("\n" + json.dumps(entry))  # a new line, after a torn one too

        waiting = list(missing)
        if waiting and not self._answered:  # find out alone which parameters the server takes
            send(waiting.pop(0))
        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                list(pool.map(send, waiting))
            finally:
                failed.set()  # after Ctrl-C, only those in flight finish
        return [results[key] for key in keys]

    def _send(self, name: str, messages: Any, max_tokens: int) -> EndpointReply | InputError:
        import openai

        while True:
            limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
            optional = {limit: max_tokens, "temperature": 0, **self._switches, **self._odds}
            optional = {key: value for key, value in optional.items() if key not in self._refused}
            with self._explained(name):
                try:
                    response = self._client.chat.completions.with_raw_response.create(
                        model=self.model, messages=messages, extra_body=optional
                    )
                except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                    if _THIS_REQUEST_ALONE.search(error.message):
                        return InputError(f"The endpoint refuses it: {self._quote(error.message)}")
                    if self._answered or not self._do_without(optional, error.message):
                        raise
                    continue
            text, self._answered = self._content(response.text, name), True
            if _is_all_thinking(response.text, text):
                return InputError(
                    f"Thinking used up all {max_tokens} tokens, so there is no answer. "
                    "Raise --max-new-tokens, or use a model that thinks less."
                )
            return EndpointReply(text, _first_tokens(response.text))

    def _do_without(self, sent: dict[str, Any], complaint: str) -> bool:
        """Give up the parameters that a server complains of. Were there any?"""
        named = {key for key in sent if key in complaint and key != "max_completion_tokens"}
        named = named or sent.keys() & self._switches.keys()
        if not named or named & self._odds.keys():  # neither of these is valid without the other
            named |= sent.keys() & self._odds.keys()
        if shown := sorted(named - {"max_tokens"}):
            logger.info("The endpoint doesn't take %s, so its default holds.", " or ".join(shown))
        self._refused |= named
        return bool(named)

    def _content(self, body: str, name: str) -> str:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = json.loads(body)["choices"][0]["message"]
            # There is no content where the model refuses, or spends every token on thinking.
            text = text_of(message.get("content") or message.get("refusal") or "")
            if text is not None:
                return without_key(text, self._key)
        raise GroundlingError(
            f"{self.base_url} answered the request for {name} with no chat completion: "
            f"{self._quote(body)!r}. Check --base-url; it usually ends in /v1."
        )

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        import openai

        try:
            yield
        except openai.APIError as error:
            problem, cure = self._quote(error.message), "Run the same command again to go on."
            if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
                cure = f"Set {KEY_VARIABLE} to a key that it takes."
            elif isinstance(error, openai.NotFoundError):
                cure = "Check --model, and --base-url; it usually ends in /v1."
            elif isinstance(error, openai.APIConnectionError):
                cure = "Check that it is up, and run the same command again to go on."
            raise GroundlingError(
                f"The request for {name} to {self.base_url} failed: {problem.rstrip('.')}. {cure}"
            ) from None

    def _quote(self, text: str) -> str:
        return without_key(text, self._key).strip().partition("\n")[0][:300]


def without_key(text: str, key: str) -> str:
    """Servers quote a key that they reject."""
    return text.replace(key, "[key]") if len(key) > PLACEHOLDER else text


def _is_all_thinking(body: str, text: str) -> bool:
    """Did the limit of tokens come before any answer?"""
    is_cut_off = json.loads(body)["choices"][0].get("finish_reason") == "length"
    return is_cut_off and not without_reasoning(text).strip()


def _first_tokens(body: str) -> dict[str, float]:
    with suppress(ValueError, LookupError, TypeError):
        found = json.loads(body)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        return {str(each["token"]): float(each["logprob"]) for each in found}
    return {}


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


def _read_journal(path: Path) -> dict[str, EndpointReply]:
    replies = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):  # torn by a kill
            key, *reply = json.loads(line)
            replies[key] = EndpointReply(*reply)
    return replies
