"""The other protocols and servers, each through its maker's client."""

import json
import math

import anthropic
import openai
import pytest
from endpoint import failure, messaging, responding, writing
from gateways import CHAT, choices, client_for, gateway, result, sharing
from serving import client_of

from groundling import Guard
from groundling.serve.settings import Access

ASK = {"model": "mock", "messages": [{"role": "user", "content": "Who founded Korvex?"}]}
TEXT = "It makes pumps. Korvex was founded by Quennelby. It is a firm."
FIRM = "The firm is based in Porto. It has 140 staff."
RIGHT, WRONG = "The firm is based in Porto.", "It has 900 staff."
THOUGHT = {"type": "thinking", "thinking": "Let me see.", "signature": "sealed"}
DOCUMENT = {
    "type": "document",
    "title": "firm.md",
    "source": {"type": "text", "media_type": "text/plain", "data": FIRM},
}
SEARCH = {
    "id": "fs",
    "type": "file_search_call",
    "status": "completed",
    "queries": ["firm"],
    "results": [{"filename": "firm.md", "text": FIRM}],
}

streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def web(endpoint, small):
    with client_for(sharing(small, upstream=endpoint.url), patience=120) as web:
        yield web


def verdicts(scores):
    return [each["unchecked"] or each["support"]["verdict"] for each in scores["sentences"]]


def message(web, stream, *blocks, messages=None, key="unused", guard=None, **more):
    """Return Anthropic's message, and its scores."""
    client = anthropic.Anthropic(base_url=str(web.base_url), api_key=key, max_retries=0)
    question = {"type": "text", "text": "Tell me about the firm."}
    messages = messages or [{"role": "user", "content": [*blocks, question]}]
    asked = {"model": "mock", "max_tokens": 99, "messages": messages, **more}
    asked["extra_body"] = {"groundling": {"guard": guard}}
    if not stream:
        return (found := client.messages.create(**asked)), found.groundling
    with client.messages.stream(**asked) as events:
        (last,) = (each for each in events if each.type == "message_delta")
        return events.get_final_message(), last.groundling


def response(web, stream, **asked):
    found = client_of(web.base_url).responses.create(model="mock", stream=stream, **asked)
    return [*found][-1].response if stream else found


@streamed_or_not
def test_anthropics_documents_are_evidence(web, endpoint, stream):
    endpoint.respond = messaging(THOUGHT, "The firm is based ", "in Porto. ", WRONG)
    found, scores = message(web, stream, DOCUMENT, system="Be brief.")
    assert [each.type for each in found.content] == ["thinking", "text", "text", "text"]
    assert (verdicts(scores), scores["reasoning"]) == (["supported", "contradicted"], "Let me see.")
    assert scores["sentences"][1]["support"]["spans"][0]["name"] == "firm.md"
    assert endpoint.paths == ["/v1/messages"] and "groundling" not in endpoint.requests[0]


@streamed_or_not
def test_a_false_claim_of_success_after_anthropics_tool_result(web, endpoint, stream):
    call = {"type": "tool_use", "id": "t1", "name": "cancel_order", "input": {"order": "4417"}}
    endpoint.respond = messaging("I've cancelled order 4417.")

    def is_flagged(content, is_error):
        outcome = {"type": "tool_result", "tool_use_id": "t1", "content": content}
        turns = [
            {"role": "user", "content": "Please cancel order 4417."},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [outcome | {"is_error": is_error}]},
        ]
        return message(web, stream, messages=turns)[1]["flagged"]

    assert is_flagged("It has shipped, and can't be cancelled.", True)
    assert not is_flagged([{"type": "text", "text": '{"success": true}'}], False)


@streamed_or_not
def test_a_guard_keeps_anthropics_thinking_and_calls(web, endpoint, stream):
    call = {"type": "tool_use", "id": "t1", "name": "look", "input": {}}
    endpoint.respond = messaging(THOUGHT, f"{RIGHT} {WRONG}", call)
    found, scores = message(web, stream, DOCUMENT, guard="abstain")
    thought, text, kept = found.content
    assert (thought.signature, kept.id, found.stop_reason) == ("sealed", "t1", "tool_use")
    assert text.text == f"{RIGHT} {Guard.notice}"
    assert [each["text"] for each in scores["actions"]] == [WRONG]
    assert (found.usage.input_tokens, found.usage.output_tokens) == (3, 5)
    endpoint.respond = messaging(RIGHT, call | {"input": {"staff": 900}})
    found, _ = message(web, stream, DOCUMENT, guard="abstain")
    assert ([each.type for each in found.content], found.stop_reason) == (["text"], "refusal")
    assert "900" not in found.content[0].text


@streamed_or_not
def test_a_guard_that_changes_nothing_keeps_the_citations(web, endpoint, stream):
    cited = {"type": "char_location", "cited_text": RIGHT, "document_index": 0}
    endpoint.respond = messaging({"type": "text", "text": RIGHT, "citations": [cited]})
    (block,) = message(web, stream, DOCUMENT, guard="stop")[0].content
    assert (block.text, block.citations[0].cited_text) == (RIGHT, RIGHT)


@streamed_or_not
def test_what_anthropics_own_tools_bring_is_evidence(web, endpoint, stream):
    page = {"type": "web_fetch_result", "url": "https://firm.example", "content": DOCUMENT}
    endpoint.respond = messaging(
        "Let me look that up.",
        {"type": "server_tool_use", "id": "s", "name": "web_fetch", "input": {"url": page["url"]}},
        {"type": "web_fetch_tool_result", "tool_use_id": "s", "content": page},
        f"{RIGHT} {WRONG}",
    )
    scores = message(web, stream, tools=[{"type": "web_fetch_20250910", "name": "web_fetch"}])[1]
    assert verdicts(scores)[1:] == ["supported", "contradicted"]


def test_a_file_that_only_the_upstream_can_read_leaves_the_answer_unchecked(web, endpoint):
    endpoint.respond = messaging(RIGHT)
    stored = {"type": "document", "source": {"type": "file", "file_id": "f"}}
    scores = message(web, False, stored)[1]
    assert (verdicts(scores), "attached file" in scores["error"]) == (["unsupported_form"], True)
    with pytest.raises(anthropic.BadRequestError, match="attached file"):
        message(web, False, stored, guard="abstain")
    assert len(endpoint.requests) == 1


def test_anthropics_keys_and_errors(endpoint, monkeypatch):
    monkeypatch.setenv("GROUNDLING_UPSTREAM_KEY", "the upstream's")
    endpoint.respond = messaging(TEXT)
    with gateway(endpoint, access=Access(key="ours")) as web:
        with pytest.raises(anthropic.AuthenticationError):
            message(web, False)
        message(web, False, key="ours")
        endpoint.respond = lambda r: (200, iter([*messaging(TEXT)(r)[1]][:5]))
        with pytest.raises(anthropic.APIStatusError, match="broke off"):
            message(web, True, key="ours")
    sent = endpoint.headers[0]
    assert (sent["x-api-key"], sent["authorization"]) == ("the upstream's", None)


@streamed_or_not
def test_azures_deployments(endpoint, monkeypatch, stream):
    monkeypatch.setenv("GROUNDLING_UPSTREAM_KEY", "the upstream's")
    endpoint.respond = writing(TEXT, "Quennelby")
    with gateway(endpoint, access=Access(key="ours")) as web:
        where = {"azure_endpoint": str(web.base_url), "api_version": "2024-10-21"}
        client = openai.AzureOpenAI(**where, api_key="ours", max_retries=0)
        reply = client.chat.completions.create(**ASK, stream=stream)
        last = [c for each in (reply if stream else [reply]) for c in each.choices][-1]
        assert [each["flagged"] for each in last.groundling["sentences"]] == [False, True, False]
        endpoint.respond = responding(TEXT)
        client.responses.create(model="mock", input="Hi")
        odd = web.post(
            "/openai/deployments/%2E%2E/embeddings", json=ASK, headers={"api-key": "ours"}
        )
        assert odd.status_code == 404
    assert endpoint.paths == [
        f"/openai/{route}?api-version=2024-10-21"
        for route in ("deployments/mock/chat/completions", "responses")
    ]
    assert endpoint.headers[0]["api-key"] == "the upstream's"


@streamed_or_not
@pytest.mark.parametrize("refuses", [False, True])
def test_a_file_searchs_results_are_evidence(web, endpoint, stream, refuses):
    found = responding(SEARCH, f"{RIGHT} {WRONG}")
    endpoint.respond = lambda r: (
        failure(400, "No.") if refuses and "top_logprobs" in r else found(r)
    )
    tools = [{"type": "file_search", "vector_store_ids": ["v"]}]
    reply = response(web, stream, input="Tell me about the firm.", tools=tools)
    assert verdicts(reply.groundling) == ["supported", "contradicted"]
    assert reply.output[0].results is None  # the client didn't ask for them


@streamed_or_not
def test_a_previous_responses_evidence_is_kept_or_missed(web, endpoint, stream):
    asked = [
        {"role": "user", "content": "Tell me about the firm."},
        {"type": "custom_tool_call", "call_id": "c", "name": "find", "input": "firm"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": FIRM},
    ]
    endpoint.respond = responding(RIGHT)
    assert verdicts(response(web, stream, input=asked).groundling) == ["supported"]
    endpoint.respond = responding(WRONG, id="resp_2")
    for previous, expected in ("resp_1", "contradicted"), ("lost", "unsupported_form"):
        reply = response(web, stream, input="How many staff?", previous_response_id=previous)
        assert (verdicts(reply.groundling), reply.groundling["flagged"]) == ([expected], True)


def changing(respond, change):
    """The same reply, with `change` applied to each choice."""

    def changed(request):
        status, body = respond(request)
        records = list(body) if request.get("stream") else [body]
        for record in records:
            for choice in record["choices"] if isinstance(record, dict) else ():
                change(choice, (choice["logprobs"] or {}).get("content", []))
        return status, iter(records) if request.get("stream") else body

    return changed


@streamed_or_not
def test_sglangs_temperature_is_taken_out(endpoint, stream):
    def at(temperature):
        def change(choice, entries):
            choice["matched_stop"] = None
            for entry in entries:
                own = math.exp(entry["logprob"])
                total = own ** (1 / temperature) + 9 * ((1 - own) / 9) ** (1 / temperature)
                for each in entry, *entry["top_logprobs"]:
                    each["logprob"] = each["logprob"] / temperature - math.log(total)

        return changing(writing(TEXT, "Quennelby"), change)

    with gateway(endpoint) as web:

        def scores(respond, **more):
            endpoint.respond = respond
            return result(web.post(CHAT, json={**ASK, "stream": stream, **more}))

        true, found = scores(writing(TEXT, "Quennelby")), scores(at(0.5), temperature=0.5)
        risks = [[each["risk"] for each in one["sentences"]] for one in (true, found)]
        assert risks[1] == pytest.approx(risks[0], abs=0.01)
        assert set(scores(at(0.5))) == {"error"}  # its default temperature is unknown


@streamed_or_not
def test_placeholders_from_speculative_decoding_are_no_signal(endpoint, stream):
    def change(_, entries):
        for entry in (each for each in entries if each["token"] != "It"):
            entry |= {"logprob": 0.0, "top_logprobs": []}

    endpoint.respond = changing(writing(TEXT), change)
    with gateway(endpoint) as web:
        reply = web.post(CHAT, json={**ASK, "stream": stream})
    assert [set(c["groundling"]) for c in choices(reply) if "groundling" in c] == [{"error"}]


@streamed_or_not
def test_a_call_without_probabilities_does_not_flag_the_text_beside_it(endpoint, stream):
    endpoint.respond = writing(
        "It makes pumps.", calls=[{"name": "pay", "arguments": '{"to": "Al"}'}]
    )
    with gateway(endpoint) as web:
        reply = web.post(CHAT, json={**ASK, "stream": stream})
    assert '"flagged":true' not in reply.text and "only the text" in result(reply)["error"]
    assert [each["text"] for each in result(reply)["sentences"]] == ["It makes pumps."]


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_geminis_parallel_calls_are_told_apart(web, endpoint, index):
    def chunk(delta, reason=None):
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    calls = [
        {
            **index,
            "id": f"c{n}",
            "function": {"name": "note", "arguments": json.dumps({"staff": n})},
        }
        for n in (140, 900)
    ]
    chunks = [*(chunk({"tool_calls": [call]}) for call in calls), chunk({}, "stop"), "[DONE]"]
    endpoint.respond = lambda _: (200, iter(chunks))
    found = result(web.post(CHAT, json={**ASK, "stream": True, "groundling": {"context": FIRM}}))
    assert [each["path"] for each in found["sentences"]] == [
        f"tool_calls[{n}].staff" for n in (0, 1)
    ]
    assert found["sentences"][1]["flagged"]


def test_openrouters_404_for_log_probabilities_is_retried(endpoint):
    refusal = failure(404, "No endpoints found that can handle the requested parameters.")
    endpoint.respond = lambda request: (
        refusal if request.get("logprobs") else writing(TEXT)(request)
    )
    with gateway(endpoint) as web:
        assert web.post(CHAT, json={**ASK, "provider": {"require_parameters": True}}).is_success
        endpoint.respond = lambda _: failure(404, "No such model.")
        assert web.post(CHAT, json=ASK).status_code == 404
    assert len(endpoint.requests) == 3
