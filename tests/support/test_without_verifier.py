"""Where the default verifier can't be had, answers with evidence are unchecked."""

import pytest
from endpoint import writing
from gateways import CHAT, content, gateway
from helpers import read_rows, write_rows

from groundling import Guard, InputError
from groundling.serve.log import ExchangeLog
from groundling.serve.settings import Access

pytestmark = pytest.mark.no_verifier

ROW = {"prompt": "Where?", "answer": " In Porto.", "context": "It is in Porto."}


def test_check_says_so_once_and_counts_what_is_unchecked(cli, on_tiny, tmp_path):
    log = write_rows(tmp_path / "a.jsonl", [ROW] * 3)
    done = cli("check", log, *on_tiny, "--json")
    assert (done.status, done.err.count("The verifier didn't load")) == (0, 1)
    assert "3 no verifier" in done.err and "3 flagged" in done.err
    (sentence,) = done.rows[0]["sentences"]
    assert (sentence["unchecked"], sentence["flagged"]) == ("no_verifier", True)
    shown = cli("check", log, *on_tiny).out
    assert "In Porto. (unchecked: no verifier)" in shown and "[[" not in shown
    alone = cli("check", log, *on_tiny, "--json", "--verifier", "none")
    assert alone.rows[0]["sentences"][0]["unchecked"] is None and "verifier" not in alone.err


def test_a_gateway_is_not_ready_and_lets_nothing_pass_a_guard(endpoint, tmp_path):
    endpoint.respond, path = writing("It is in Lyon. It is large."), tmp_path / "log.jsonl"
    options = {"context": ROW["context"], "guard": "abstain", "threshold": 1}
    asked = {"messages": [{"role": "user", "content": "Where?"}], "groundling": options}
    with gateway(endpoint, verifier=None, log=ExchangeLog(path)) as web:
        ready = web.get("/ready")
        assert (ready.status_code, "verifier didn't load" in ready.text) == (503, True)
        assert content(web.post(CHAT, json=asked)) == Guard.notice
        assert (
            'unchecked_sentences_total{model="upstream",reason="no_verifier"} 2.0'
            in web.get("/metrics").text
        )
    assert read_rows(path)[0]["unchecked"] == {"no_verifier": 2}
    with gateway(endpoint, access=Access(key="a key")) as web:
        assert web.get("/ready").status_code == 200


def test_a_gate_on_flags_fails_unless_it_was_told_to_do_without(cli, on_tiny, tmp_path):
    command = "check", write_rows(tmp_path / "a.jsonl", [ROW]), *on_tiny
    done = cli(*command, "--fail-flagged", 1)
    assert done.status == 1 and "needs the verifier" in done.err
    assert cli(*command, "--fail-flagged", 1, "--verifier", "none").status == 0
    assert cli(*command, "--fail-flagged", 0, "--verifier", "none", "--threshold", 0).status == 3
    assert cli(*command, "--fail-flagged", 5).status == 2
    assert cli(*command, "--verifier", "acme/missing").status != 0


def test_a_run_that_began_without_it_resumes_only_without_it(cli, on_tiny, tmp_path):
    command = (
        "check",
        write_rows(tmp_path / "a.jsonl", [ROW] * 70),
        *on_tiny,
        "--out",
        tmp_path / "b.jsonl",
    )
    assert cli(*command, "--verifier", "none", "--limit", 64).status == 0
    done = cli(*command)
    assert done.status == 2 and "other settings (verifier)" in done.err
    assert cli(*command, "--verifier", "none").status == 0


@pytest.mark.parametrize("frame", ["Context:\n{}\nWhere?", "<doc id=1>{}</doc>"])
def test_a_labelled_document_is_found_without_it(monitor, frame):
    document = "The firm is in Porto. It is long. The river is the Tagus, and it flows."
    prompt = frame.format(document)
    assert monitor.documents(prompt) == {0: document}
    found, named = (monitor.check(prompt, " So.", context=each) for each in (None, document))
    assert found.sentences == named.sentences
    assert [each.documents[0].origin for each in (found, named)] == ["user", "context"]
    assert monitor.documents("What is the context of the war? " + document) == {}


def test_a_document_with_a_name_is_read_as_its_text(monitor):
    named = {"text": ROW["context"], "id": 7}
    plain, *others = monitor.check_many(
        [ROW, {**ROW, "context": [named]}, {**ROW, "context": named}]
    )
    assert all(each.risk == pytest.approx(plain.risk, abs=1e-3) for each in others)
    with pytest.raises(InputError, match="must be text"):
        monitor.check("Where?", " So.", context=[{"body": "It is."}])
