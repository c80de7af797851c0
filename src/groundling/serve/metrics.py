"""What `/metrics` tells Prometheus."""

from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from groundling.answer import Answer
from groundling.writers.local.scheduler import Scheduler

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, "groundling", registry=registry)

        self.requests = counter("requests", "Requests that were answered.", "route", "status")
        self.prompt_tokens = counter("prompt_tokens", "Tokens of prompts.")
        self._tokens = counter("completion_tokens", "Tokens of finished answers.")
        self._answers = counter("answers", "Finished answers.", "flagged")
        self.unscored = counter("unscored", "An upstream's answers that went out without scores.")
        self._unchecked = counter("unchecked_sentences", "Sentences that went unjudged.", "reason")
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
            "The risks of finished answers.",
            registry=registry,
            buckets=[tenths / 10 for tenths in range(1, 11)],
        )

    def follow(self, scheduler: Scheduler) -> None:
        registry = self.registry
        running = Gauge("groundling_running", "Requests being written.", registry=registry)
        waiting = Gauge("groundling_waiting", "Requests waiting for a slot.", registry=registry)
        running.set_function(lambda: len(scheduler.running))
        waiting.set_function(lambda: len(scheduler.waiting))

    def count(self, answer: Answer, tokens: int) -> None:
        self._tokens.inc(tokens)
        self._answers.labels(str(answer.flagged).lower()).inc()
        self._risk.observe(answer.risk)
        for reason, count in answer.unchecked.items():
            self._unchecked.labels(reason).inc(count)
        for action in answer.actions:
            self._actions.labels(action.guard, action.outcome).inc()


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
