"""`groundling check` on files."""

import itertools
import json

import pytest
from helpers import assert_same, write_rows

from groundling import Answer, Monitor
from groundling.files.records import Record
from groundling.lab.checks import job as logs

ROWS = [
    {"id": "a", "prompt": "Where is the firm? " * 4, "answer": "It is long. In Lisbon."},
    {
        "id": 7,
        "prompt": [{"role": "user", "content": "Hi"}],
        "answer": "鱻!",
        "context": ["A", "B"],
    },
    {"prompt": "How many?", "answer": "007", "context": '{"stock": 4}', "system": "Be brief."},
]


def many(count):
    return [{"id": n, "prompt": "Hi " * (n % 7 + 1), "answer": f"It is {n}."} for n in range(count)]


def test_rows_come_back_in_order_and_score_as_they_do_alone(cli, probe_alone, saved, tmp_path):
    done = cli("check", write_rows(tmp_path / "log.jsonl", ROWS), *probe_alone, "--json")
    assert done.status == 0
    assert [row["id"] for row in done.rows] == ["a", 7, None]
    monitor = Monitor.load(saved, probe=saved, verifier="none")
    for row, result in zip(ROWS, done.rows, strict=True):
        alone = monitor.check(
            row["prompt"], row["answer"], context=row.get("context"), system=row.get("system")
        )
        assert_same(Answer.from_dict(result), alone)


def test_a_bad_row_keeps_its_place(cli, on_tiny, tmp_path):
    """With case 1: a row that is too long gets both lengths, and no risk."""
    bad = [
        '{"id": 1, "prompt": "Hi", "answer": "' + "#" * 250 + '"}',
        '{"id": 2, "prompt": "Hi"}',
        '{"id": 3, "prompt": "Hi", "answer": " "}',
        '{"id": 4, "prompt": "", "answer": "Yes."}',
        '{"id": 5, "prompt": "Hi", "answer": "\\ud800"}',
        '{"id": 6, "prompt": "Hi", "answer": ["Yes."]}',
        '{"id": 7, "prompt": ',
        "[1]",
    ]
    good = json.dumps(ROWS[0])
    done = cli(
        "check", "-", *on_tiny, "--json", "--fail-above", 0, stdin="\n".join([good, "", *bad, good])
    )
    first, *errors, last = done.rows
    assert done.status == 2
    assert first["text"] == last["text"] == ROWS[0]["answer"]
    assert all(list(error) == ["id", "line", "error"] for error in errors)
    assert [error["line"] for error in errors] == list(range(3, 11))
    assert [error["id"] for error in errors] == [1, 2, 3, 4, 5, 6, None, None]
    assert "tokens and the answer 250" in errors[0]["error"]
    assert "no `answer`" in errors[1]["error"]


def test_context_in_any_shape(cli, probe_alone, tmp_path):
    contexts = ['{"stock": 4}', {"stock": 4}, ['{"stock": 4}'], None, [], [""], "[]"]
    rows = [{"prompt": "Hi", "answer": "It is 4.", "context": context} for context in contexts]
    answers = [
        Answer.from_dict(r)
        for r in cli("check", write_rows(tmp_path / "l", rows), *probe_alone, "--json").rows
    ]
    for answer in answers[1:3]:
        assert_same(answer, answers[0])
    for answer in answers[4:]:
        assert_same(answer, answers[3])
        assert answer.sentences[0].grounding is None
    assert answers[0].tokens != answers[3].tokens


def test_an_observer_is_announced_once(cli, probe_alone, saved, tmp_path):
    path = write_rows(tmp_path / "log.jsonl", [*ROWS[:2], {**ROWS[2], "model": str(saved)}])
    done = cli("check", path, *probe_alone, "--json")
    assert [row["observer"] for row in done.rows] == [True, True, False]
    assert done.err.count("--writer") == 1
    assert "--writer" not in cli("check", path, *probe_alone, "--writer", saved).err


def test_limit_and_fail_above(cli, probe_alone, tmp_path):
    done = cli(
        "check", write_rows(tmp_path / "l", ROWS), *probe_alone, "--limit", 2, "--fail-above", 0
    )
    assert done.status == 3
    assert done.out.count("Answer risk") == 2


def test_an_endless_file_streams(saved):
    rows = (Record(line, {"prompt": "Hi", "answer": "Yes."}) for line in itertools.count(1))
    assert (
        next(
            logs.check_log(
                logs.Checker(Monitor.load(saved, probe=saved)._setup, None, False), rows, None
            )
        ).text
        == "Yes."
    )
    assert next(rows).line < 200


def test_an_interrupted_job_resumes_with_the_same_result(cli, on_tiny, tmp_path, monkeypatch):
    path, out = (
        write_rows(tmp_path / "log.jsonl", [*many(20), {"id": "bad"}, *many(150)]),
        tmp_path / "out",
    )
    assert cli("check", path, *on_tiny, "--out", tmp_path / "whole").status == 2
    original, shards = logs._check_shard, []

    def interrupted_once(checker, shard):
        shards.append(shard[0].line)
        if len(shards) == 2:
            raise KeyboardInterrupt
        return original(checker, shard)

    monkeypatch.setattr(logs, "_check_shard", interrupted_once)
    assert cli("check", path, *on_tiny, "--out", out).status == 130
    assert not out.exists()
    assert cli("check", path, *on_tiny, "--out", out).status == 2
    assert shards == [1, 65, 65, 129]
    assert out.read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_run_grows_past_its_limit_but_refuses_other_settings(cli, on_tiny, tmp_path):
    path, out = write_rows(tmp_path / "log.jsonl", many(5)), tmp_path / "out"
    for limit, count in (["--limit", 2], 2), ([], 5), (["--limit", 3], 3):
        assert cli("check", path, *on_tiny, "--out", out, *limit).status == 0
        assert len(out.read_bytes().splitlines()) == count
    assert "(threshold)" in cli("check", path, *on_tiny, "--out", out, "--threshold", 0.2).err
    assert "(input)" in cli("check", write_rows(path, many(6)), *on_tiny, "--out", out).err
    assert len(out.read_bytes().splitlines()) == 3


def test_standard_input_to_a_file(cli, on_tiny, tmp_path):
    assert (
        cli(
            "check", "-", *on_tiny, "--out", tmp_path / "out", stdin="prompt,answer\nHi,NA\n"
        ).status
        == 0
    )
    assert json.loads((tmp_path / "out").read_bytes())["text"] == "NA"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"\n", "no rows"),
        ("a.csv", b"x,y\n1,2\n", "no header"),
        ("a.xlsx", b"PK\3\4", "Excel workbook"),
    ],
)
def test_files_that_cannot_be_read(cli, on_tiny, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    done = cli("check", tmp_path / name, *on_tiny)
    assert done.status == 2
    assert message in done.err


def test_the_input_is_never_overwritten(cli, on_tiny, tmp_path):
    path = write_rows(tmp_path / "log.jsonl", ROWS)
    before = path.read_bytes()
    assert cli("check", path, *on_tiny, "--out", path).status == 2
    assert path.read_bytes() == before


def test_rows_that_cannot_be_read_load_no_model(cli, tmp_path):
    log = write_rows(tmp_path / "log.jsonl", [{"prompt": "Hi"}, {"prompt": "", "answer": "Ho."}])
    done = cli("check", log, "--json")  # the default model can't be had here
    assert (done.status, [row["line"] for row in done.rows]) == (2, [1, 2])
    assert "need a model" in cli("check", log, "--model", "none", "--detector", "pe-max").err


def test_only_the_owner_can_read_the_results_and_their_run_folder(cli, on_tiny, tmp_path):
    log, out = write_rows(tmp_path / "log.jsonl", many(2)), tmp_path / "out" / "scored.jsonl"
    out.parent.mkdir()
    assert cli("check", log, *on_tiny, "--out", out).status == 0
    assert {path.stat().st_mode & 0o077 for path in out.parent.iterdir()} == {0}
