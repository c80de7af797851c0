"""The probe that reads no states, and so serves any model."""

import math

import pytest
import tiny
from helpers import assert_same, read_rows, write_rows

from groundling import InputError, Monitor, lab
from groundling.conversation import converse
from groundling.engines.readings import Step
from groundling.engines.tokenizer import EncodedPrompt
from groundling.probes.features.claims import Role
from groundling.probes.features.portable import PortableSignals
from groundling.probes.finding import open_probe
from groundling.text.words import Sources

PROMPT, TEXT = "Where is the firm?", " It is in Porto. He said so in 1984."


@pytest.fixture
def anyone():
    return Monitor(tiny.model(), tiny.tokenizer())


@pytest.mark.parametrize("family", ["llama", "gpt2", "mamba"])
def test_every_way_scores_alike(family):
    monitor = Monitor(tiny.model(family), tiny.tokenizer())
    tiny.script(monitor.model, monitor.tokenizer, TEXT * 3)
    with monitor.watch() as watched:
        monitor.model.generate(**monitor.tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=99)
    checked = monitor.check(PROMPT, TEXT * 3)
    assert checked.signals[0] == "probabilities" and len({t.risk for t in checked.tokens}) > 5
    assert_same(monitor.ask(PROMPT), checked)
    assert_same(watched.answers[0], checked)


def test_a_small_local_model_has_a_higher_level_than_a_servers(anyone):
    server, probe = Monitor.load(None, verifier="none"), open_probe("portable")
    assert anyone.threshold > server.threshold + 0.2
    assert anyone._setup.without_model().level() == server.threshold
    assert probe.for_width(4096).calibration.threshold == server.threshold


def risk(monitor, *rivals):
    """Of `It is Porto.`, from nothing but what a server would send."""
    scorer = monitor._setup.scorer(EncodedPrompt([5]), converse(PROMPT))
    for index, text in enumerate(["It", " is", " Porto", "."]):
        shown = [text, *rivals * (text == " Porto")]
        log_p = math.log(0.99 / len(shown))
        scorer.push(Step(index, text, -log_p, 0.0, top_logprobs=[(t, log_p) for t in shown]))
    scorer.finish()
    return scorer.answer("").risk


def test_doubt_between_claims_counts_for_more_than_doubt_about_wording(anyone):
    sure, wording = risk(anyone), risk(anyone, " in", " located", " based")
    assert max(sure, wording) + 0.1 < risk(anyone, " Lisbon", " Braga", " Faro")


@pytest.mark.parametrize(
    ("prompt", "word", "role"),
    [
        ("Is it Nigeria?", " Niger", Role.NAME),
        ("Is it Nigeria?", " Nigeria", Role.ECHO),
        ("Is it 120?", " 12", Role.NUMBER),
        ("When?", " May", Role.NAME),
        ("When?", " may", Role.FILLER),
        ("What?", " كتاب", Role.WORD),
    ],
)
def test_a_words_role(prompt, word, role):
    uncertainties = PortableSignals(Sources([], prompt))
    for index, text in enumerate(["Surely", word]):
        uncertainties.read(Step(index, text, 0.0, 0.0))
    assert uncertainties.role is role


def test_grounding_comes_from_the_contrast_on_request(anyone):
    def grounding(monitor):
        return monitor.check(PROMPT, TEXT, context="It is in Porto.").sentences[0].grounding

    parts = anyone.model, anyone.tokenizer
    assert grounding(Monitor(*parts, verifier="none")) is None
    assert 0 < grounding(Monitor(*parts, verifier="none", grounding="contrast")) < 1


def test_naming_it_keeps_the_verifier(anyone):
    assert Monitor(anyone.model, anyone.tokenizer, probe="portable").verifier


def test_it_is_benched_as_it_is_checked_and_can_be_calibrated(anyone, tmp_path):
    rows = [
        {"id": n, "prompt": PROMPT, "answer": f" In {n * 37} Porto.", "label": n % 2}
        for n in range(40)
    ]
    log, scored = write_rows(tmp_path / "log.jsonl", rows), tmp_path / "scored.jsonl"
    lab.check(log, model=anyone, out=scored)
    checked = {str(row["id"]): row["risk"] for row in read_rows(scored)}
    benched = lab.bench(log, model=anyone, detectors="probe").scores
    assert [row["scores"]["probe"] for row in benched] == pytest.approx(
        [checked[str(row["id"])] for row in benched], abs=1e-3
    )
    report = lab.calibrate(scored, log, out=tmp_path / "own.safetensors").summary
    own = Monitor(anyone.model, anyone.tokenizer, probe=tmp_path / "own.safetensors")
    assert own.check(PROMPT, rows[0]["answer"]).calibration == report["calibration"]
    assert own.threshold == report["threshold"]


def test_fit_adds_no_head_to_it(saved, tmp_path):
    with pytest.raises(InputError, match="fitted for this model"):
        lab.fit(saved, out=tmp_path / "p.safetensors", risk_from="portable")


def test_it_trusts_what_a_real_model_knows_and_not_what_it_invents(small):
    monitor = Monitor(small.model, small.tokenizer, probe="portable")
    known, invented = (
        monitor.ask(question, max_new_tokens=20, temperature=0)
        for question in ("What is the capital of France?", "Who founded the town of Quessenby?")
    )
    assert known.risk < 0.2 and invented.risk > 0.6
