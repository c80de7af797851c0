"""Do without the parameters that a server doesn't know, as some refuse the whole request."""

import logging
from collections.abc import Awaitable, Callable, Collection

from groundling.json_values import Row
from groundling.writers.server.client import UpstreamReply

logger = logging.getLogger(__name__)

_SWITCHES = {"chat_template_kwargs", "reasoning_effort"}
_ODDS = {"logprobs", "top_logprobs"}  # neither is valid without the other


def thinking_parameters(thinking: bool | None) -> Row:
    """Both of the ways in which servers are told whether to think."""
    if thinking is None:
        return {}
    told: Row = {"chat_template_kwargs": {"enable_thinking": thinking}}
    return told if thinking else told | {"reasoning_effort": "none"}


class Negotiation:
    """Finds out which parameters a server takes, until it has answered once.

    The switches for thinking may be left out, and so may those in `optional`.
    """

    def __init__(
        self, send: Callable[[Row], Awaitable[UpstreamReply]], optional: Collection[str] = ()
    ) -> None:
        self._send, self._optional = send, {*optional, *_SWITCHES}
        self._refused: set[str] = set()
        self.is_settled = False

    async def send(
        self, body: Row, is_final: Callable[[str], object] = lambda _: False
    ) -> UpstreamReply:
        """`is_final` tells the complaints that aren't about parameters."""
        while True:
            sent = {name: value for name, value in body.items() if name not in self._refused}
            if "max_tokens" in self._refused:
                sent["max_completion_tokens"] = body["max_tokens"]
            reply = await self._send(sent)
            self.is_settled |= reply.response.is_success
            if self.is_settled or reply.response.status_code not in (400, 422):
                return reply
            complaint = (await reply.read()).decode(errors="replace")
            if is_final(complaint) or not self._do_without(sent, complaint):
                return reply

    def _do_without(self, sent: Row, complaint: str) -> bool:
        """Give up what the server complains of, or else what it is least likely to know."""
        optional = self._optional & sent.keys()
        named = {name for name in optional if name in complaint}
        if "max_tokens" in sent and "max_completion_tokens" in complaint:
            named.add("max_tokens")
        named = named or optional & _SWITCHES
        if not named or named & _ODDS:
            named |= optional & _ODDS
        if shown := sorted(named - {"max_tokens"}):
            logger.info("The endpoint doesn't take %s, so its default holds.", " or ".join(shown))
        self._refused |= named
        return bool(named)
