"""Who may ask the server, for how much, and what happens when clients misbehave."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2 as httpx
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import eventually, paused, serving

from groundling.serve import requests
from groundling.serve.running import bind
from groundling.serve.settings import Access

CHAT = "/v1/chat/completions"
BODY = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3}
JSON = {"Content-Type": "application/json"}


@contextmanager
def web_for(monitor, *settings, **limits):
    with (
        serving(monitor, *settings, **limits) as address,
        httpx.Client(base_url=address, timeout=60) as web,
    ):
        yield web


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    monitor = tiny.monitor(tmp_path_factory.mktemp("probe"), words=tiny.tokenizer(tiny.CHATML))
    with web_for(monitor, body_bytes=5000, prompt_tokens=100, new_tokens=4) as web:
        yield web


def has(web, running, waiting):
    lines = web.get("/metrics").text.splitlines()
    return {f"groundling_running {running}.0", f"groundling_waiting {waiting}.0"} <= set(lines)


def test_a_full_queue_answers_429(monitor):
    with web_for(monitor, slots=1, queue=1) as web, ThreadPoolExecutor() as pool:
        with paused(monitor):
            taken = [pool.submit(web.post, CHAT, json=BODY) for _ in range(2)]
            assert eventually(lambda: has(web, 1, 1))
            refused = web.post(CHAT, json=BODY)
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert refused.json()["error"]["type"] == "rate_limit_error"
        assert [each.result().status_code for each in taken] == [200, 200]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_slot(monitor, stream):
    with web_for(monitor, slots=1, queue=0) as web:
        with paused(monitor):
            with pytest.raises(httpx.ReadTimeout):
                web.post(CHAT, json={**BODY, "max_tokens": 200, "stream": stream}, timeout=1)
            assert eventually(lambda: f'route="{CHAT}"' in web.get("/metrics").text)
        assert web.post(CHAT, json=BODY).status_code == 200
        assert "groundling_completion_tokens_total 3.0" in web.get("/metrics").text


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"content": "{", "headers": JSON}, 400, "isn't JSON"),
        ({"content": b"\xff\xfe{", "headers": JSON}, 400, "body"),
        ({"content": "[" * 4000, "headers": JSON}, 400, "body"),
        ({"content": '{"messages": "\\ud800"}', "headers": JSON}, 400, "Unicode"),
        ({"content": json.dumps(BODY)}, 415, "Content-Type"),
        ({"json": []}, 400, "body"),
        ({"json": {**BODY, "user": "x" * 5000}}, 413, "5000 bytes"),
        ({"content": iter([b" " * 3000] * 2), "headers": JSON}, 413, "5000 bytes"),
        ({"json": {**BODY, "groundling": {"context": "xyz" * 40}}}, 400, "limit is 100"),
        ({"json": BODY, "headers": {"Host": "rebound.example"}}, 403, "--allow-host"),
        ({"json": BODY, "headers": {"Origin": "https://other.example"}}, 403, "--allow-origin"),
        ({"json": BODY, "headers": {"Origin": "null"}}, 403, "--allow-origin"),
    ],
)
def test_bad_requests_get_openais_error_shape(web, options, status, cause):
    reply = web.post(CHAT, **options)
    assert (reply.status_code, set(reply.json()["error"])) == (
        status,
        {"message", "type", "param", "code"},
    )
    assert cause in reply.json()["error"]["message"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-3, 3) | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["role", "content", "context", "guard", "kind", "threshold", "7"]),
            inner | st.sampled_from(["user", "tool", "assistant", "best-of", "stop", "ground"]),
            max_size=3,
        )
    ),
    max_leaves=6,
)
ROUTES = {
    CHAT: (requests.Chat, BODY),
    "/v1/completions": (requests.Completion, {"prompt": "Hi"}),
    "/v1/responses": (requests.Responses, {"input": "Hi"}),
    "/v1/check": (requests.Check, {"prompt": "Hi", "answer": "Ho."}),
    "/v1/trace": (requests.Tracing, {"query": "Hi?", "subject": "Hi"}),
}


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=80)
@given(data=st.data())
def test_no_body_is_the_servers_fault(web, route, data):
    shape, valid = ROUTES[route]
    changes = data.draw(st.dictionaries(st.sampled_from([*shape.model_fields]), VALUES, max_size=2))
    assert web.post(route, json=valid | changes).status_code in (200, 400, 404)


def test_a_prompt_that_runs_out_of_memory_fails_alone(monitor):
    greedy = monitor.tokenizer.convert_tokens_to_ids("~")

    def choke(_, __, inputs):
        if (inputs["input_ids"] == greedy).any():
            raise torch.OutOfMemoryError

    bodies = [{**BODY, "messages": [{"role": "user", "content": text}]} for text in "ab~c"]
    with web_for(monitor) as web, ThreadPoolExecutor() as pool:
        alone = web.post(CHAT, json=bodies[1]).json()["choices"]
        with monitor.model.register_forward_pre_hook(choke, with_kwargs=True):
            with paused(monitor):
                taken = [pool.submit(web.post, CHAT, json=bodies[0])]
                assert eventually(lambda: has(web, 1, 0))
                taken += [pool.submit(web.post, CHAT, json=body) for body in bodies[1:]]
                assert eventually(lambda: has(web, 1, 3))
            replies = [each.result() for each in taken]
    assert [each.status_code for each in replies] == [200, 200, 500, 200]
    assert replies[1].json()["choices"][0]["message"] == alone[0]["message"]


def test_a_check_whose_client_has_left_ends_and_holds_up_no_other(monitor):
    context = " ".join(f"It is {n}." for n in range(12))
    long = {"prompt": "Hi", "answer": "It is 3.", "context": context, "evidence": True}
    go, threads = threading.Event(), []

    def wait_once(*_):
        threads.append(threading.get_ident())
        if len(threads) == 1:
            go.wait()

    with web_for(monitor) as web, monitor.model.register_forward_pre_hook(wait_once):
        with pytest.raises(httpx.ReadTimeout):
            web.post("/v1/check", json=long, timeout=1)
        assert web.post("/v1/check", json={"prompt": "Hi", "answer": "Ho."}).status_code == 200
        assert eventually(lambda: 'status="499"' in web.get("/metrics").text)
        go.set()
    assert threads.count(threads[0]) == 1


@pytest.mark.parametrize("route", [CHAT, "/v1/check"])
def test_a_huge_prompt_is_refused_without_being_tokenised(monitor, monkeypatch, route):
    tokenizer, sizes = monitor._model.tokenizer, []
    tokenise = tokenizer._tokenise
    monkeypatch.setattr(
        tokenizer, "_tokenise", lambda text, **how: sizes.append(len(text)) or tokenise(text, **how)
    )
    huge = [{"role": "user", "content": "It is long. " * 300_000}]
    with web_for(monitor) as web:
        body = {"messages": huge} if route == CHAT else {"prompt": huge, "answer": "Ho."}
        assert web.post(route, json=body).json()["error"]["code"] == "context_length_exceeded"
    assert sum(sizes) < 20_000


def test_a_half_sent_upload_holds_up_no_shutdown(monitor):
    with socket.socket() as upload:
        with serving(monitor) as address:
            upload.connect(("127.0.0.1", int(address.rpartition(":")[2])))
            head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
            upload.sendall(f"{head}Content-Type: application/json\r\n\r\n{{".encode())
            assert httpx.get(f"{address}/health").status_code == 200
        assert upload.recv(99).startswith(b"HTTP/1.1 503")


def test_on_windows_the_port_is_taken_exclusively(monkeypatch):
    monkeypatch.setattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_KEEPALIVE, raising=False)
    with bind("127.0.0.1", 0) as bound:
        options = socket.SO_REUSEADDR, socket.SO_KEEPALIVE
        assert [bool(bound.getsockopt(socket.SOL_SOCKET, o)) for o in options] == [False, True]


def test_a_key_and_named_hosts_and_origins(monitor):
    access = Access(key="sesame", hosts=["llm.example"], origins=["https://app.example"])
    key, origin = {"Authorization": "Bearer sesame"}, {"Origin": "https://app.example"}
    with web_for(monitor, access) as web:
        paths = "/", "/health", "/metrics", "/v1/models"
        assert [web.get(path).status_code for path in paths] == [200, 200, 401, 401]
        assert web.post(CHAT, json=BODY, headers={"Authorization": "Bearer no"}).status_code == 401
        preflight = {**origin, "Access-Control-Request-Method": "POST"}
        assert web.options(CHAT, headers=preflight).status_code == 200
        reply = web.post(CHAT, json=BODY, headers={**key, **origin, "Host": "llm.example:443"})
        assert reply.status_code == 200
        assert reply.headers["Access-Control-Allow-Origin"] == "https://app.example"


def test_a_template_without_a_system_role(tmp_path):
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}"
    monitor = tiny.monitor(tmp_path, words=tiny.tokenizer(strict + tiny.CHATML))
    messages = [{"role": "system", "content": "Be brief."}, *BODY["messages"]]
    with web_for(monitor) as web:
        (choice,) = web.post(CHAT, json={**BODY, "messages": messages}).json()["choices"]
    assert choice["message"]["content"] == monitor.ask(messages, max_new_tokens=3).text


def test_another_address_needs_a_key_or_a_flag(cli, monkeypatch):
    monkeypatch.delenv("GROUNDLING_API_KEY", raising=False)
    monkeypatch.setattr("groundling.serve.running.bind", lambda *_: pytest.fail("it listened"))
    done = cli("serve", "--host", "0.0.0.0")
    assert (done.status, "--no-auth" in done.err) == (2, True)


def test_a_port_in_use_is_named_before_the_model_loads(cli):
    with bind("127.0.0.1", 0) as taken:
        taken.listen()
        done = cli("serve", "--model", "nowhere/nothing", "--port", port := taken.getsockname()[1])
    assert (done.status, f"port {port}" in done.err) == (2, True)
