"""Remote models: a real server for the happy path, and a mock for faults."""

import socket
import subprocess
import sys
import threading
import time

import pytest
from endpoint import completion, failure, follow_the_passage
from helpers import SMALL, firms, read_rows, write_rows
from serving import client_of, running, serving

from groundling import Monitor
from groundling.writers.server import endpoint as remote

KEY = "sk-test-0123456789"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "replies.jsonl"


@pytest.fixture
def quiz(tmp_path, out, endpoint):
    facts = write_rows(tmp_path / "firms.jsonl", firms(6))
    return ["quiz", facts, *endpoint.flags, "--out", out, "--json"]


def scores(done):
    return {r["mode"]: r["score"] and r["score"]["share"] for r in done.rows[0]["results"]}


def test_a_remote_quiz_imports_no_torch_and_turns_thinking_off(quiz, endpoint):
    command = [sys.executable, "-X", "importtime", "-m", "groundling", *map(str, quiz)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " torch" not in done.stderr
    assert len(endpoint.requests) == 6 * 2 * 2
    for request in endpoint.requests:
        assert (request["temperature"], request["max_tokens"]) == (0, 100)
        assert request["chat_template_kwargs"] == {"enable_thinking": False}


def test_thinking_is_asked_for_and_is_no_answer(cli, quiz, endpoint):
    thought = "<think>The correct answer is B? No.</think>The correct answer is A"
    endpoint.respond = lambda _: completion(thought)
    assert cli(*quiz, "--thinking").rows[0]["results"][0]["chose_a"]["share"] == 1
    assert endpoint.requests[0]["chat_template_kwargs"] == {"enable_thinking": True}


def test_requests_go_together_but_no_more_than_asked(cli, quiz, endpoint):
    three = threading.Barrier(3)

    def respond(request):
        if 2 <= len(endpoint.requests) <= 4:
            three.wait(timeout=30)
        return follow_the_passage(request)

    endpoint.respond = respond
    assert scores(cli(*quiz, "--concurrency", 3)) == {"options": 1, "knowledge-options": 1}
    assert endpoint.most_active == 3


def test_retry_after_is_honoured(cli, quiz, endpoint):
    times = []

    def respond(request):
        times.append(time.monotonic())
        busy = failure(429, "slow down", {"Retry-After": "2"})
        return busy if len(times) == 1 else follow_the_passage(request)

    endpoint.respond = respond
    assert cli(*quiz).status == 0
    assert times[1] - times[0] >= 2  # the client's own first pause is half a second


@pytest.mark.parametrize(
    "fault",
    [
        failure(503, "overloaded"),
        (200, b"<html>Welcome</html>"),
        (200, {"choices": []}),
        (200, {"choices": [{"message": {"content": 7}}]}),
        (200, [1]),
    ],
)
def test_a_fault_names_its_request_and_no_reply_is_paid_for_twice(
    cli, quiz, endpoint, out, monkeypatch, fault
):
    monkeypatch.setattr(remote, "RETRIES", 0)
    answered = []

    def respond(request):
        if "Firm 4" in str(request) and broken:
            return fault
        answered.append(str(request))
        return follow_the_passage(request)

    endpoint.respond, broken = respond, True
    done = cli(*quiz)
    assert (done.status, out.exists()) == (1, False)
    assert "firms.jsonl, line 5 (" in done.err
    assert answered
    with (out.with_name("replies.jsonl.run") / "journal.jsonl").open("a") as journal:
        journal.write('\n["torn by a ki')
    broken = False
    assert scores(cli(*quiz))["options"] == 1
    assert len(answered) == len(set(answered)) == 24


def test_an_endpoint_that_is_down(cli, quiz, monkeypatch):
    monkeypatch.setattr(remote, "RETRIES", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        done = cli(*quiz, "--base-url", f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
    assert done.status == 1
    assert "line 1" in done.err
    assert "Check that it is up" in done.err
    assert cli(*quiz).status == 0


def test_the_key_reaches_the_server_and_nothing_else(cli, quiz, endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    endpoint.respond = lambda _: failure(401, f"Wrong key: {KEY}")
    refused = cli(*quiz)
    assert "Set OPENAI_API_KEY" in refused.err
    endpoint.respond = lambda _: completion(f"You sent {KEY}")
    echoed = cli(*quiz)
    assert endpoint.keys == {f"Bearer {KEY}"}
    files = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY not in files + refused.err + echoed.err + echoed.out


def test_parameters_that_a_server_refuses_are_given_up(cli, quiz, endpoint):
    def respond(request):
        if "chat_template_kwargs" in request:
            return failure(400, "Extra inputs are not permitted")
        if "max_tokens" in request:
            return failure(400, "Use max_completion_tokens instead of max_tokens")
        return follow_the_passage(request)

    endpoint.respond = respond
    done = cli(*quiz)
    assert scores(done)["options"] == 1
    assert "doesn't take chat_template_kwargs" in done.err
    assert endpoint.requests[-1]["max_completion_tokens"] == 100
    assert len(endpoint.requests) == 24 + 2


def test_a_passage_too_long_for_the_server_costs_only_its_own_row(cli, quiz, endpoint):
    too_long = failure(400, "This model's maximum context length is 10 tokens")
    endpoint.respond = lambda r: too_long if "Firm 2" in str(r) else follow_the_passage(r)
    done = cli(*quiz)
    assert done.status == 2
    assert "line 3: The endpoint refuses it" in done.err
    assert [(r["records"], r["excluded"]) for r in done.rows[0]["results"]] == [(5, 1), (5, 1)]


@pytest.mark.parametrize("content", [None, "<think>Porto, or"])
def test_a_reply_that_thinking_used_up_is_not_kept_as_finished(cli, quiz, endpoint, content):
    choice = {"message": {"content": content, "reasoning": "Hm"}, "finish_reason": "length"}
    thinking = 200, {"choices": [choice]}
    endpoint.respond = lambda r: thinking if "Firm 2" in str(r) else follow_the_passage(r)
    done = cli(*quiz)
    assert (done.status, "Thinking used up all 100 tokens" in done.err) == (2, True)
    assert [r["excluded"] for r in done.rows[0]["results"]] == [1, 1]


def test_content_may_be_a_list_of_parts(cli, quiz, endpoint):
    endpoint.respond = lambda _: completion([{"type": "text", "text": "The correct answer is A"}])
    assert cli(*quiz).rows[0]["results"][0]["chose_a"]["share"] == 1


def test_an_empty_reply_is_counted_as_unparsed(cli, quiz, endpoint):
    endpoint.respond = lambda _: completion(None)
    result = cli(*quiz).rows[0]["results"][0]
    assert (result["unparsed"], result["score"], result["other"]["share"]) == (12, None, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--base-url", "localhost:8080"], "looks like http"),
        (["--mode", "next-token"], "local model"),
        (["--prefill"], "local model"),
    ],
)
def test_what_an_endpoint_cannot_do_is_refused_before_any_request(
    cli, quiz, endpoint, flags, message
):
    done = cli(*quiz, *flags)
    assert (done.status, endpoint.requests) == (2, [])
    assert message in done.err


def test_a_password_in_the_url_is_refused_and_not_repeated(cli, quiz, endpoint):
    done = cli(*quiz, "--base-url", endpoint.url.replace("//", "//me:hunter2@"))
    assert (done.status, endpoint.requests) == (2, [])
    assert "hunter2" not in done.err


@pytest.fixture
def real_server(tmp_path):
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", SMALL]
    command += ["--dtype", "float32", "--device", "cpu"]
    with running(command, tmp_path / "server.log", HF_HUB_DISABLE_UPDATE_CHECK="1") as url:
        yield url


@pytest.mark.model
def test_transformers_serve_answers_the_quiz_and_the_gateway(cli, real_server, tmp_path, out):
    facts, local = write_rows(tmp_path / "firms.jsonl", firms(2)), tmp_path / "local.jsonl"
    quiz = ["quiz", facts, "--model", SMALL, "--mode", "options", "--max-new-tokens", 7]
    done = cli(*quiz, "--base-url", real_server, "--out", out, "--concurrency", 1)
    assert done.status == 0, done.err
    assert cli(*quiz, "--out", local, "--device", "cpu").status == 0
    assert read_rows(out) == read_rows(local)
    assert all(reply["text"] for row in read_rows(out) for reply in row["replies"])

    with serving(Monitor.load(upstream=real_server)) as address:
        document = "Context: The ferry leaves the harbour at 06:40.\n\nWhen does it leave?"
        asked = {"model": SMALL, "messages": [{"role": "user", "content": document}]}
        asked |= {"max_tokens": 12, "temperature": 0}
        direct = client_of(real_server.removesuffix("/v1")).chat.completions.create(**asked)
        chunks = client_of(address).chat.completions.create(**asked, stream=True)
        choices = [choice for chunk in chunks for choice in chunk.choices]
    text, scores = "".join(each.delta.content or "" for each in choices), choices[-1].groundling
    assert text == direct.choices[0].message.content == scores["text"]
    assert (scores["signals"], scores["tokens"]) == (["verifier"], [])
