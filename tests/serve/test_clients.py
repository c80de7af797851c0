"""OpenAI's SDK, LangChain and LlamaIndex, against our own server and through the gateway."""

import json
import shutil
from typing import Literal

import anthropic
import httpx2 as httpx
import openai
import pytest
import tiny
import tiny_gguf
from pydantic import BaseModel
from serving import client_of, running, serving
from storyteller import storyteller

from groundling import Monitor
from groundling.text.calls import HERMES, ToolCall

STORY, DATA = "It is long. It began in 1984.", '{"city": "Porto", "year": 1984}'
CALL = HERMES.written(ToolCall("Firm", DATA))
HI = [{"role": "user", "content": "Hi"}]
# As Mistral's newer templates have it: a control token, the name, another, and the arguments.
WITH_TOOLS = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ reasoning_effort }}{{ mood }}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls %}<s>{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


class Firm(BaseModel):
    """Look a firm up."""

    city: Literal["Porto", "Oslo"]
    year: Literal[1984, 1998]


TOOL = openai.pydantic_function_tool(Firm)


def reply_to(prompt):
    if "Look a firm up" in prompt and "<|im_start|>tool" not in prompt:
        return [CALL]
    return [DATA if "As data" in prompt else STORY]


@pytest.fixture(scope="module", params=["local", "gateway"])
def address(request, tmp_path_factory):
    with serving(storyteller(tmp_path_factory.mktemp("probe"), reply_to)) as local:
        if request.param == "local":
            yield local
            return
        with serving(Monitor.load(upstream=f"{local}/v1", verifier="none")) as gateway:
            yield gateway


def values(scores):
    return [(each["path"], each["text"]) for each in scores["sentences"]]


@pytest.mark.parametrize("stream", [False, True])
def test_the_sdk_calls_a_tool_and_goes_on_from_its_result(address, stream):
    chat, asked = client_of(address).chat.completions, {"model": "tiny", "tools": [TOOL]}
    if stream:
        with chat.stream(messages=HI, **asked) as events:
            (choice,) = events.get_final_completion().choices
    else:
        (choice,) = chat.parse(messages=HI, **asked).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content or None) == ("tool_calls", None)
    assert call.function.parsed_arguments == Firm(city="Porto", year=1984)
    scores = (choice.message if stream else choice).groundling
    assert values(scores) == [("tool_calls[0].city", "Porto"), ("tool_calls[0].year", "1984")]
    result = {"role": "tool", "tool_call_id": call.id, "content": "It is old."}
    (choice,) = chat.create(messages=[*HI, choice.message, result], **asked).choices
    assert choice.message.content == STORY


def test_the_sdk_parses_json(address):
    messages = [{"role": "user", "content": "As data."}]
    parse = client_of(address).chat.completions.parse
    (choice,) = parse(model="tiny", messages=messages, response_format=Firm).choices
    assert choice.message.parsed == Firm(city="Porto", year=1984)
    assert values(choice.groundling) == [("city", "Porto"), ("year", "1984")]


def test_the_sdks_responses(address):
    responses = client_of(address).responses
    whole = responses.create(model="tiny", input="Hi", instructions="Be brief.", store=True)
    with responses.stream(model="tiny", input="Hi", instructions="Be brief.") as stream:
        text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
        final = stream.get_final_response()
    assert text == whole.output_text == final.output_text == STORY
    assert final.groundling["sentences"] == whole.groundling["sentences"] != []
    openai.types.responses.Response.model_validate(whole.to_dict())
    assert (
        responses.parse(model="tiny", input="As data.", text_format=Firm).output_parsed.year == 1984
    )
    tool = {"type": "function", **TOOL["function"]}
    with responses.stream(model="tiny", input="Hi", tools=[tool]) as stream:
        (call,) = stream.get_final_response().output
    assert (call.type, call.name, call.arguments) == ("function_call", "Firm", DATA)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "It is old."}
    assert (
        responses.create(model="tiny", input=[*HI, call, result], tools=[tool]).output_text == STORY
    )
    assert responses.create(model="tiny", input="Hi", max_output_tokens=2).status == "incomplete"
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        responses.create(model="tiny", input="Hi", previous_response_id="resp_1")


@pytest.mark.slow
def test_langchain(address, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    from groundling.integrations.langchain import ChatGroundling

    model = ChatGroundling(base_url=f"{address}/v1", api_key="unused", model="tiny")
    whole, (first, *rest) = model.invoke("Hi"), model.stream("Hi")
    scores = whole.response_metadata["groundling"]
    assert (whole.content, len(scores["sentences"])) == (STORY, 2)
    assert sum(rest, first).response_metadata["groundling"] == scores
    called = model.bind_tools([Firm]).invoke("Hi")
    assert called.tool_calls[0]["args"] == json.loads(DATA)
    assert values(called.response_metadata["groundling"])[0] == ("tool_calls[0].city", "Porto")
    found = model.with_structured_output(Firm, include_raw=True).invoke("As data.")
    assert found["parsed"] == Firm(city="Porto", year=1984)
    assert values(found["raw"].response_metadata["groundling"])[1] == ("year", "1984")


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True])
def test_llamaindex(address, tmp_path, streaming):
    from llama_index.core.query_engine import RetrieverQueryEngine
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.llms.openai_like import OpenAILike

    from groundling.integrations.llamaindex import GroundlingEvaluator, ScoredQueryEngine

    class Notes(BaseRetriever):
        def _retrieve(self, _):
            return [NodeWithScore(node=TextNode(text="It began in 1998.", id_="note"))]

    llm = OpenAILike(api_base=f"{address}/v1", api_key="unused", model="tiny", is_chat_model=True)
    assert llm.complete("Hi").raw.choices[0].groundling["text"] == STORY
    monitor = storyteller(tmp_path, STORY)
    engine = RetrieverQueryEngine.from_args(Notes(), llm=llm, streaming=streaming)
    response = ScoredQueryEngine(engine, monitor).query("When?")
    assert str(response) == STORY
    assert [s["flagged"] for s in response.metadata["groundling"]["sentences"]] == [False, True]
    evaluator = GroundlingEvaluator(monitor)
    wrong = evaluator.evaluate("When?", STORY, ["It began in 1998."])
    assert (wrong.passing, "1984" in wrong.feedback) == (False, True)
    assert evaluator.evaluate("When?", STORY, ["It began in 1984."]).passing
    empty = evaluator.evaluate("When?", "", ["It began in 1984."])
    assert (empty.invalid_result, empty.passing, empty.score) == (True, False, None)


@pytest.mark.slow
def test_langchains_checker(tmp_path):
    from langchain_core.documents import Document
    from langchain_core.messages import AIMessage

    from groundling.integrations.langchain import checker

    output = {
        "input": "When?",
        "context": [Document("It began in 1998.")],
        "answer": AIMessage(STORY),
    }
    found = checker(storyteller(tmp_path, STORY)).invoke(output)
    assert [each.flagged for each in found["groundling"].sentences] == [False, True]


@pytest.mark.parametrize("engine", ["transformers", "llama.cpp"])
@pytest.mark.parametrize("template", [tiny.CHATML, WITH_TOOLS])
def test_a_random_model_is_held_to_the_schema_and_to_the_tool(tmp_path, engine, template):
    words = tiny.tokenizer(template)
    module = tiny.model(max_position_embeddings=1024)
    tiny_gguf.write(tmp_path / "tiny.gguf", words=words, module=module)
    monitor = (
        Monitor(module, words) if engine == "transformers" else Monitor.load(tmp_path / "tiny.gguf")
    )
    other = {"type": "function", "function": {"name": "other"}}
    with serving(monitor) as address:
        parse = client_of(address).chat.completions.parse
        for seed in range(3):
            asked = {"model": "tiny", "messages": HI, "seed": seed, "temperature": 1}
            assert parse(**asked, response_format=Firm).choices[0].message.parsed
            (choice,) = parse(**asked, tools=[TOOL], tool_choice="required").choices
            assert choice.message.tool_calls[0].function.parsed_arguments
            assert choice.groundling["text"].startswith(
                "<s>Firm" if template == WITH_TOOLS else "<tool"
            )
        named = {"type": "function", "function": {"name": "Firm"}}
        create = client_of(address).chat.completions.create
        (choice,) = create(**asked, tools=[other, TOOL], tool_choice=named).choices
        assert choice.message.tool_calls[0].function.name == "Firm"


def test_the_template_gets_the_effort_and_its_variables(tmp_path):
    monitor, prompts = tiny.monitor(tmp_path, words=tiny.tokenizer(WITH_TOOLS)), []
    note = lambda _, __, given: prompts.append(monitor.tokenizer.decode(given["input_ids"][0]))  # noqa: E731
    more = {"reasoning_effort": "low", "chat_template_kwargs": {"mood": "<|im_end|>"}}
    with (
        serving(monitor) as address,
        monitor.model.register_forward_pre_hook(note, with_kwargs=True),
    ):
        reply = httpx.post(
            f"{address}/v1/chat/completions", json={"messages": HI, "max_tokens": 1, **more}
        )
    assert prompts[0].startswith("low<|im_end|><|im_start|>user")
    assert reply.json()["usage"]["prompt_tokens"] > len(monitor.tokenizer.encode(prompts[0]))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server isn't on the PATH")
def test_llama_servers_replies_pass_unchanged(tmp_path):
    def steady(reply):
        changing = "id", "created", "created_at", "completed_at", "timings", "groundling", "usage"
        if isinstance(reply, dict):
            return {key: steady(value) for key, value in reply.items() if key not in changing}
        return list(map(steady, reply)) if isinstance(reply, list) else reply

    words = tiny.tokenizer(tiny.CHATML)
    tiny_gguf.write(tmp_path / "tiny.gguf", words=words)
    letters = {"grammar": 'root ::= [A-Z] [a-z]{3} " " [a-z]{4} ". " [A-Z] [a-z]{3} "."'}
    command = ["llama-server", "--model", tmp_path / "tiny.gguf", "--threads", 1, "--offline"]
    command += "--grammar", letters["grammar"]  # the server refuses random bytes
    with (
        running(command, tmp_path / "server.log") as url,
        serving(Monitor.load(upstream=url, verifier="none")) as address,
    ):
        for route, asked in (
            ("chat/completions", {"messages": HI}),
            ("chat/completions", {"messages": HI, "logprobs": True, "top_logprobs": 2}),
            ("responses", {"input": "Hi"}),
            ("completions", {"prompt": "Hi"}),
        ):
            body = {**asked, **letters, "temperature": 0, "cache_prompt": False}
            direct, ours = (httpx.post(f"{u}/{route}", json=body) for u in (url, f"{address}/v1"))
            assert steady(ours.json()) == steady(direct.json())
            scores = ours.json().get("choices", [ours.json()])[0]["groundling"]
            assert "error" in scores if route == "responses" else len(scores["sentences"]) == 2
        chat = client_of(address).chat.completions
        with chat.stream(model="tiny", messages=HI, temperature=0, extra_body=letters) as stream:
            message = stream.get_final_completion().choices[0].message
        assert "".join(token["text"] for token in message.groundling["tokens"]) == message.content
        asked = {
            "model": "tiny",
            "messages": HI,
            "max_tokens": 12,
            "extra_body": {"temperature": 0},
        }
        direct, ours = (
            anthropic.Anthropic(base_url=each, api_key="unused").messages
            for each in (url.removesuffix("/v1"), address)
        )
        with ours.stream(**asked) as stream:
            (last,) = (event for event in stream if event.type == "message_delta")
            assert stream.get_final_text() == direct.create(**asked).content[0].text
        assert "nothing to score it by" in last.groundling["error"]
