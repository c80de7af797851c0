"""Errors, in the shape that OpenAI's and Anthropic's clients expect."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from groundling.answer import OVERLOADED
from groundling.errors import GroundlingError, InputError, NotScoredError, WindowError
from groundling.files.exchanges import NO_SIGNAL
from groundling.scoring.verdict import UnscoredError
from groundling.writers.server.client import UpstreamError

logger = logging.getLogger(__name__)

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_HEADERS |= dict.fromkeys([408, 503], {"Connection": "close"})  # noqa: RUF024


@dataclass(eq=False)
class Refusal(Exception):
    message: str
    status: int = 400
    param: str | None = None
    code: str | None = None

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        if isinstance(error, Refusal):
            return error
        if isinstance(error, UpstreamError):
            return cls(str(error), error.status, code="upstream_failed")
        if isinstance(error, NotScoredError):
            return cls(str(error), 429 if error.reason == OVERLOADED else 400, code=error.reason)
        if isinstance(error, UnscoredError):
            return cls(str(error), code=NO_SIGNAL)
        if isinstance(error, WindowError):
            return cls(str(error), code="context_length_exceeded")
        if isinstance(error, GroundlingError):
            return cls(str(error), 400 if isinstance(error, InputError) else 500)
        return cls(f"The server failed ({type(error).__name__}). Its log says more.", 500)

    def body(self) -> dict[str, Any]:
        usual = "invalid_request_error" if self.status < 500 else "server_error"
        about = {"type": _TYPES.get(self.status, usual), "param": self.param, "code": self.code}
        return {"type": "error", "error": {"message": self.message, **about}}

    def response(self) -> Response:
        headers = _HEADERS.get(self.status)
        return Response(json.dumps(self.body()), self.status, headers, "application/json")


def busy() -> Refusal:
    return Refusal("The server's queue is full. Try again shortly.", 429, code="queue_full")


def invalid(problem: Mapping[str, Any]) -> Refusal:
    """From one of pydantic's errors."""
    if problem["type"] == "json_invalid":
        return Refusal(f"The body isn't JSON: {problem['ctx']['error']}.")
    param = ".".join(map(str, problem["loc"][1:]))[:200]
    if problem["type"] == "extra_forbidden":
        return Refusal(f"`{param}` isn't supported.", 400, param, "unsupported_parameter")
    message = problem["msg"].removeprefix("Value error, ")
    return Refusal(f"`{param or 'body'}`: {message}.", 400, param or None)


def explanation(error: Exception) -> str:
    """Why scoring failed, for a reply that goes out without it."""
    if not isinstance(error, GroundlingError):
        logger.error("Scoring failed: %r", error)
    return Refusal.of(error).message
