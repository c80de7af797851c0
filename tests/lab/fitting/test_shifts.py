"""The default recipe: the portable head, shifted by what the states add."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from helpers import read_rows, write_rows

from groundling import InputError, Monitor
from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.identity import Identity
from groundling.lab.arguments import Loader
from groundling.lab.data.pararel import FactQuestion
from groundling.lab.data.questions import load_everyday, load_kinds
from groundling.lab.data.splits import split_of
from groundling.lab.fitting import pace
from groundling.lab.fitting.datasets import agreement, questions
from groundling.lab.fitting.datasets.examples import Example, reread
from groundling.lab.fitting.train.shifts import fit_shifts
from groundling.lab.fitting.train.splits import assign_folds
from groundling.lab.fitting.train.traffic import Traffic
from groundling.probes.features.claims import Role
from groundling.probes.features.portable import PortableSignals
from groundling.probes.file import save_probe
from groundling.probes.finding import open_probe
from groundling.probes.likeness import sample_states
from groundling.probes.table import Probe
from groundling.text.matching import can_be_marked, is_wrong
from groundling.text.sentences import sentence_spans

BLOCKS = [2, 3]


@pytest.fixture(scope="module")
def model():
    return TransformersEngine(tiny.model(), tiny.tokenizer(tiny.CHATML))


def traffic_of(model, label):
    """Replies that name Porto or Lisbon. `label` gives each one's from its number."""
    examples = [
        Example("everyday", str(n), f"Where is firm {n}?", "", text, [text], [], label(n))
        for n in range(120)
        for text in [f"It is in {'Porto' if n % 2 else 'Lisbon'}."]
    ]
    return Traffic.of(model.tokenizer, reread(model, examples, BLOCKS), BLOCKS, BLOCKS)


def test_live_scores_are_those_of_training(model, tmp_path):
    start = open_probe("portable").head
    scores = traffic_of(model, bool).scores(start.network)
    safer = int(scores[1::2].mean() < scores[::2].mean())  # which the portable head gets wrong
    traffic = traffic_of(model, lambda n: n % 2 == safer)
    heads, figures = fit_shifts(traffic, start, BLOCKS, "firms", 0.1)
    assert figures["candidates"]["with states"] > 0.9 > figures["candidates"]["portable"]
    save_probe(probe := Probe(Identity.of(model), heads, {}, figures), tmp_path / "p.safetensors")
    monitor = Monitor(model.module, model.hf_tokenizer, probe=tmp_path / "p.safetensors")
    for row in 0, 1:
        example, states = traffic.examples[row], traffic.sentences[row].states
        shift = sum(heads[name](x) for name, x in zip(probe.shifts(), states, strict=True))
        trained = probe.calibration.risk(float(traffic.scores(probe.head.network)[row] + shift))
        answer = monitor.check(example.prompt, example.text)
        assert answer.risk == pytest.approx(trained, abs=1e-3)
        assert (answer.risk > 0.5, "states" in answer.signals) == (example.wrong, True)


def test_states_that_add_nothing_are_left_out(model, caplog):
    start = open_probe("portable").head
    scores = traffic_of(model, bool).scores(start.network)
    traffic = traffic_of(model, lambda n: bool(scores[n] > scores.median()))
    heads, figures = fit_shifts(traffic, start, BLOCKS, "firms", 0.1)
    assert (list(heads), figures["candidates"]["portable"]) == (["risk"], 1)
    assert torch.equal(heads["risk"].network.layers[0][0], start.network.layers[0][0])
    assert "add nothing" in caplog.text


def test_a_name_from_an_earlier_reply_is_no_echo(model):
    def role(*history):
        ids = questions.encode_opening(model.tokenizer, "Say it again.", "", (), history)
        uncertainties = PortableSignals(model.tokenizer.sources(ids))
        for piece in "It", " is", " Zorblax":
            uncertainties.push(piece, 0.1, 0.1)
        return uncertainties.role

    assert role("Who is it?", "It is Zorblax.") is Role.NAME
    assert role("Is it Zorblax?", "It is Zorblax.") is Role.ECHO


def test_a_copy_that_computes_the_same_finds_its_probe(model, tmp_path, monkeypatch, caplog):
    own = open_probe(tiny.probe(model.module, model.hf_tokenizer, tmp_path / "tiny.safetensors"))
    save_probe(replace(own, sample=sample_states(model, 3)), tmp_path / "tiny.safetensors")
    save_probe(open_probe("portable"), tmp_path / "portable.safetensors")
    monkeypatch.setattr("groundling.probes.finding.SHIPPED", tmp_path)
    rounded = tiny.model()
    for weight in rounded.parameters():
        weight.data = (weight.data * 500).round() / 500
    found = [Monitor(each, model.hf_tokenizer)._probe for each in (rounded, tiny.model(seed=1))]
    assert [probe.serves_any_model for probe in found] == [False, True]


@pytest.mark.parametrize(
    ("question", "truth", "text", "wrong"),
    [
        ("Who got it?", "Edward the Seventh", "It went to Edward VII.", False),
        ("Who hosts it?", "Professor Brian Cox", "Brian Cox does.", False),
        ("Who hosts it?", "Brian Cox", "Courteney Cox does.", True),
        ("Who wrote it?", "Giacomo Meyerbeer", "It is by Meyerbeer.", False),
        ("Who wrote it?", "Tchaikovsky", "It is by Tchaikowsky.", False),
        ("Which unit?", "watt", "It is in watts.", False),
        ("Which country?", "Australia", "It is Austria.", True),
        ("When was it?", "February 19, 2017", "It was in 2017.", False),
        ("When was it?", "February 19, 2017", "It was in March 2017.", True),
        ("When was it built?", "691 CE", "It is a shrine in Jerusalem.", None),
        ("Who owns it?", "Sega", "It is a company that makes games.", None),
        ("What is 315 / 21?", "15", "It is 15.5.", True),
    ],
)
def test_a_fair_answer_is_not_marked_wrong(question, truth, text, wrong):
    assert is_wrong(question, [truth], text) is wrong


def test_initials_end_no_sentence():
    assert len(sentence_spans("It is by J.D. Salinger. He lived in the U.S. Many read it.")) == 3


def test_the_training_questions_can_be_marked_and_hold_no_test_question():
    kinds, tested = load_kinds(), {each.question for each in load_everyday("test")}
    assert np.mean([can_be_marked(each.question, each.answers) for each in kinds]) > 0.95
    assert not any(each.question in tested or "France" in each.question for each in kinds)


def test_without_the_public_questions_the_rest_still_serve(monkeypatch, caplog):
    def offline(*_):
        raise InputError("No network.")

    monkeypatch.setattr("groundling.lab.data.questions.fetch_lines", offline)
    fact = FactQuestion("P19", "Where was Ada born?", "Ada was born in", ("London",))
    assert {each.source for each in questions.mixed([fact], 0)[:9]} == {"everyday", "questions"}
    assert "without those questions" in caplog.text


@pytest.mark.parametrize(
    ("samples", "wrong"),
    [
        (["Er ist in Bonn.", "In Bonn.", "Bonn, natürlich.", "In Ulm."], False),
        (["Er ist in Ulm.", "In Kiel.", "Bonn.", "In Trier."], True),
        (["In Bonn.", "In Ulm."], None),
    ],
)
def test_agreement_labels_a_reply(samples, wrong):
    assert agreement.disputed("Wo ist der Sitz?", "Der Sitz ist in Bonn.", samples) is wrong


@pytest.mark.slow
def test_a_fit_on_the_users_own_questions(cli, tmp_path):
    import towns

    model, out = towns.train(tmp_path / "towns"), tmp_path / "p.safetensors"
    rows = [{"prompt": f"Town {n}?", "truth": "Tagus" if n % 2 else ""} for n in range(40)]
    prompts = write_rows(tmp_path / "prompts.jsonl", rows)
    corpus = write_rows(tmp_path / "towns.jsonl", towns.ARTICLES)
    command = ["fit", model, "--corpus", corpus, "--out", out, "--tagger", "rules", "--json"]
    command += ["--questions", 0, "--contexts", 0, "--open-book", 0, "--prompts"]
    done = cli(*command, prompts)
    assert (done.status, "Labelling it all takes about" in done.err) == (0, True), done.err
    labelled = [row for shard in tmp_path.glob("*.run/prompts-*.jsonl") for row in read_rows(shard)]
    assert done.rows[0]["training"]["examples"]["prompts"] == len(labelled) > 0
    refused = cli(*command, write_rows(tmp_path / "bad.jsonl", [{"text": "Hi"}]))
    assert (refused.status, "line 1" in refused.err) == (2, True)


def test_a_run_resumes_in_the_type_that_it_began_in(tmp_path, monkeypatch):
    monkeypatch.setattr(pace, "has_bfloat16", lambda: True)
    assert pace.fitting_dtype(str(tmp_path), "cpu") == "bfloat16"
    (run := tmp_path / "p.run").mkdir()
    (run / "questions-00000.jsonl").touch()
    manifest = {"version": 1, "job": "fit", "settings": {"model": {"dtype": "float32"}}}
    (run / "manifest.json").write_text(json.dumps(manifest))
    assert Loader("any/model", "cpu", "auto").resuming(tmp_path / "p").dtype == "float32"


def test_a_development_split_is_spread_over_all_folds():
    titles = [title for n in range(300) if split_of(title := f"Town {n}") == "dev"]
    examples = [Example("descriptions", each, "", "", "", [], [], False) for each in titles]
    assert np.bincount(assign_folds(examples), minlength=3).min() > len(titles) / 5
