"""`fit --upstream`, on a mock whose doubt tells a little about its errors."""

import re

import numpy as np
import pytest
from endpoint import completion, failure, writing
from helpers import write_rows

from groundling import Monitor
from groundling.lab.stats import calibration_error
from groundling.probes.file import load_probe

COUNT = 120


def is_wrong(number):
    """Of its doubtful answers half are wrong, and of its sure ones a third."""
    return number % 4 == 1 if number % 2 else number % 6 == 0


def respond(request):
    number = int(re.search(r"\d+", request["messages"][-1]["content"])[0])
    town = "Braga" if is_wrong(number) else "Porto"
    return writing(f"It is in {town}. Do visit Faro.", town if number % 2 else "")(request)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mock.safetensors"


@pytest.fixture
def command(endpoint, tmp_path, out):
    endpoint.respond = respond
    rows = [{"prompt": f"Where is firm {n}?", "truth": "Porto"} for n in range(COUNT)]
    own = "--questions", 0, "--prompts", write_rows(tmp_path / "prompts.jsonl", rows)
    return ["fit", "--upstream", endpoint.url, "--writer", "mock", "--out", out, *own]


def test_the_servers_risks_are_calibrated_afterwards(cli, command, endpoint, out):
    def error(probe):
        with Monitor.load(upstream=endpoint.url, writer="mock", probe=probe) as monitor:
            risks = [monitor.ask(f"Where is firm {n}?").sentences[0].risk for n in range(200, 224)]
        return calibration_error(np.array(risks), np.array([*map(is_wrong, range(200, 224))]))

    done = cli(*command)
    assert done.status == 0, done.err
    assert f"This takes {COUNT} requests" in done.err and len(endpoint.requests) == COUNT
    assert f"ask --upstream {endpoint.url} --writer mock --probe" in done.err
    assert error(out) < 0.03 and error(None) > 0.15


def test_it_resumes_and_pays_for_each_reply_once(cli, command, endpoint, out):
    endpoint.respond = lambda r: failure(402, "Pay") if len(endpoint.requests) > 50 else respond(r)
    stopped = cli(*command)
    assert (stopped.status, "402" in stopped.err, out.exists()) == (1, True, False)
    endpoint.respond, endpoint.requests[:] = respond, []
    assert cli(*command).status == 0
    assert COUNT - 50 <= len(endpoint.requests) <= COUNT - 47  # a few were in flight
    assert load_probe(out).calibration.name == f"{COUNT} answers of mock"


def test_only_the_upstreams_key_is_sent(cli, command, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for another server")
    endpoint.respond = lambda _: failure(401, "No key")
    assert "GROUNDLING_UPSTREAM_KEY" in cli(*command).err
    assert endpoint.keys == {None}


def test_a_server_without_probabilities_costs_few_requests(cli, command, endpoint):
    endpoint.respond = lambda _: completion("It is in Porto.")
    done = cli(*command)
    assert (done.status, "log-probabilities" in done.err) == (2, True)
    assert len(endpoint.requests) <= 16
    endpoint.respond = respond
    assert cli(*command, "--json").rows[0]["training"]["examples"] == {"questions": COUNT}


def test_new_questions_without_probabilities_lose_no_earlier_reply(
    cli, command, endpoint, tmp_path
):
    assert cli(*command).status == 0
    endpoint.respond = lambda _: completion("It is in Porto.")
    other = write_rows(tmp_path / "other.jsonl", [{"prompt": "Where is it?", "truth": "Porto"}])
    assert cli(*command, "--prompts", other).status == 2
    endpoint.requests.clear()
    assert (cli(*command).status, endpoint.requests) == (0, [])


def test_a_model_that_is_never_wrong_gets_no_probe(cli, command, endpoint, out):
    endpoint.respond = writing("It is in Porto.")
    done = cli(*command)
    assert (done.status, f"{COUNT} right and 0 wrong" in done.err, out.exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--contexts", 5], "--contexts is for a local model"),
        (["some/model"], "MODEL is for a local model"),
        (["--writer", ""], "needs both"),
    ],
)
def test_flags_that_clash_are_refused_before_any_request(cli, command, endpoint, more, cause):
    done = cli(*command, *more)
    assert (done.status, cause in done.err, endpoint.requests) == (2, True, [])
