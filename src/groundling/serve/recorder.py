"""Tell the metrics, the log and the telemetry of each exchange, once."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import uuid4

from groundling.answer import CONTEXT, RETRIEVED
from groundling.conversation import Conversation, NamedDocument, as_sent
from groundling.errors import GroundlingError
from groundling.files.exchanges import REFUSED, UNFINISHED, UPSTREAM_FAILED
from groundling.json_values import Row, row
from groundling.protocols.shown import Shown
from groundling.serve.log import ExchangeLog
from groundling.serve.metrics import Metrics
from groundling.serve.outcome import Outcome
from groundling.serve.refusals import Refusal
from groundling.serve.telemetry import Telemetry
from groundling.writers.server.client import KEYS, UpstreamError

LEFT_EARLY = "The client hung up, or the server stopped, before the reply's end."
_TRACE = re.compile(r"[\da-f]{2}-([\da-f]{32})-")
_REQUEST_IDS = "x-request-id", "request-id", "apim-request-id"


@dataclass(frozen=True)
class Sinks:
    metrics: Metrics
    log: ExchangeLog | None = None
    telemetry: Telemetry | None = None


class Recorder:
    """One for each request. `shown` gives a choice's prompt, for when it wasn't scored."""

    def __init__(
        self,
        sinks: Sinks,
        headers: Mapping[str, str],
        body: Row,
        shown: Callable[[int], Shown],
        scoring: Row,
    ) -> None:
        self.metrics, self._sinks, self._headers, self._body = sinks.metrics, sinks, headers, body
        self._shown, self._scoring, self._began = shown, scoring, time.time_ns()
        self._request_id, self._has_recorded = "", False
        self.written: Callable[[], str] = str  # the answer so far, should it get no result
        self.name_request(headers)

    def name_request(self, headers: Mapping[str, str]) -> None:
        """Take the request's id from the first headers that have one."""
        found = next(filter(None, map(headers.get, _REQUEST_IDS)), "")
        self._request_id = self._request_id or found[:200]

    def add(self, outcome: Outcome) -> None:
        sinks, self._has_recorded = self._sinks, True
        self._request_id = self._request_id or uuid4().hex
        self.metrics.count(outcome)
        keys = [self._headers.get(name, "").rpartition(" ")[2] for name in KEYS]
        if sinks.log and not sinks.log.add(self._row(outcome), keys):
            self.metrics.lost_lines.inc()
        if sinks.telemetry:
            prompt = self._shown(outcome.choice).messages if sinks.telemetry.has_text else []
            sinks.telemetry.add(outcome, self._headers, self._began, self._request_id, prompt)

    def fail(self, failure: str, error: str) -> None:
        """Record that the exchange has no result, unless it has been recorded."""
        if not self._has_recorded:
            self.add(Outcome(text=self.written(), failure=failure, error=error))

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except (Refusal, GroundlingError) as error:
            failure = UPSTREAM_FAILED if isinstance(error, UpstreamError) else REFUSED
            self.fail(failure, Refusal.of(error).message)
            raise

    def close(self) -> None:
        self.fail(UNFINISHED, LEFT_EARLY)

    def _row(self, outcome: Outcome) -> Row:
        body, answer = self._body, outcome.answer
        if conversation := outcome.conversation:
            given = {"prompt": as_sent(conversation.messages), "context": _context(conversation)}
        else:
            shown = self._shown(outcome.choice)
            given = {"prompt": shown.messages, "context": shown.documents}
        result: Row = {"answer": outcome.text, "error": outcome.error}
        if answer:
            result = answer.to_dict() | {"answer": answer.text, "unchecked": answer.unchecked}
        trace = _TRACE.match(self._headers.get("traceparent", ""))
        return result | {
            "id": outcome.id,
            "model": outcome.model or body.get("model"),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "request_id": self._request_id,
            "trace_id": trace and trace[1],
            "user": user_of(body),
            "metadata": body.get("metadata") or None,
            "reason": outcome.reason,
            "scoring": self._scoring,
            **given,
        }


def user_of(body: Row) -> object:
    named = body.get("user") or body.get("safety_identifier")
    return named or row(body.get("metadata")).get("user_id")


def _context(conversation: Conversation) -> list[object]:
    """The documents that the messages don't hold, with a blank for each number that was skipped."""
    texts, origins = conversation.numbered, {s.document: s.origin for s in conversation.sources}
    given = [
        texts.get(number, "")
        for number in range(conversation.next_number)
        if origins.get(number, CONTEXT) in (CONTEXT, RETRIEVED)
    ]
    return [{"text": d, "id": d.name} if isinstance(d, NamedDocument) else d for d in given]
