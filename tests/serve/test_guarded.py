"""The gateway's guards: what they withhold never leaves, and all else arrives."""

import json
from itertools import pairwise

import pytest
from endpoint import failure, writing
from gateways import CHAT, choices, client_for, content, events, gateway, result, sharing
from hypothesis import given, settings
from hypothesis import strategies as st

from groundling import Answer, Guard

ASK = {"model": "mock", "messages": [{"role": "user", "content": "Tell me about the firm."}]}
FIRM = "The firm is based in Porto. It has 140 staff. It makes pumps."
WRITTEN = "The firm is based in Porto. It has 900 staff.\n\nIt makes pumps."
SHOWN = {
    "abstain": f"The firm is based in Porto. {Guard.notice}\n\nIt makes pumps.",
    "stop": f"The firm is based in Porto. {Guard.notice}",
}
TEXT = "It makes pumps. Korvex was founded by Quennelby. It is a firm."
PAYING = {"name": "pay", "arguments": '{"to": "Quennelby", "what": "pumps"}'}

streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def web(endpoint):
    endpoint.respond = writing(TEXT, "Quennelby")
    with gateway(endpoint, search=lambda _: ["Maro founded Korvex."]) as web:
        yield web


def ask(web, guard, stream=False, path=CHAT, **more):
    options = {"guard": guard, "context": more.pop("context", [])}
    return web.post(path, json={**ASK, "stream": stream, "groundling": options, **more})


def without_results(reply):
    """All that an app would show or keep. Only our own field quotes what was withheld."""
    found = [{k: v for k, v in each.items() if k != "groundling"} for each in choices(reply)]
    for each in found:
        each.get("delta", {}).pop("groundling", None)
    return json.dumps(found)


def changed(respond, change):
    """The same reply, with `change` applied to each message or delta."""

    def changing(request):
        status, body = respond(request)
        records = list(body) if request.get("stream") else [body]
        for record in records:
            for choice in record["choices"] if isinstance(record, dict) else ():
                if "message" in choice or choice["finish_reason"]:
                    change(choice.get("message") or choice["delta"])
        return status, iter(records) if request.get("stream") else body

    return changing


def test_however_a_reply_is_cut_only_the_false_sentence_is_withheld(endpoint, small):
    def holds(cuts, guard, stream, has_logprobs):
        pieces = [WRITTEN[a:b] for a, b in pairwise([0, *sorted(cuts), len(WRITTEN)])]
        told = {} if has_logprobs else {"logprobs": False}
        endpoint.respond = lambda request: writing(pieces)(request | told)
        reply = ask(web, guard, stream, context=FIRM, logprobs=True, top_logprobs=2)
        assert content(reply) == result(reply)["text"] == SHOWN[guard]
        entries = [e for c in choices(reply) for e in (c["logprobs"] or {}).get("content", ())]
        assert "".join(e["token"] for e in entries) == (SHOWN[guard] if has_logprobs else "")
        assert all(
            e["top_logprobs"][0]["token"] == e["token"] for e in entries if e["top_logprobs"]
        )
        assert [(a["text"], a["sentence"]) for a in result(reply)["actions"]] == [
            ("It has 900 staff.", 1)
        ]

    places = range(1, len(WRITTEN))
    with client_for(sharing(small, upstream=endpoint.url)) as web:
        for cuts in [[], places, *([place] for place in places)]:
            for guard in SHOWN:
                holds(cuts, guard, stream=bool(cuts), has_logprobs=guard == "stop")
        any_way = st.sets(st.sampled_from(places)), st.sampled_from([*SHOWN]), *[st.booleans()] * 2
        settings(max_examples=150)(given(*any_way)(holds))()


@streamed_or_not
@pytest.mark.parametrize("guard", ["abstain", "stop"])
def test_json_with_one_flagged_value_is_withheld_whole(web, endpoint, guard, stream):
    endpoint.respond = writing(
        '{"makes": "pumps", "founder": "Quennelby", "is": "a firm"}', "Quennelby"
    )
    reply = ask(web, guard, stream, logprobs=True)
    assert (content(reply), choices(reply)[-1]["finish_reason"]) == (Guard.notice, "content_filter")
    assert "pumps" not in without_results(reply) and "Quennelby" not in without_results(reply)
    assert [action["text"] for action in result(reply)["actions"]] == ["Quennelby"]
    endpoint.respond = writing(good := '{"makes": "pumps"}')
    reply = ask(web, guard, stream)
    assert (content(reply), choices(reply)[-1]["finish_reason"]) == (good, "stop")


@streamed_or_not
@pytest.mark.parametrize("form", ["tool_calls", "function_call", "an object"])
def test_a_call_with_a_flagged_argument_is_withheld(web, endpoint, form, stream):
    call = (
        PAYING | {"arguments": json.loads(PAYING["arguments"])} if form == "an object" else PAYING
    )
    endpoint.respond = writing("It makes pumps.", calls=[call], finish="tool_calls")
    if form == "function_call":
        endpoint.respond = changed(writing("It makes pumps."), lambda m: m.update({form: call}))
    reply = ask(web, "abstain", stream)
    assert content(reply) == f"It makes pumps.\n{Guard.notice}"
    assert choices(reply)[-1]["finish_reason"] == "content_filter"
    assert "Quennelby" not in without_results(reply)


@streamed_or_not
def test_a_call_that_passes_keeps_its_id(web, endpoint, stream):
    call = {"name": "look", "arguments": "{}"}
    endpoint.respond = writing("It makes pumps.", calls=[call], finish="tool_calls")
    reply = ask(web, "abstain", stream)
    messages = [each.get("message") or each["delta"] for each in choices(reply)]
    (made,) = (each for message in messages for each in message.get("tool_calls", ()))
    assert (made["id"], made["function"], content(reply)) == ("c", call, "It makes pumps.")
    assert choices(reply)[-1]["finish_reason"] == "tool_calls"


@streamed_or_not
def test_the_upstreams_own_fields_arrive(web, endpoint, stream):
    def cite(words):
        place = {"start_index": TEXT.index(words), "end_index": TEXT.index(words) + len(words)}
        return {"type": "url_citation", "url_citation": {"url": words, **place}}

    own = {"refusal": "Not all.", "annotations": [cite("Quennelby"), cite("a firm")]}
    own |= {"reasoning_content": "Hm.", "audio": {"transcript": TEXT}}
    endpoint.respond = changed(writing(TEXT, "Quennelby"), lambda message: message.update(own))
    reply = ask(web, "abstain", stream, f"{CHAT}?api-version=7")
    message = {k: v for c in choices(reply) for k, v in (c.get("message") or c["delta"]).items()}
    ((cited),) = (each["url_citation"] for each in message["annotations"])
    assert content(reply)[cited["start_index"] : cited["end_index"]] == cited["url"] == "a firm"
    assert (message["refusal"], message["reasoning_content"]) == ("Not all.", "Hm.")
    assert "Quennelby" not in without_results(reply)
    assert (events(reply)[0] if stream else reply.json())["id"] == "chat-1"
    assert endpoint.paths == [f"{CHAT}?api-version=7"]


@streamed_or_not
def test_a_refusal_is_passed_on(web, endpoint, stream):
    endpoint.respond = changed(writing(""), lambda message: message.update(refusal="I can't."))
    reply = ask(web, "abstain", stream)
    assert (content(reply), "I can't." in without_results(reply)) == ("", True)


@pytest.mark.parametrize("guard", ["retrieve", "best-of"])
@pytest.mark.parametrize(("status", "outcome"), [(429, "failed"), (200, "kept")])
def test_a_repair_names_its_sentence_and_says_if_it_failed(web, endpoint, guard, status, outcome):
    again = writing("") if status == 200 else lambda _: failure(status, "Slow down.")
    first = [writing(TEXT, "Quennelby")]
    endpoint.respond = lambda request: (first.pop() if first else again)(request)
    found = result(ask(web, guard, path=f"{CHAT}?a=1"))
    assert [(a["outcome"], a["sentence"]) for a in found["actions"]] == [(outcome, 1)]
    assert (found["text"], set(endpoint.paths)) == (TEXT, {f"{CHAT}?a=1"})


@pytest.mark.parametrize("guard", [None, "abstain"])
@pytest.mark.parametrize(
    "damaged",
    [
        '{"choices": [{"delta": {"content": " 90',
        {"choices": [{"delta": {"content": 900}}]},
        {"choices": [{"delta": " 900"}]},
        {"choices": "900"},
    ],
)
def test_a_malformed_chunk_marks_the_answer_as_broken(web, endpoint, guard, damaged):
    def respond(request):
        chunks = list(writing("It makes pumps. It has 900 staff. It is a firm.")(request)[1])
        return 200, iter([damaged if " 900" in str(each) else each for each in chunks])

    endpoint.respond = respond
    answer = Answer.from_dict(result(reply := ask(web, guard, True)))
    assert answer.unchecked == {"broken": 2}
    if guard:
        assert content(reply) == f"It makes pumps. {Guard.notice}"
    else:
        assert [s.unchecked for s in answer.sentences] == [None, "broken", "broken"]
        assert answer.flagged
