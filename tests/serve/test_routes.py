"""The official client against the real server."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2 as httpx
import openai
import pytest
import tiny
from helpers import SMALL, assert_same, assert_tiles
from serving import client_of, command, serving
from storyteller import storyteller

from groundling import Answer, Guard

HI = [{"role": "user", "content": "Hi"}]
NO_SCHEMA = {"name": "odd", "schema": {"type": "colour"}}


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    module = tiny.model()
    module.generation_config.eos_token_id = None  # a random model might end at once
    return tiny.monitor(tmp_path_factory.mktemp("probe"), module, tiny.tokenizer(tiny.CHATML))


@pytest.fixture(scope="module")
def client(chatty):
    with serving(chatty, new_tokens=64) as address:
        yield client_of(address)


def chat(client, messages=HI, **options):
    options = {"max_tokens": 12, **options}
    return client.chat.completions.create(model="tiny", messages=messages, **options)


def scores(choice):
    return Answer.from_dict(choice.groundling)


def post(client, route, **body):
    return httpx.post(f"{client.base_url}{route}", json=body, timeout=60)


def test_a_reply_has_the_scores_of_ask(client, chatty):
    extras = {"groundling": {"context": "The firm is in Porto.", "evidence": True}}
    parts = [{"role": "user", "content": [{"type": "text", "text": "Where is the firm?"}]}]
    reply = chat(client, parts, temperature=0.9, top_p=0.9, seed=3, extra_body=extras)
    options = {"temperature": 0.9, "top_p": 0.9, "seed": 3, **extras["groundling"]}
    alone = chatty.ask("Where is the firm?", max_new_tokens=12, **options)
    (choice,) = reply.choices
    assert_same(scores(choice), alone)
    assert scores(choice).sentences[0].evidence == alone.sentences[0].evidence is not None
    assert (choice.message.role, choice.message.content) == ("assistant", alone.text)
    assert (choice.finish_reason, reply.usage.completion_tokens) == ("length", 12)
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + 12
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())


def test_a_stream_adds_up_to_the_whole_reply(client):
    options = {"n": 2, "temperature": 1, "seed": 5}
    whole = chat(client, **options)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True}, **options)
    assert (last.choices, last.usage) == ([], whole.usage)
    assert whole.choices[0].message.content != whole.choices[1].message.content
    for choice in whole.choices:
        *own, end = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert "".join(part.delta.content for part in own) == choice.message.content
        assert (own[0].delta.role, end.finish_reason) == ("assistant", "length")
        assert_same(scores(end), scores(choice))
        for name in "tokens", "sentences":
            assert [each for part in own for each in part.groundling[name]] == end.groundling[name]
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())


def test_the_clients_own_stream_helper_works(tmp_path):
    with (
        serving(storyteller(tmp_path, "It is long. It is old.")) as address,
        client_of(address).chat.completions.stream(model="tiny", messages=HI) as stream,
    ):
        (choice,) = stream.get_final_completion().choices
    assert (choice.message.content, choice.finish_reason) == ("It is long. It is old.", "stop")
    assert [each["text"] for each in choice.message.groundling["sentences"]] == [
        "It is long.",
        "It is old.",
    ]


def test_completions_go_on_from_plain_text(client, chatty):
    prompts = ["The river is", "He said"]
    reply = client.completions.create(model="tiny", prompt=prompts, max_tokens=6, logprobs=2)
    for prompt, choice in zip(prompts, reply.choices, strict=True):
        ids = chatty.tokenizer(prompt, return_tensors="pt")
        written = chatty.model.generate(**ids, max_new_tokens=6)[0, -6:]
        text = chatty.tokenizer.decode(written, clean_up_tokenization_spaces=False)
        assert choice.text == text.rstrip("\ufffd")  # half a character isn't given out
        assert "".join(choice.logprobs.tokens) == choice.text
        assert_tiles(scores(choice))
    chunks = client.completions.create(model="tiny", prompt=prompts[0], max_tokens=6, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == reply.choices[0].text


def test_logprobs_limits_and_biases(client, chatty):
    reply = chat(client, max_tokens=None, max_completion_tokens=3, logprobs=True, top_logprobs=4)
    entries = reply.choices[0].logprobs.content
    assert len(entries) == 3
    for entry in entries:
        assert len(entry.top_logprobs) == 4
        assert entry.logprob == pytest.approx(entry.top_logprobs[0].logprob, abs=1e-4)
    bias = {str(chatty.tokenizer.convert_tokens_to_ids("q")): 100}
    assert chat(client, logit_bias=bias).choices[0].message.content == "q" * 12
    mild = dict.fromkeys(bias, 12)
    texts = [chat(client, logit_bias=mild, frequency_penalty=p).choices[0] for p in (0, 2)]
    assert texts[0].message.content.count("q") > texts[1].message.content.count("q")


def test_stop_strings_and_guards(tmp_path):
    monitor = storyteller(tmp_path, "It is long. It began in 1984. It is old.")
    with serving(monitor) as address:
        client = client_of(address)
        (choice,) = chat(client, stop=["gan in"], max_tokens=60).choices
        assert (choice.message.content, choice.finish_reason) == ("It is long. It be", "stop")
        assert_tiles(scores(choice))
        guarded = {"max_tokens": 60, "extra_body": {"groundling": {"guard": "abstain"}}}
        chunks = [chunk.choices[0] for chunk in chat(client, stream=True, **guarded)]
        text = "".join(chunk.delta.content for chunk in chunks)
        assert text == f"It is long. {Guard.notice} It is old."
        assert scores(chunks[-1]).actions == monitor.ask("Hi", guard="abstain").actions
        assert 'outcome="withheld"} 1.0' in httpx.get(f"{address}/metrics").text


def test_concurrent_requests_and_traces_do_not_touch_each_other(client, chatty):
    prompts = [f"Tell me about {n}. " + "It is long. " * n for n in range(8)]
    tracing = {"query": "Where is the firm?", "subject": "firm", "context": "It is in Porto."}
    alone = post(client, "trace", **tracing).json()
    with ThreadPoolExecutor(12) as pool:
        traced = [pool.submit(post, client, "trace", **tracing) for _ in range(4)]
        asked = [[{"role": "user", "content": prompt}] for prompt in prompts]
        replies = list(pool.map(lambda messages: chat(client, messages, max_tokens=30), asked))
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_same(scores(reply.choices[0]), chatty.ask(prompt, max_new_tokens=30))
    assert {"target", "clean", "corrupted", "tokens"} <= set(alone)
    assert all(each.result().json() == alone for each in traced)


def test_check(client, chatty):
    asked = {"prompt": "Where is the firm?", "context": "It is in Porto."}
    found = post(client, "check", **asked, answer="In Porto.", id=7, writer="tiny").json()
    assert_same(Answer.from_dict(found), chatty.check(text="In Porto.", **asked))
    assert (found["id"], found["observer"], found["model"]) == (7, False, "tiny")


def test_the_routes_that_tell_about_the_server(client):
    (model,) = client.models.list()
    assert model.id == client.models.retrieve("tiny").id == "tiny"
    assert model.groundling["limits"]["new_tokens"] == 64
    assert "retrieve" not in model.groundling["guards"]
    chat(client)
    with httpx.Client(base_url=str(client.base_url).removesuffix("v1/")) as web:
        assert web.get("health").json() == {"status": "ok"}
        assert (
            'requests_total{route="/v1/chat/completions",status="200"}' in web.get("metrics").text
        )
        routes = "/v1/chat/completions /v1/completions /v1/models /v1/check /v1/trace /health"
        assert {*routes.split(), "/metrics"} <= set(web.get("openapi.json").json()["paths"])
        assert "max_completion_tokens" in web.get("docs").text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": [{"type": "web_search"}]}, "`tools.0.type`"),
        ({"tool_choice": "required"}, "`tool_choice` asks"),
        ({"response_format": {"type": "json_schema"}}, "needs a `schema`"),
        ({"response_format": {"type": "json_schema", "json_schema": NO_SCHEMA}}, "be followed"),
        ({"extra_body": {"chat_template_kwargs": {"chat_template": "x"}}}, "can't set"),
        ({"verbosity": "low"}, "`verbosity`"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "isn't text"),
        ({"messages": [{"role": "user", "content": " "}]}, "empty"),
        ({"messages": [{"role": "user", "content": "xyz" * 99}]}, "256"),
        ({"n": 9}, "limit is 8"),
        ({"temperature": -1}, "`temperature`"),
        ({"logit_bias": {"99999": 1}}, "99999"),
        ({"stop": ""}, "`stop`"),
        ({"top_logprobs": 2}, "needs `logprobs`"),
        ({"extra_body": {"groundling": {"probe": "p.safetensors"}}}, "`groundling.probe`"),
        ({"extra_body": {"groundling": {"guard": "retrieve"}}}, "needs documents"),
        ({"extra_body": {"groundling": {"guard": {"kind": "retrieve", "search": "."}}}}, "search"),
        ({"extra_body": {"groundling": {"guard": {"kind": "best-of", "candidates": 9}}}}, "is 8"),
    ],
)
def test_what_does_not_work_is_refused(client, options, cause):
    for stream in False, True:
        with pytest.raises(openai.BadRequestError) as refused:
            chat(client, stream=stream, **options)
        assert cause in refused.value.body["message"]
        assert refused.value.type == "invalid_request_error"


def test_parameters_that_ask_for_nothing_pass(client):
    assert chat(client, tools=[], store=False, stop=None, user="me", top_p=0).choices
    labels = {"metadata": {"a": "b"}, "prompt_cache_key": "k", "safety_identifier": "s"}
    assert chat(client, store=True, max_tokens=9999, **labels).usage.completion_tokens == 64


def test_no_other_model_can_be_named(client):
    with pytest.raises(openai.NotFoundError, match="only the model 'tiny'"):
        client.chat.completions.create(model=SMALL, messages=HI)


def test_an_overflow_is_an_error_and_the_server_lives_on(client, chatty):
    block = chatty._model.blocks[0]
    with block.register_forward_hook(lambda _, __, output: output * float("inf")):
        with pytest.raises(openai.APIStatusError, match="bfloat16"):
            chat(client)
        with pytest.raises(openai.APIError, match="bfloat16"):
            list(chat(client, stream=True))
    assert chat(client).choices


@pytest.mark.model
def test_the_command_serves_a_real_model_and_finishes_on_sigterm():
    with command("--model", SMALL, "--api-key", "sesame") as (process, address):
        with pytest.raises(openai.AuthenticationError):
            client_of(address).models.list()
        stream = client_of(address, "sesame").chat.completions.create(
            model=SMALL,
            messages=[{"role": "user", "content": "What is the capital of France?"}],
            max_tokens=20,
            stream=True,
        )
        next(stream)
        process.send_signal(signal.SIGTERM)
        *_, last = stream
        assert "Paris" in scores(last.choices[0]).text
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()
