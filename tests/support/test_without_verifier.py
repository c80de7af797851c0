"""Where the default verifier can't be had, scoring goes on, and never passes for verified."""

import pytest
from helpers import write_rows

from groundling import InputError

ROW = {"prompt": "Where?", "answer": " In Porto.", "context": "It is in Porto."}


def test_it_says_so_once_and_the_states_score(cli, on_tiny, tmp_path):
    log = write_rows(tmp_path / "a.jsonl", [ROW] * 3)
    done, alone = (
        cli("check", log, *on_tiny, "--json"),
        cli("check", log, *on_tiny, "--json", "--verifier", "none"),
    )
    assert (done.status, done.err.count("Without the verifier")) == (0, 1)
    assert done.rows == alone.rows and "verifier" not in alone.err
    assert done.rows[0]["sentences"][0]["support"] is None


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


def test_documents_in_a_prompt_that_names_none_are_pointed_out(monitor, caplog):
    document = "The firm is in Porto. It is long. The river is the Tagus, and it flows."
    monitor.check("What is the context of the war? " + document, " So.")
    monitor.check(f"Context:\n{document}\nWhere?", " So.", context=document)
    assert not caplog.messages
    for frame in "Context:\n{}\nWhere?", "<doc id=1>{}</doc>":
        monitor.check(frame.format(document), " So.")
    assert ["no context is named" in message for message in caplog.messages] == [True]


def test_a_document_with_a_name_is_read_as_its_text(monitor):
    named = {"text": ROW["context"], "id": 7}
    plain, *others = monitor.check_many(
        [ROW, {**ROW, "context": [named]}, {**ROW, "context": named}]
    )
    assert all(each.risk == pytest.approx(plain.risk, abs=1e-3) for each in others)
    with pytest.raises(InputError, match="must be text"):
        monitor.check("Where?", " So.", context=[{"body": "It is."}])
