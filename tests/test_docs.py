"""The manual's examples run."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from endpoint import writing
from helpers import SMALL
from serving import command, serving
from typer.main import get_command

from groundling.cli import app

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
DEFAULT_ADDRESS = "http://127.0.0.1:8000"
NUMBER = re.compile(r"\d+\.\d+|\d+(?=%)")


def run_example(page, change=lambda code: code, number=0):
    code = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)[number]
    exec(change(code), names := {})
    return names


@pytest.mark.model
def test_the_python_example_runs():
    names = run_example("reference.md")
    assert "Oslo" in names["answer"].text
    assert names["watched"].answers[0].tokens


@pytest.mark.model
def test_the_guards_example_repairs_its_answer():
    answer = run_example("asking.md")["answer"]
    assert (answer.actions[0].guard, answer.actions[0].outcome) == ("retrieve", "rewritten")
    assert "Maro" in answer.text


def test_the_local_servers_client_runs(small):
    with serving(small, new_tokens=12) as address:

        def here(code):
            code = code.replace(DEFAULT_ADDRESS, address)
            return code.replace("SmolLM2-360M-Instruct", "tiny")

        (choice,) = run_example("asking.md", here, number=1)["reply"].choices
    assert "Oslo" in choice.message.content
    assert choice.groundling["sentences"][0]["grounding"] > 0.5


@pytest.mark.model
def test_the_gateways_client_has_a_wrong_sentence_withheld(endpoint):
    endpoint.respond = writing("The deposit is 150 euros.")
    with command("--upstream", endpoint.url) as (_, address):
        names = run_example("gateway.md", lambda code: code.replace(DEFAULT_ADDRESS, address))
    (choice,) = names["reply"].choices
    assert "150" not in choice.message.content
    assert choice.groundling["actions"][0]["outcome"] == "withheld"


def test_the_langchain_example_runs(monitor, capsys, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with serving(monitor, new_tokens=4) as address:
        run_example(
            "gateway.md",
            lambda code: code.replace(DEFAULT_ADDRESS, address).replace("llama3.2", "tiny"),
            number=1,
        )
    assert 0 <= float(capsys.readouterr().out) <= 1


@pytest.mark.model
@pytest.mark.parametrize(
    ("script", "model", "expected"),
    [
        ("gate_answers.py", [], "Source: Korvex is based in Porto."),
        ("gate_answers.py", [SMALL], "second plant? I can't tell."),
        ("watch_generate.py", [SMALL], "Paris"),
    ],
)
def test_the_example_scripts_run(script, model, expected, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, *model])
    runpy.run_path(str(ROOT / "examples" / script))
    assert expected in capsys.readouterr().out


def test_the_pytest_example_passes_its_app_and_fails_a_wrong_one(small):
    names = runpy.run_path(str(ROOT / "examples/test_retrieval_app.py"))
    gate, (question, _) = names["test_the_documents_bear_out_every_sentence"], names["QUESTIONS"]
    gate(small, question)
    gate.__globals__["answer"] = lambda _: ("The deposit is 150 euros.", [*names["NOTES"].values()])
    with pytest.raises(AssertionError):
        gate(small, question)


@pytest.mark.model
@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fakepedia", ["your masks", "subj-last", "Balanced accuracy", "Share of total gain"]),
        ("mind", ["Swerve", "mind-paper"]),
    ],
)
def test_the_example_notebooks_run(name, expected, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert any("image/png" in each for each in shown)
    pages = "".join(each.get("text/html", "") for each in shown)
    assert [text for text in expected if text not in pages] == []


def blocks(page, kind):
    return re.findall(rf"```{kind}\n(.*?)```", page.read_text("utf-8"), re.S)


def is_like(shown, printed):
    """Whether two lines say the same. Machines round differently, and draw bars accordingly."""
    first, second = (" ".join(re.sub("[█-▏]", "", line).split()) for line in (shown, printed))
    if NUMBER.sub("0", first) != NUMBER.sub("0", second):
        return False
    pairs = zip(NUMBER.findall(first), NUMBER.findall(second), strict=True)
    return all(abs(float(a) - float(b)) <= (0.05 if float(a) <= 1 else 5) for a, b in pairs)


@pytest.mark.model
@pytest.mark.parametrize(
    "pages",
    [
        "../README.md",
        "logs.md review.md comparing.md",  # these use what the first writes
        "asking.md",
        "models.md",
        "research.md",
        pytest.param("bench.md", marks=pytest.mark.data),
        "deploying.md",
    ],
)
def test_commands_print_what_the_manual_shows(pages, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    sessions = [each for page in pages.split() for each in blocks(DOCS / page, "console")]
    assert sessions
    for session in sessions:
        typed, *shown = session.splitlines()
        done = cli(*shlex.split(typed)[2:])
        assert done.status == 0, done.err
        printed = (done.err + done.out).splitlines()
        for line in shown:
            if not line.startswith("~/"):  # a folder of the reader's own
                assert any(is_like(line, each) for each in printed), (line, done.err, done.out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_in_the_manual_has_real_flags(page):
    text = page.read_text("utf-8")
    for typed in re.findall(r"(?:^|\$ |`)groundling ([^`\n]+)", text, re.M):
        words, found = typed.split(), get_command(app)
        if words[0] not in found.commands:  # prose that starts with the name
            continue
        while words and words[0] in getattr(found, "commands", ()):
            found = found.commands[words.pop(0)]
        known = {name for each in found.params for name in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, typed


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, (page.name, file, anchor)
