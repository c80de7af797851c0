"""Send each answer's scores over OTLP, as a span in the caller's trace.

The span's events follow the GenAI conventions for evaluation results. Phoenix and Langfuse take
traces alone, and show attributes rather than events, so the answer's result is in those too.
"""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from importlib.metadata import version

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from groundling.errors import InputError
from groundling.json_values import Row
from groundling.serve.outcome import FLAGGED, PASSED, UNCHECKED, Outcome

_NAME, _EVENT = "groundling", "gen_ai.evaluation.result"
_LAST_EXPORT = 3  # seconds that a shutdown waits for the collector
_MOST_SENTENCES = 100  # with an event each; the SDK keeps 128 of a span's


def _setting(name: str) -> str | None:
    names = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return next(filter(None, map(os.environ.get, names)), None)


class Telemetry:
    """Spans leave from a thread of their own, by a bounded queue, so no reply waits for them."""

    def __init__(self, has_text: bool) -> None:
        """Users' prompts and answers are sent only with `has_text`."""
        named = {} if os.environ.get("OTEL_SERVICE_NAME") else {SERVICE_NAME: _NAME}
        self._provider = TracerProvider(resource=Resource.create(named), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer, self.has_text = self._provider.get_tracer(_NAME, version(_NAME)), has_text

    @classmethod
    def from_environment(cls, has_text: bool = False) -> "Telemetry | None":
        if not _setting("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
            if has_text:
                raise InputError("--export-text needs OTEL_EXPORTER_OTLP_ENDPOINT.")
            return None
        if (protocol := _setting("PROTOCOL") or "http/protobuf") != "http/protobuf":
            raise InputError(
                f"Scores go out as http/protobuf, not {protocol}. Unset "
                "OTEL_EXPORTER_OTLP_PROTOCOL, and name the collector's HTTP port, usually 4318."
            )
        return cls(has_text)

    def add(
        self,
        outcome: Outcome,
        headers: Mapping[str, str],
        began: int,
        request_id: str,
        prompt: list[Row],
    ) -> None:
        result, parent = _result(outcome), TraceContextTextMapPropagator().extract(dict(headers))
        attributes = result | {
            "gen_ai.response.model": outcome.model,
            "groundling.request_id": request_id,
            "openinference.span.kind": "EVALUATOR",
            "langfuse.observation.type": "evaluator",
            "langfuse.observation.level": "DEFAULT" if outcome.verdict == PASSED else "WARNING",
        }
        if self.has_text:
            attributes["input.value"] = json.dumps(prompt, ensure_ascii=False)
            attributes["output.value"] = outcome.answer.text if outcome.answer else outcome.text
        span = self._tracer.start_span(_NAME, parent, attributes=_set(attributes), start_time=began)
        for event in result, *self._sentences(outcome):
            span.add_event(_EVENT, _set(event))
        span.end()

    def _sentences(self, outcome: Outcome) -> Iterator[Row]:
        sentences = outcome.answer.sentences if outcome.answer else ()
        for each in [each for each in sentences if each.flagged][:_MOST_SENTENCES]:
            label = (
                UNCHECKED if each.unchecked else each.support.verdict if each.support else FLAGGED
            )
            yield _evaluation("sentence_risk", each.risk, label, each.unchecked, outcome) | {
                "gen_ai.evaluation.explanation": each.text if self.has_text else None,
                "groundling.sentence.start": each.start,
                "groundling.sentence.end": each.end,
            }

    def close(self) -> None:
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_LAST_EXPORT)


def _result(outcome: Outcome) -> Row:
    risk = outcome.answer.risk if outcome.answer else None
    return _evaluation("risk", risk, outcome.verdict, outcome.reason, outcome)


def _evaluation(name: str, risk: float | None, label: str, reason: str | None, of: Outcome) -> Row:
    """An unchecked text's risk of 1 is no score, and would spoil a mean."""
    return {
        "gen_ai.evaluation.name": f"{_NAME}.{name}",
        "gen_ai.evaluation.score.value": None if reason else risk,
        "gen_ai.evaluation.score.label": label,
        "gen_ai.response.id": None if of.id is None else str(of.id),
        "error.type": reason,
    }


def _set(attributes: Row) -> Row:
    """Drop what is unknown, and what no encoder could send."""
    valid = (
        (k, v.encode(errors="replace").decode() if isinstance(v, str) else v)
        for k, v in attributes.items()
    )
    return {name: value for name, value in valid if value is not None}
