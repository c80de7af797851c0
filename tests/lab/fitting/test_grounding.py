"""The grounding head's labels, and `fit` with it."""

from dataclasses import replace

import pytest
import torch
import towns
from helpers import GPT2, read_rows, write_rows

from groundling import Monitor
from groundling.lab.data import pararel
from groundling.lab.data.pararel import FIT_RELATIONS, FactQuestion
from groundling.lab.facts import frames
from groundling.lab.facts.fact import Fact
from groundling.lab.fitting import job
from groundling.lab.fitting.datasets.grounding import conflicts
from groundling.lab.fitting.datasets.grounding.replies import Task, TaskReply, answer_tasks, ask
from groundling.lab.fitting.train.word_table import tabulate
from groundling.probes.file import load_probe
from groundling.probes.finding import open_probe


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return towns.train(tmp_path_factory.mktemp("towns"))


@pytest.fixture
def command(model, tmp_path):
    corpus = write_rows(tmp_path / "towns.jsonl", towns.ARTICLES)
    flags = ["--tagger", "rules", "--contexts", 60, "--out", tmp_path / "out.safetensors"]
    return ["fit", model, "--corpus", corpus, *flags]


def test_training_reads_what_the_monitor_reads(monitor):
    model, probe, documents = monitor._model, monitor._probe, ["The firm is in Porto."]
    head = probe.heads["grounding"]
    task = Task("", "relevant", documents, *ask(model, "Where?", documents), 12, one_sentence=False)
    (answered,) = answer_tasks(model, [task], probe.layers)
    table = tabulate([answered], probe.layers.index(head.layer))
    live = monitor.ask("Question: Where?\nAnswer:", context=documents, max_new_tokens=12)
    scores = [token.grounding for token in live.tokens if any(map(str.isalnum, token.text))]
    assert head(table.x).sigmoid().tolist() == pytest.approx(scores, abs=1e-3)
    assert len(scores) > 2


@pytest.mark.parametrize(
    ("style", "text", "expected"),
    [
        ("both", "It is in Porto.", True),
        ("both", "It is in Lisbon.", False),
        ("agreeing", "It is in Lisbon.", True),
        ("agreeing", "It is in Faro.", False),  # also true, but the context doesn't say so
        ("both", "In Porto or Lisbon.", None),
        ("both", "In Portobello.", None),
    ],
)
def test_a_conflict_is_labelled_by_the_object_given(style, text, expected):
    fact = Fact("Acme", "seat", "Acme is in", "Porto", "Lisbon", ("Faro",))
    found = conflicts._labelled(fact, TaskReply("seat", style, [], "", [text], []), None)
    assert (found and found[0].from_context) is expected


@pytest.mark.slow
def test_a_model_that_always_follows_gets_harder_conflicts_and_then_risk_only(
    cli, command, model, tmp_path, monkeypatch
):
    def follows(_fact, reply, readings):
        return replace(reply, span=(0, len(reply.text)), from_context=True), readings

    questions = [
        FactQuestion(f"R{n % 3}", f"Who made T{n}?", f"T{n} is by", (name,), f"T{n}")
        for n, name in enumerate(towns.FOUNDERS * 2)
    ]
    monkeypatch.setattr(job, "load_questions", lambda _: questions)
    monkeypatch.setattr(pararel, "rows", lambda *_: [])
    monkeypatch.setattr(frames, "_patterns", lambda _: ["[Y] made [X]"])
    monkeypatch.setattr(conflicts, "_known", lambda _, batch: batch)
    monkeypatch.setattr(conflicts, "_labelled", follows)
    done = cli(*command, "--recipe", "entities", "--json")
    assert done.status == 0, done.err
    assert done.rows[0]["training"]["grounding"]["harder-conflicts"] > 0
    assert done.rows[0]["grounding"] is None
    assert "its memory in 0" in done.err
    (context := tmp_path / "c.txt").write_text("It is a town.")
    probe = ["--model", model, "--probe", tmp_path / "out.safetensors", "--verifier", "none"]
    asked = cli("ask", "It is", "--context", context, *probe, "--max-new-tokens", 3, "--json")
    assert asked.rows[0]["tokens"][0]["grounding"] is None
    assert "its memory in 0" in asked.err


def test_risk_from_needs_contexts_and_the_same_shape(cli, command):
    done = cli(*command, "--risk-from", "gpt2", "--contexts", 0)
    assert (done.status, "--contexts above 0" in done.err) == (2, True)
    done = cli(*command, "--risk-from", "gpt2", "--questions", 0)
    assert (done.status, "was fitted for" in done.err) == (2, True)


@pytest.mark.model
@pytest.mark.data
def test_gpt2_gets_a_head_and_keeps_its_risk(cli, tmp_path):
    out = tmp_path / "out.safetensors"
    done = cli("fit", GPT2, "--risk-from", "gpt2", "--contexts", 60, "--out", out)
    assert done.status == 0, done.err
    assert "conflicts, macro-F1" in done.out
    probe, earlier = load_probe(out), open_probe("gpt2")
    assert torch.equal(probe.head.network.layers[0][0], earlier.head.network.layers[0][0])
    assert probe.calibration == earlier.calibration
    rows = read_rows(tmp_path / "out.safetensors.run" / "conflicts-00000.jsonl")
    assert {row["group"] for row in rows} <= set(FIT_RELATIONS)
    monitor = Monitor.load(GPT2, probe=out, grounding="head")
    copied, recalled = (
        monitor.check(
            "The capital of Spain is", f" {city}.", context="The capital of Spain is Oslo."
        )
        for city in ("Oslo", "Madrid")
    )
    assert copied.sentences[0].grounding > 0.5 > recalled.sentences[0].grounding
