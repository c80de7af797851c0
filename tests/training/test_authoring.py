"""The tool that turns drafts into labelled conversations, run on the example in its README."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

TRAINING = Path(__file__).parents[2] / "training"
DRAFT = (TRAINING / "conversations/README.md").read_text("utf-8").split("```")[1]


@pytest.fixture
def authoring(tmp_path):
    (tmp_path / "draft.txt").write_text(DRAFT, "utf-8")

    def run(*arguments):
        command = [sys.executable, TRAINING / "authoring.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def answers(path):
    (line,) = path.read_bytes().splitlines()
    return json.loads(line)["exchanges"][0]["answers"]


def test_help_names_each_command(authoring):
    done = authoring("--help")
    assert done.returncode == 0 and "{show,build,blind,agree}" in done.stdout
    assert "data set_file drafts" in authoring("build", "--help").stdout


@pytest.mark.parametrize("arguments", ["", "bake", "build .", "build . set.jsonl missing.txt"])
def test_a_wrong_command_gets_a_message(authoring, arguments):
    done = authoring(*arguments.split())
    assert done.returncode and done.stderr and "Traceback" not in done.stderr


def test_a_draft_is_built_read_blind_and_agreed(authoring, tmp_path):
    for _ in range(2):  # the second replaces the scene
        assert authoring("build", ".", "set.jsonl", "draft.txt").returncode == 0
    right, twin, changed = answers(tmp_path / "set.jsonl")
    assert [s["verdict"] for s in right["sentences"]] == ["no_claim", "supported", "supported"]
    assert [twin["text"][a:b] for a, b in twin["sentences"][2]["blamed"]] == ["45.20"]
    assert changed["text"] == right["text"] and changed["changes"][0][3] == "within 10 days"

    shown = authoring("blind", ".", "set.jsonl").stdout
    assert "3. You paid 45.20." in shown and "contradicted" not in shown

    (tmp_path / "reading.txt").write_text("1 NSS\n2 NSS\n3 NSS\n")
    assert "'agreed': 7, 'disputed': 2" in authoring("agree", "set.jsonl", "reading.txt").stdout
    assert answers(tmp_path / "set.jsonl")[1]["sentences"][2]["second"] == "supported"


def test_a_faulty_scene_is_named_and_the_others_are_kept(authoring, tmp_path):
    faulty = "@scene faulty\n@ask\n@user Hi\n@answer\nIt is red. <<S|red>>\n"
    (tmp_path / "faulty.txt").write_text(faulty)
    done = authoring("build", ".", "set.jsonl", "faulty.txt", "draft.txt")
    assert done.returncode == 1 and done.stdout.startswith("faulty: ")
    assert len(answers(tmp_path / "set.jsonl")) == 3


def test_show_prints_the_lines_of_a_public_document(authoring, tmp_path):
    (tmp_path / "page.md").write_text("one\ntwo\nthree\n")
    assert authoring("show", ".", "page.md#2-3").stdout == "two\nthree\n"
