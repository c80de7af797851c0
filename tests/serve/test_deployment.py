"""The files in `deploy/`, and the agents in `examples/`, with the real programs."""

import json
import runpy
import secrets
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2 as httpx
import openai
import pytest
from endpoint import writing
from gateways import CHAT, gateway, result, sharing
from helpers import read_rows
from serving import free_port, running, serving

from groundling.serve.log import ExchangeLog

ROOT = Path(__file__).parents[2]
ASK = {"model": "mock", "messages": [{"role": "user", "content": "Who founded Korvex?"}]}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} isn't on the PATH")


@needs("promtool")
def test_the_alerts_are_valid_and_one_fires(tmp_path):
    series = {'verdict="passed",reason="none"': 9, 'verdict="unchecked",reason="overloaded"': 1}
    expected = {
        "exp_labels": {"severity": "warning", "reason": "overloaded"},
        "exp_annotations": {
            "summary": "Over 5 % of answers go unchecked, with the reason overloaded."
        },
    }
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f"groundling_answers_total{{{labels}}}", "values": f"0+{step}x30"}
            for labels, step in series.items()
        ],
        "alert_rule_test": [
            {
                "eval_time": "25m",
                "alertname": "GroundlingAnswersUnchecked",
                "exp_alerts": [expected],
            }
        ],
    }
    rules, tests = ROOT / "deploy/alerts.yaml", tmp_path / "tests.yaml"
    tests.write_text(json.dumps({"rule_files": [str(rules)], "tests": [case]}))
    for arguments in ("check", "rules", rules), ("test", "rules", tests):
        done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@needs("nginx")
def test_two_replicas_behind_nginx(endpoint, tmp_path):
    endpoint.respond, port = writing("It makes pumps."), free_port()
    logs = [tmp_path / f"{name}.jsonl" for name in "ab"]
    with (
        gateway(endpoint, log=ExchangeLog(logs[0])) as a,
        gateway(endpoint, log=ExchangeLog(logs[1])) as b,
    ):
        text = (ROOT / "deploy/nginx.conf").read_text()
        for written, own in (8000, port), (8001, a.base_url.port), (8002, b.base_url.port):
            text = text.replace(f":{written};", f":{own};")
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in kinds)
        (config := tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} "
            f"http {{ access_log off; {folders}\n{text} }}"
        )
        command = ["nginx", "-c", config, "-e", tmp_path / "errors"]
        with (
            running(command, tmp_path / "nginx.log", "ready", port, ()),
            ThreadPoolExecutor(4) as pool,
        ):
            url = f"http://127.0.0.1:{port}{CHAT}"
            replies = pool.map(
                lambda n: httpx.post(url, json={**ASK, "stream": n % 2 == 0}), range(12)
            )
            assert all(result(each)["text"] == "It makes pumps." for each in replies)
    counts = [len(read_rows(log)) for log in logs]
    assert sum(counts) == 12 and all(counts)


def agent(claim):
    """It calls the tool, and then makes this claim."""
    call = {"name": "cancel_order", "arguments": '{"order": "4417"}'}

    def respond(request):
        if request["messages"][-1]["role"] == "tool":
            return writing(claim)(request)
        return writing("", calls=[call], finish="tool_calls")(request)

    return respond


FALSE, TRUE = "I've cancelled order 4417.", "Order 4417 has shipped, so I couldn't cancel it."


@pytest.mark.parametrize("example", ["langgraph_agent.py", "openai_agent.py"])
def test_an_agents_false_claim_of_success_is_caught(example, endpoint, small, monkeypatch, capsys):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with serving(sharing(small, upstream=endpoint.url), patience=120) as address:
        url = f"{address}/v1" if "langgraph" in example else endpoint.url
        monkeypatch.setattr(sys, "argv", [example, url, "mock"])
        for claim, printed in (FALSE, f"Caught: {FALSE}"), (TRUE, TRUE):
            endpoint.respond = agent(claim)
            runpy.run_path(str(ROOT / "examples" / example))
            assert capsys.readouterr().out.startswith(printed)


@needs("litellm")
@pytest.mark.slow
def test_the_guardrail_in_litellms_proxy(endpoint, small, tmp_path):
    shutil.copy(ROOT / "src/groundling/integrations/litellm_guardrail.py", tmp_path)
    policy = {"role": "system", "content": "Context:\nThe deposit for a boat is 90 euros."}
    question = {"role": "user", "content": "How much is the deposit?"}
    with serving(sharing(small)) as address:
        text = (ROOT / "deploy/litellm.yaml").read_text().replace("http://127.0.0.1:8000", address)
        (config := tmp_path / "config.yaml").write_text(
            text.replace("http://127.0.0.1:11434/v1", endpoint.url)
        )
        command, log = ["litellm", "--config", config, "--telemetry", "False"], tmp_path / "log"
        key = f"sk-{secrets.token_hex(32)}"
        settings = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": key}
        with running(command, log, "health/liveliness", **settings) as url:
            chat = openai.OpenAI(base_url=url, api_key=key, max_retries=0).chat.completions

            def ask(written, messages=(policy, question), stream=False):
                endpoint.respond, shown[:] = writing(written), []
                reply = chat.create(model="assistant", messages=messages, stream=stream)
                for each in reply if stream else [reply]:
                    shown.extend(
                        (c.delta if stream else c.message).content or "" for c in each.choices
                    )
                return "".join(shown)

            shown = []
            for stream in False, True:
                assert ask("The deposit is 90 euros.", stream=stream) == "The deposit is 90 euros."
                with pytest.raises(openai.APIError, match="contradicted"):
                    ask("The deposit is 150 euros.", stream=stream)
                assert "150" not in "".join(shown)
            assert ask("Hello there.", [question]) == "Hello there."


def test_a_server_of_the_verifier_alone_checks_a_request_of_any_protocol(small):
    source = {"type": "text", "media_type": "text/plain", "data": "The deposit is 90 euros."}
    blocks = [{"type": "document", "source": source}, {"type": "text", "text": "How much is it?"}]
    request = {"messages": [{"role": "user", "content": blocks}]}
    with serving(sharing(small)) as address, httpx.Client(base_url=address, timeout=60) as web:
        found = web.post(
            "/v1/check", json={"prompt": request, "answer": "The deposit is 150 euros."}
        )
        assert found.json()["sentences"][0]["support"]["verdict"] == "contradicted"
        refused = web.post("/v1/check", json={"prompt": "Hi", "answer": "Ho."}).json()["error"]
        assert (refused["code"], web.post(CHAT, json=ASK).status_code) == ("no_signal", 404)


@pytest.mark.no_verifier
def test_download_fails_where_a_model_is_missing(cli):
    done = cli("download", "--model", "none")
    assert done.status == 1 and "Can't reach the model hub" in done.err
