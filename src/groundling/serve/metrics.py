"""What `/metrics` tells Prometheus."""

from functools import partial
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from groundling.serve.admission import Admission
from groundling.serve.outcome import Outcome
from groundling.writers.local.scheduler import Scheduler

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180)
_MOST_MODELS = 32


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, "groundling", registry=registry)

        self.requests = counter("requests", "Requests that were answered.", "route", "status")
        self.prompt_tokens = counter("prompt_tokens", "Tokens of prompts.")
        self._tokens = counter("completion_tokens", "Tokens of finished answers.")
        self._answers = counter(
            "answers", "Answers with a result.", "model", "flagged", "verdict", "reason"
        )
        self._unscored = counter("unscored", "Exchanges without a result.", "model", "reason")
        self._sentences = counter("sentences", "Sentences that were judged.", "model", "verdict")
        self._unchecked = counter(
            "unchecked_sentences", "Sentences that went unjudged.", "model", "reason"
        )
        self.lost_lines = counter(
            "log_lines_lost", "Exchanges that couldn't be written to the log."
        )
        self._models: set[str] = set()
        self._actions = counter("guard_actions", "What the guards did.", "guard", "outcome")
        self.seconds = Histogram(
            "groundling_request_seconds",
            "From a request to the end of its reply.",
            ["route"],
            registry=registry,
            buckets=_SECONDS,
        )
        self._risk = Histogram(
            "groundling_answer_risk",
            "The risks of answers that were checked.",
            ["model"],
            registry=registry,
            buckets=[tenths / 10 for tenths in range(1, 11)],
        )

    def follow(self, scheduler: Scheduler) -> None:
        registry = self.registry
        running = Gauge("groundling_running", "Requests being written.", registry=registry)
        waiting = Gauge("groundling_waiting", "Requests waiting for a slot.", registry=registry)
        running.set_function(lambda: len(scheduler.running))
        waiting.set_function(lambda: len(scheduler.waiting))

    def follow_lanes(self, admission: Admission) -> None:
        registry = self.registry
        waiting = Gauge("groundling_waiting", "Requests waiting to be judged.", registry=registry)
        waiting.set_function(lambda: sum(admission.waiting.values()))
        about = "The work that scoring has before it."
        backlog = Gauge("groundling_backlog_seconds", about, ["lane"], registry=registry)
        for lane in admission.lanes:
            backlog.labels(lane.name).set_function(partial(getattr, lane, "backlog"))

    def count(self, outcome: Outcome) -> None:
        model, reason = self._label(outcome.model), outcome.reason or "none"
        if not (answer := outcome.answer):
            self._unscored.labels(model, reason).inc()
            return
        self._tokens.inc(outcome.tokens)
        self._answers.labels(model, str(answer.flagged).lower(), outcome.verdict, reason).inc()
        if not outcome.reason:
            self._risk.labels(model).observe(answer.risk)
        for verdict in (each.support.verdict for each in answer.sentences if each.support):
            self._sentences.labels(model, verdict).inc()
        for why, count in answer.unchecked.items():
            self._unchecked.labels(model, why).inc(count)
        for action in answer.actions:
            self._actions.labels(action.guard, action.outcome).inc()

    def _label(self, model: str | None) -> str:
        """Only the first models that have answered get labels, as a client may make names up."""
        name = (model or "none")[:100].encode(errors="replace").decode()
        if len(self._models) < _MOST_MODELS:
            self._models.add(name)
        return name if name in self._models else "other"


class Counting:
    """Counts requests by the route's own path, so that a client can't make up labels."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, began = 500, perf_counter()

        async def note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path", "none")
                self._metrics.requests.labels(route, status).inc()
                self._metrics.seconds.labels(route).observe(perf_counter() - began)
