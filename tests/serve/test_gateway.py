"""The gateway, in front of a mock that can fail in every way."""

import json
import threading
import time
from itertools import chain, islice, repeat

import httpx2 as httpx
import openai
import pytest
from endpoint import completion, failure, writing
from gateways import CHAT, choices, content, events, gateway, result
from helpers import assert_tiles, read_rows
from serving import client_of, eventually, serving

from groundling import Answer, GroundlingError, Guard, InputError, Monitor
from groundling.scoring.scorer import Scorer
from groundling.serve.log import ExchangeLog

KEY = "sk-upstream-0123456789"
ASK = {"model": "mock", "messages": [{"role": "user", "content": "Who founded Korvex?"}]}
TEXT = "It makes pumps. Korvex was founded by Quennelby. It is a firm."
POLICY = "The deposit is 90 euros. The ferry leaves the old harbour at 06:40 every day but Sunday."


@pytest.fixture
def web(endpoint):
    endpoint.respond = writing(TEXT, "Quennelby")
    with gateway(endpoint) as web:
        yield web


def without_ours(value):
    if isinstance(value, dict):
        return {key: without_ours(each) for key, each in value.items() if key != "groundling"}
    return list(map(without_ours, value)) if isinstance(value, list) else value


def is_carrier(event):
    nothing = [{"index": 0, "delta": {}, "finish_reason": None}]
    return event != "[DONE]" and [{**c, "index": 0} for c in event["choices"]] == nothing


@pytest.mark.parametrize(
    "more", [{}, {"n": 2}, {"logprobs": True}, {"logprobs": True, "top_logprobs": 7}]
)
def test_the_reply_is_the_upstreams_but_for_our_field(web, endpoint, more):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "Who?"}, image]}]
    asked = {**ASK, "messages": messages, "unheard_of": {"a": [1]}, **more}
    for stream in False, True:
        direct = httpx.post(f"{endpoint.url}/chat/completions", json={**asked, "stream": stream})
        ours = web.post(CHAT, json={**asked, "stream": stream, "groundling": {"threshold": 0.5}})
        wanted = {"logprobs": True, "top_logprobs": max(more.get("top_logprobs", 0), 5)}
        assert endpoint.requests[-1] == endpoint.requests[-2] | wanted
        if stream:
            assert [e for e in without_ours(events(ours)) if not is_carrier(e)] == events(direct)
        else:
            assert without_ours(ours.json()) == direct.json()
        assert_tiles(answer := Answer.from_dict(result(ours)))
        assert [each.flagged for each in answer.sentences] == [False, True, False]
        assert (answer.signals, answer.model) == (("probabilities",), "mock")


def test_a_streams_verdicts_come_before_its_end_and_add_up(web, endpoint):
    seen = threading.Event()

    def respond(request):
        status, chunks = writing(TEXT)(request)
        return status, chain(islice(chunks, 9), (c for c in chunks if seen.wait(30)))

    endpoint.respond = respond
    found = []
    for chunk in client_of(web.base_url).chat.completions.create(**ASK, stream=True):
        for choice in chunk.choices:
            if scores := getattr(choice, "groundling", None):
                found.append(scores)
                seen.set()
    *parts, whole = found
    assert parts[0]["sentences"][0]["text"] == "It makes pumps."
    for name in "tokens", "sentences":
        assert [each for part in parts for each in part[name]] == whole[name]


def test_the_stream_helpers_message_has_the_result_and_can_be_sent_back(web, endpoint):
    client = client_of(web.base_url)
    with client.chat.completions.stream(**ASK) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, len(message.groundling["sentences"])) == (TEXT, 3)
    client.chat.completions.create(model="mock", messages=[*ASK["messages"], message])
    assert "groundling" not in json.dumps(endpoint.requests[-1])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("guard", [None, "abstain"])
def test_an_error_keeps_its_status_body_and_retry_after(web, endpoint, stream, guard):
    endpoint.respond = lambda _: failure(429, "Slow down.", {"Retry-After": "7"})
    reply = web.post(CHAT, json={**ASK, "stream": stream, "groundling": {"guard": guard}})
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "7")
    assert (reply.json(), len(endpoint.requests)) == ({"error": {"message": "Slow down."}}, 1)


def test_where_log_probabilities_are_refused_it_does_without_and_says_so(web, endpoint):
    endpoint.respond = lambda r: failure(403, "No.") if r.get("logprobs") else writing(TEXT)(r)
    for _ in range(2):
        reply = web.post(CHAT, json=ASK)
        assert (content(reply), set(result(reply))) == (TEXT, {"error"})
    assert ["logprobs" in each for each in endpoint.requests] == [True, False, False]
    streamed = web.post(CHAT, json={**ASK, "stream": True})
    assert [set(c["groundling"]) for c in choices(streamed) if "groundling" in c] == [{"error"}]
    assert (
        'groundling_unscored_total{model="mock",reason="no_signal"} 3.0' in web.get("/metrics").text
    )


@pytest.mark.parametrize(
    "body", [{"choices": []}, {"error": {"message": "Oops."}}, {"choices": 7}, {"id": "x"}]
)
def test_a_200_without_an_answer_is_passed_on_as_not_scored(web, endpoint, body):
    endpoint.respond = lambda _: (200, body)
    found = web.post(CHAT, json=ASK).json()
    assert (without_ours(found), set(found["groundling"])) == (body, {"error"})


def test_odd_replies(web, endpoint):
    endpoint.respond = lambda _: (200, b"<html>Welcome</html>")
    assert web.post(CHAT, json=ASK).content == b"<html>Welcome</html>"
    status, body = writing(TEXT)({"logprobs": True, "top_logprobs": 5})
    body["choices"][0]["message"]["content"] = [{"type": "text", "text": TEXT}]
    endpoint.respond = lambda _: (status, body)
    assert result(web.post(CHAT, json=ASK))["text"] == TEXT
    endpoint.respond = writing("<think>Quennelby, or", finish="length")
    assert "all thinking" in result(web.post(CHAT, json=ASK))["error"]
    endpoint.respond = writing("It is\u2028long.\x85")
    assert result(web.post(CHAT, json={**ASK, "stream": True}))["sentences"]


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "Overloaded."}}]])
@pytest.mark.parametrize("guard", [None, "abstain"])
def test_a_stream_that_breaks_off_ends_in_an_error(web, endpoint, ending, guard):
    endpoint.respond = lambda r: (200, chain(islice(writing(TEXT)(r)[1], 8), ending))
    reply = web.post(CHAT, json={**ASK, "stream": True, "groundling": {"guard": guard}})
    assert "error" in events(reply)[-1]
    assert not any("risk" in each.get("groundling", {}) for each in choices(reply))
    if not guard:
        assert set(result(reply)) == {"error"}


def test_a_hang_up_cancels_the_upstream_call(web, endpoint):
    def respond(request):
        _, word, *_ = writing(TEXT)(request)[1]
        return 200, (each for each in repeat(word, 3000) if not time.sleep(0.01))

    endpoint.respond = respond
    with web.stream("POST", CHAT, json={**ASK, "stream": True}) as reply:
        next(reply.iter_lines())
    assert endpoint.hung_up.wait(20)


@pytest.mark.parametrize("stream", [False, True])
def test_the_reply_arrives_when_scoring_fails_or_falls_behind(endpoint, monkeypatch, stream):
    endpoint.respond, go = writing(TEXT), threading.Event()
    with gateway(endpoint, patience=0.3) as web:
        for fault, cause, reason in [
            (lambda *_: 1 / 0, "ZeroDivision", "broken"),
            (lambda *_: go.wait(), "behind", "overloaded"),
        ]:
            monkeypatch.setattr(Scorer, "push", fault)
            reply = web.post(CHAT, json={**ASK, "stream": stream})
            answer = Answer.from_dict(result(reply))
            assert (content(reply), answer.flagged, answer.unchecked) == (TEXT, True, {reason: 3})
            assert cause in result(reply)["error"]
            assert (
                f'sentences_total{{model="mock",reason="{reason}"}} 3.0' in web.get("/metrics").text
            )
        go.set()


def test_a_guard_shows_nothing_that_it_could_not_judge(web, endpoint, monkeypatch):
    monkeypatch.setattr(Scorer, "push", lambda *_: 1 / 0)
    for stream in False, True:
        reply = web.post(CHAT, json={**ASK, "stream": stream, "groundling": {"guard": "abstain"}})
        assert (content(reply), set(result(reply))) == (Guard.notice, {"error"})
        assert "Quennelby" not in reply.text


def test_an_upstream_that_is_down(web, endpoint):
    endpoint.shutdown()
    endpoint.server_close()
    reply = web.post(CHAT, json=ASK)
    assert (reply.status_code, "Check that it is up" in reply.text) == (502, True)


def test_keys_go_only_where_they_should(endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("GROUNDLING_UPSTREAM_KEY", KEY)
    own, path = {"Authorization": "Bearer sk-client-0123456789"}, tmp_path / "log.jsonl"
    endpoint.respond = writing(f"You sent {KEY} and sk-client-0123456789.")
    with gateway(endpoint, log=ExchangeLog(path, [KEY])) as web:
        web.post(CHAT, json=ASK, headers=own)
        endpoint.respond = lambda _: failure(401, f"Wrong key: {KEY}")
        assert KEY not in web.post(CHAT, json=ASK, headers=own).text
    assert endpoint.keys == {f"Bearer {KEY}"}
    assert "0123456789" not in path.read_text()
    with gateway(endpoint, forwards_key=True) as web:
        web.post(CHAT, json=ASK, headers=own)
    assert own["Authorization"] in endpoint.keys


def test_the_log_is_read_by_check_and_by_label_export(endpoint, cli, probe_alone, tmp_path):
    path, endpoint.respond = tmp_path / "log.jsonl", writing(TEXT, "Quennelby")
    path.write_text("")
    context = ["", {"text": "Korvex makes pumps.", "id": "a"}]
    with gateway(endpoint, log=ExchangeLog(path)) as web:
        web.post(CHAT, json={**ASK, "groundling": {"context": context}})
        web.post(CHAT, json={**ASK, "stream": True})
    assert [row["context"] for row in read_rows(path)] == [context, []]
    checked = cli("check", path, *probe_alone, "--json", "--html", tmp_path / "report.html")
    assert [row["text"] for row in checked.rows] == [TEXT, TEXT]
    assert cli("label", "export", path, "--log", path, "--out", tmp_path / "s.csv").status == 0
    assert "Who founded Korvex?" in (tmp_path / "s.csv").read_text("utf-8-sig")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("guard", "rest"), [("abstain", " It is a firm."), ("stop", "")])
def test_a_doubtful_sentence_is_never_sent(web, stream, guard, rest):
    reply = web.post(CHAT, json={**ASK, "stream": stream, "groundling": {"guard": guard}})
    assert content(reply) == f"It makes pumps. {Guard.notice}{rest}" == result(reply)["text"]
    assert [(a["outcome"], a["sentence"]) for a in result(reply)["actions"]] == [("withheld", 1)]
    assert [c["finish_reason"] for c in choices(reply)][-1] == "stop"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("guard", "asked"), [("retrieve", 2), ("best-of", 5)])
def test_retrieve_and_best_of_ask_again(endpoint, stream, guard, asked):
    right = "Korvex was founded by Maro."

    def respond(request):
        is_again = "Maro" in str(request) or request["seed"] == 2
        return writing(right if is_again else TEXT, "Quennelby")(request)

    endpoint.respond, options = respond, {"seed": 0, "groundling": {"guard": guard}}
    with gateway(endpoint, search=lambda _: ["Maro founded Korvex."]) as web:
        reply = web.post(CHAT, json={**ASK, "stream": stream, **options})
    assert (content(reply), len(endpoint.requests)) == (right, asked)
    assert [(a["guard"], a["outcome"]) for a in result(reply)["actions"]] == [(guard, "rewritten")]
    assert (events(reply)[-2] if stream else reply.json())["usage"]["prompt_tokens"] == 3 * asked


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"upstream": "http://127.0.0.1:1/v1"}, "`groundling.upstream`"),
        ({"guard": "ground"}, "logits"),
        ({"evidence": True}, "observer"),
        ({"threshold": 2}, "`groundling.threshold`"),
    ],
)
def test_our_field_is_checked_before_anything_is_sent(web, endpoint, options, cause):
    reply = web.post(CHAT, json={**ASK, "groundling": options})
    assert (reply.status_code, cause in reply.text, endpoint.requests) == (400, True, [])


def test_the_other_routes(web, endpoint):
    (card,) = web.get("/v1/models").json()["data"]
    assert (card["id"], "ground" in card["groundling"]["guards"]) == ("mock", False)
    endpoint.respond = lambda request: (200, {"data": request["input"]})
    assert web.post("/v1/embeddings", json={"input": [1]}).json() == {"data": [1]}
    assert web.post("/v1/files", json=ASK).status_code == 404
    assert web.post("/v1/check", json={"prompt": "Hi", "answer": "Ho."}).status_code == 400
    assert "/v1/responses" in web.get("/docs").text


def test_an_observer_scores_what_has_no_probabilities(endpoint, saved):
    endpoint.respond = lambda _: completion("It is in Porto. It is long.")
    monitor = Monitor.load(saved, probe=saved, upstream=endpoint.url, verifier="none")
    with serving(monitor) as address:
        extra = {"groundling": {"context": "It is in Porto.", "evidence": True}}
        (choice,) = client_of(address).chat.completions.create(**ASK, extra_body=extra).choices
    alone = monitor.check(
        ASK["messages"], choice.message.content, writer="mock", **extra["groundling"]
    )
    assert Answer.from_dict(choice.groundling).sentences == alone.sentences
    assert "observer" in choice.groundling["signals"]


def test_ask_and_python(endpoint, cli, tmp_path):
    endpoint.respond = writing(TEXT, "Quennelby")
    (document := tmp_path / "note.txt").write_text("Korvex makes pumps.")
    flags = ["--upstream", endpoint.url, "--writer", "mock", "--verifier", "none"]
    shown = cli("ask", "Who founded Korvex?", *flags, "--context", document, "--seed", 3)
    assert (shown.status, "[[Quennelby" in shown.out) == (0, True)
    assert "Korvex makes pumps." in endpoint.requests[-1]["messages"][0]["content"]
    assert endpoint.requests[-1]["seed"] == 3
    monitor = Monitor.load(upstream=endpoint.url, writer="mock", verifier="none")
    assert (monitor.model, monitor.verifier) == (None, None)
    assert "Quennelby" not in monitor.ask("Who founded Korvex?", guard="abstain").text
    strict = failure(400, "Use max_completion_tokens. Unknown: chat_template_kwargs.")
    endpoint.respond = lambda r: strict if "max_tokens" in r else writing(TEXT)(r)
    assert monitor.ask("Who founded Korvex?", thinking=False).text == TEXT
    assert "chat_template_kwargs" not in endpoint.requests[-1]
    with pytest.raises(InputError, match="local model"):
        monitor.trace("Who founded Korvex?", "Korvex")
    endpoint.respond = lambda _: completion(TEXT)
    with pytest.raises(GroundlingError, match="nothing to score it by"):
        monitor.ask("Who founded Korvex?")
    endpoint.respond = lambda _: failure(404, "No such model.")
    done = cli("ask", "Hi", *flags)
    assert (done.status, "No such model" in done.err) == (2, True)
    assert "--writer" in cli("ask", "Hi", "--upstream", endpoint.url).err
    assert "--upstream" in cli("ask", "Hi", "--writer", "mock").err


@pytest.mark.model
def test_an_unchanged_retrieval_app_gets_verdicts(endpoint):
    system = f"You are a helpful assistant. Be brief.\n\nContext:\n{POLICY}"
    question = {"role": "user", "content": "How much is the deposit for Bergen?"}
    told = [{"role": "system", "content": system}, question]
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    looked_up = [
        question,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": POLICY},
    ]
    with gateway(endpoint, verifier=None) as web:

        def scored(messages, *written, **more):
            endpoint.respond = lambda request: writing(*written, **more)(request | {"logprobs": 0})
            return result(web.post(CHAT, json={"model": "m", "messages": messages, "stream": True}))

        for messages in looked_up, told:
            found = scored(messages, "The deposit is 150 euros. The ferry leaves at 06:40.")
            verdicts = [each["support"]["verdict"] for each in found["sentences"]]
            assert (verdicts, found["signals"]) == (["contradicted", "supported"], ["verifier"])
        place, *others = found["documents"]
        assert [each["origin"] for each in others] == ["system", "user"]
        assert (place["message"], system[place["start"] : place["end"]]) == (0, POLICY)
        values = scored(told, '{"deposit": "90 euros", "ferry_time": "07:15"}')["sentences"]
        assert [(v["path"], v["flagged"]) for v in values] == [
            ("deposit", False),
            ("ferry_time", True),
        ]
        paying = {"name": "pay", "arguments": '{"place": "Bergen", "deposit_euros": 150}'}
        values = scored(told, "", calls=[paying], finish="tool_calls")["sentences"]
        assert [(v["path"], v["flagged"]) for v in values] == [
            ("tool_calls[0].place", False),
            ("tool_calls[0].deposit_euros", True),
        ]
        instructed = [{"role": "system", "content": "You are a helpful assistant."}, question]
        assert "error" in scored(instructed, "It is 90 euros.")
        checked = web.post("/v1/check", json={"prompt": "?", "answer": POLICY, "context": POLICY})
        assert checked.json()["flagged"] is False
        with pytest.raises(openai.BadRequestError):
            client_of(web.base_url).responses.create(
                input="Hi", extra_body={"groundling": {"guard": "stop"}}
            )
        assert eventually(lambda: "groundling_answers_total" in web.get("/metrics").text)
