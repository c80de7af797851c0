"""Scores over OTLP."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2 as httpx
import pytest
from endpoint import writing
from gateways import CHAT, gateway, result
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from serving import eventually, free_port, running

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
ASK = {"model": "mock", "messages": [{"role": "user", "content": "Who founded Korvex?"}]}


def ask(endpoint, **options):
    endpoint.respond = writing("It makes pumps. It was founded by Quennelby.", "Quennelby")
    with gateway(endpoint, **options) as web:
        return result(web.post(CHAT, json=ASK, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"}))


@pytest.fixture
def exports(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    received = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield received
        server.shutdown()


@pytest.mark.parametrize("has_text", [False, True])
def test_scores_arrive_in_the_callers_trace(endpoint, exports, has_text):
    scores = ask(endpoint, exports_text=has_text)
    assert eventually(lambda: exports)
    (span,) = (
        ExportTraceServiceRequest.FromString(exports[0]).resource_spans[0].scope_spans[0].spans
    )
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert {event.name for event in span.events} == {"gen_ai.evaluation.result"}
    whole, sentence = ({each.key: each.value for each in event.attributes} for event in span.events)
    assert whole["gen_ai.evaluation.score.value"].double_value == scores["risk"]
    assert sentence["gen_ai.evaluation.score.label"].string_value == "flagged"
    assert (b"Quennelby" in exports[0], b"Korvex" in exports[0]) == (has_text, has_text)


def test_a_collector_that_is_down_costs_no_reply(endpoint, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
    assert ask(endpoint)["sentences"][1]["flagged"]


def test_settings_that_would_send_nothing_are_refused(cli, monkeypatch):
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in cli("serve", "--export-text").err
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    assert "http/protobuf" in cli("serve").err


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("phoenix"), reason="phoenix isn't on the PATH")
def test_scores_arrive_in_phoenix(endpoint, monkeypatch, tmp_path):
    settings = {"PHOENIX_WORKING_DIR": str(tmp_path), "PHOENIX_GRPC_PORT": str(free_port())}
    settings |= dict.fromkeys(
        ["PHOENIX_TELEMETRY_ENABLED", "PHOENIX_ALLOW_EXTERNAL_RESOURCES"], "false"
    )
    with running(["phoenix", "serve"], tmp_path / "phoenix.log", "healthz", **settings) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url.removesuffix("/v1"))
        scores = ask(endpoint)

        def spans():
            return httpx.get(f"{url}/projects/default/spans").json().get("data")

        assert eventually(spans, 0.1)
        (span,) = spans()
    assert (span["context"]["trace_id"], span["span_kind"]) == (TRACE, "EVALUATOR")
    assert span["attributes"]["gen_ai.evaluation.score.value"] == scores["risk"]
