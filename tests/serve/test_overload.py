"""More than the gateway can score, its log, and its end."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice

import httpx2 as httpx
import pytest
from endpoint import failure, writing
from gateways import CHAT, client_for, content, gateway, result, sharing
from helpers import read_rows
from hypothesis import given
from hypothesis import strategies as st
from serving import command, eventually

from groundling import lab
from groundling.scoring.scorer import Scorer
from groundling.serve import admission
from groundling.serve.log import ExchangeLog
from groundling.support.verifier import Verifier

FIRM = "The firm is based in Porto. It has 140 staff."
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def asking(question="Where is the firm?", **options):
    messages = [{"role": "user", "content": question}]
    return {"model": "mock", "messages": messages, "groundling": options}


@pytest.fixture
def stalled(monkeypatch):
    """Scoring waits until this is set. Meanwhile one answer with a context fills its lane."""
    go, push = threading.Event(), Scorer.push
    go.waiting = []

    def slowly(scorer, step):
        if "Porto" in step.text:
            go.waiting.append(scorer)
            go.wait()
        return push(scorer, step)

    monkeypatch.setattr(Scorer, "push", slowly)
    has_room = admission.Lane.has_room
    monkeypatch.setattr(admission.Lane, "has_room", lambda lane, _: has_room(lane, 1e9))
    yield go
    go.set()


def test_what_cannot_be_scored_in_time_is_answered_at_once(endpoint, stalled, tmp_path):
    endpoint.respond, path = writing("It is in Porto."), tmp_path / "log.jsonl"
    with gateway(endpoint, log=ExchangeLog(path), patience=50) as web, ThreadPoolExecutor() as pool:
        first = pool.submit(web.post, CHAT, json=asking(context=FIRM))
        assert eventually(lambda: stalled.waiting)
        for stream in False, True:
            reply = web.post(CHAT, json=asking(context=FIRM) | {"stream": stream})
            assert (content(reply), result(reply)["flagged"]) == ("It is in Porto.", True)
            assert "in time" in result(reply)["error"]
        endpoint.respond = writing("It is a firm.")
        assert "error" not in result(web.post(CHAT, json=asking()))  # it needs no model
        stalled.set()
        assert "error" not in result(first.result())
    assert [row["reason"] for row in read_rows(path)] == ["overloaded", "overloaded", None, None]


def test_a_small_request_does_not_wait_for_a_huge_one(endpoint, stalled):
    endpoint.respond, huge = writing("It is in Porto."), asking(context=f"{FIRM} " * 9000)
    with gateway(endpoint, patience=50) as web, ThreadPoolExecutor() as pool:
        first = pool.submit(web.post, CHAT, json=huge)
        assert eventually(lambda: stalled.waiting)
        assert "in time" in result(web.post(CHAT, json=huge))["error"]
        endpoint.respond = writing("It has 140 staff.")
        assert "error" not in result(web.post(CHAT, json=asking(context=FIRM)))
        assert not first.done()
        stalled.set()


def test_a_guarded_request_waits_or_is_refused(endpoint, stalled, tmp_path):
    endpoint.respond, path = writing("It is in Porto."), tmp_path / "log.jsonl"
    guarded = asking(context=FIRM, guard="abstain")
    with gateway(endpoint, log=ExchangeLog(path), queue=1) as web, ThreadPoolExecutor() as pool:
        first = pool.submit(web.post, CHAT, json=guarded)
        assert eventually(lambda: stalled.waiting)
        second = pool.submit(web.post, CHAT, json=guarded)
        assert eventually(lambda: "groundling_waiting 1.0" in web.get("/metrics").text)
        refused = web.post(CHAT, json=guarded)
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert len(endpoint.requests) == 1
        stalled.set()
        assert all(result(each.result())["sentences"] for each in (first, second))
    assert [row["reason"] for row in read_rows(path)] == ["refused", None, None]


@given(st.floats(0.02, 1), st.floats(1.5, 10))
def test_a_lane_learns_its_pace_and_keeps_busy_within_its_horizon(seconds, load):
    """One thread, on a clock of our own: each answer has 4 units, and they come too fast."""
    now, cost, running, waits = 0.0, 4 * seconds, [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(admission, "monotonic", lambda: now)
        lane = admission.Lane("test", 1, 0.2, 7)
        for arrival in (n * cost / load for n in range(round(150 * load))):
            while running and running[0] <= arrival:
                now = running.pop(0)
                lane._count(-1, -4)
                lane.settle(4, 4)
            now = arrival
            if lane.has_room(4):
                lane.promise(4)
                lane._count(1, 4)
                running.append(max([now, *running]) + cost)
                waits.append(running[-1] - now)
    assert len(waits) >= 0.7 * 150 and max(waits[-20:]) <= 10


def test_a_huge_prompt_is_refused_at_once_after_its_like_took_too_long(monkeypatch):
    now = 0.0
    monkeypatch.setattr(admission, "monotonic", lambda: now)
    lanes = admission.Admission(10, 4, True)
    lane, turn = lanes.huge, admission.Turn(lanes, 2_000_000, True)
    assert turn.spare is None and lanes.has_room(lane, 30)
    lane._count(1, 30)
    now = 10.0
    lane._count(-1, -30)
    lane.settle(30, 30)
    assert not lanes.has_room(lane, 30) and lanes.has_room(lane, 12)
    now = 1000.0
    assert lanes.has_room(lane, 30)


def test_every_exchange_is_logged_once_with_its_names(endpoint, tmp_path):
    path, text = tmp_path / "log.jsonl", "It makes pumps. It is a firm."
    headers = {"x-request-id": "r-1", "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    asked = asking() | {"user": "ada", "metadata": {"prompt": "B"}}
    replies = {
        None: writing(text),
        "no_signal": lambda request: writing(text)(request | {"logprobs": False}),
        "upstream_failed": lambda _: failure(500, "Down."),
    }
    with gateway(endpoint, log=ExchangeLog(path)) as web:
        for stream in False, True:
            for endpoint.respond in replies.values():
                web.post(CHAT, json=asked | {"stream": stream}, headers=headers)
        endpoint.respond = lambda request: (200, islice(writing(text)(request)[1], 4))
        web.post(CHAT, json=asked | {"stream": True}, headers=headers)
        left = threading.Event()
        rest = (each for each in ["[DONE]"] if left.wait(30))
        endpoint.respond = lambda request: (200, chain(islice(writing(text)(request)[1], 4), rest))
        with web.stream("POST", CHAT, json=asked | {"stream": True}, headers=headers) as reply:
            next(line for line in reply.iter_lines() if "pumps" in line)
        assert eventually(lambda: len(read_rows(path)) == 8)
        left.set()
    rows = read_rows(path)
    assert [row["reason"] for row in rows] == [*replies, *replies, "upstream_failed", "unfinished"]
    assert [row["answer"] for row in rows] == [text, text, ""] * 2 + ["It makes pumps"] * 2
    for row in rows:
        names = [row[key] for key in ("request_id", "trace_id", "model", "user", "metadata")]
        assert names == ["r-1", TRACE, "mock", "ada", {"prompt": "B"}]


def test_a_sample_takes_whole_conversations(endpoint):
    endpoint.respond = writing("It makes pumps.")
    later = [{"role": "assistant", "content": "Hm."}, {"role": "user", "content": "Go on."}]
    with gateway(endpoint, sample=0.3) as web:

        def is_scored(body):
            return "risk" in result(web.post(CHAT, json=body))

        first = [asking(f"What is firm {n}?") for n in range(60)]
        scored = list(map(is_scored, first))
        assert [
            is_scored(each | {"messages": each["messages"] + later}) for each in first
        ] == scored
        assert 8 <= sum(scored) <= 28
        assert is_scored(first[scored.index(False)] | {"groundling": {"guard": "stop"}})


def test_check_scores_just_what_the_log_lacks(endpoint, small, tmp_path, monkeypatch):
    path, monitor = tmp_path / "log.jsonl", sharing(small, upstream=endpoint.url)
    for sample, endpoint.respond in [
        (1, writing("It is based in Porto.")),
        (0, writing("It has 900 staff.")),
        (1, lambda _: failure(500, "Down.")),
    ]:
        with client_for(monitor, log=ExchangeLog(path), sample=sample, patience=120) as web:
            web.post(CHAT, json=asking(context=FIRM))
    claims, examine = [], Verifier.examine

    def noting(verifier, queries):
        claims.extend(each.claim.text for each in queries)
        return examine(verifier, queries)

    monkeypatch.setattr(Verifier, "examine", noting)
    summary = lab.check(path, model=None, out=(out := tmp_path / "scored.jsonl"))
    assert (claims, summary.reused, summary.bad_input) == (["It has 900 staff."], 1, 0)
    assert [row["flagged"] for row in read_rows(out)] == [False, True]
    for other in {"rescore": True}, {"threshold": 0.9}:
        assert lab.check(path, model=None, **other).reused == 0


def test_lost_lines_are_counted_and_cost_no_reply(endpoint, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    endpoint.respond, log = writing("It makes pumps."), ExchangeLog(folder / "log.jsonl")
    folder.rename(tmp_path / "moved")
    with gateway(endpoint, log=log) as web:
        assert "risk" in result(web.post(CHAT, json=asking()))
        assert "groundling_log_lines_lost_total 1.0" in web.get("/metrics").text


def test_made_up_model_names_make_few_labels(endpoint):
    endpoint.respond = writing("It makes pumps.")
    with gateway(endpoint) as web:
        for number in range(40):
            web.post(CHAT, json=asking() | {"model": f"m{number}"})
        lines = web.get("/metrics").text.splitlines()
    counted = [line for line in lines if line.startswith("groundling_answers_total")]
    assert len(counted) == 33 and 'model="other",reason="none",verdict="passed"} 8.0' in counted[-1]


@pytest.mark.slow
def test_a_shutdown_ends_although_the_upstream_is_stalled(endpoint, tmp_path):
    over, config = threading.Event(), tmp_path / "gateway.toml"
    endpoint.respond = lambda _: over.wait(120) and failure(500, "Late.")
    config.write_text(f"upstream = '{endpoint.url}'\ngrace = 1\nverifier = 'fast'\n")
    settings = {"GROUNDLING_LOG": str(tmp_path / "log.jsonl"), "GROUNDLING_VERIFIER": "none"}
    with (
        command("--config", config, **settings) as (process, address),
        ThreadPoolExecutor() as pool,
    ):
        sent = pool.submit(httpx.post, address + CHAT, json=asking(), timeout=100)
        assert eventually(lambda: endpoint.requests) and httpx.get(f"{address}/ready").is_success
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        over.set()
        with suppress(httpx.HTTPError):
            assert sent.result().status_code == 503
        assert "Traceback" not in process.stderr.read()
    assert [row["reason"] for row in read_rows(tmp_path / "log.jsonl")] == ["unfinished"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("upstraem = 'x'", "unknown key `upstraem`. Did you mean `upstream`?"),
        ("[limits]\nqueue = 3", "unknown key `limits`"),
        ("queue = [1]", "`queue` takes one value"),
        ("queue = -1", "--queue"),
        ("\ufeffsample = 0.5\nno-auth = true\nallow-host = 'a'", "need --upstream"),
        ("queue =", "as TOML"),
    ],
)
def test_a_bad_config_names_its_fault(cli, tmp_path, text, cause):
    (path := tmp_path / "gateway.toml").write_text(text, "utf-8")
    done = cli("serve", "--config", path)
    assert done.status == 2 and cause in done.err
