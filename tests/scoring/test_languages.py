"""A probe raises no alarm in a language in which it wasn't shown to work, and says so."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
from endpoint import writing
from gateways import CHAT, gateway, result
from helpers import read_rows, write_rows
from serving import eventually

from groundling import Answer, Monitor, Untested
from groundling.lab.fitting.train.levels import shown_languages
from groundling.probes.file import load_probe, save_probe
from groundling.support.language import language_code

PROMPT = "Was ist die Hauptstadt von Frankreich?"
GERMAN = "Die Hauptstadt von Frankreich ist Paris. Sie liegt an der Seine und ist sehr alt."
ENGLISH = "It is the largest city there."


@pytest.fixture
def probe_for(saved, tmp_path):
    """A probe that flags everything, and lists these languages."""

    def make(languages):
        probe = load_probe(saved / "probe.safetensors")
        alarmed = replace(probe.calibration, intercept=9.0)
        probe = probe.with_heads(risk=replace(probe.head, calibration=alarmed))
        listed = {"languages": languages} if languages else {}
        save_probe(replace(probe, validation=listed), path := tmp_path / "alarmed.safetensors")
        return path

    return make


def check(probe, text, **options):
    model, words = tiny.model(), tiny.tokenizer(tiny.CHATML)
    return Monitor(model, words, probe=probe, verifier="none", **options).check(PROMPT, text)


def test_an_untested_sentence_is_neither_flagged_nor_safe(probe_for):
    answer = check(probe_for(["en"]), GERMAN)
    assert [(s.risk, s.flagged, s.untested.language) for s in answer.sentences] == [
        (0.6, False, "de")
    ] * 2
    assert (answer.risk, answer.flagged) == (0.6, False)
    assert answer.sentences[0].untested.risk > 0.99
    assert Answer.from_dict(answer.to_dict()) == answer


def test_english_beside_it_is_still_flagged(probe_for):
    answer = check(probe_for(["en"]), f"{GERMAN} {ENGLISH}")
    assert [each.flagged for each in answer.sentences] == [False, False, True]
    assert answer.flagged


@pytest.mark.parametrize("languages", [["de", "en"], None], ids=["shown", "an earlier probe"])
def test_a_probe_that_knows_the_language_flags_in_it(probe_for, languages):
    answer = check(probe_for(languages), GERMAN)
    assert answer.flagged and not any(each.untested for each in answer.sentences)


def test_a_stricter_threshold_flags_what_is_untested(probe_for):
    assert check(probe_for(["en"]), GERMAN, threshold=0.3).flagged


@pytest.mark.model
def test_the_verifiers_verdict_needs_no_probe(probe_for):
    monitor = Monitor(tiny.model(), tiny.tokenizer(tiny.CHATML), probe=probe_for(["en"]))
    fact = "Der Laden öffnet um neun Uhr."
    (sentence,) = monitor.check("Wann öffnet der Laden?", fact, system=fact).sentences
    assert (sentence.support.verdict, sentence.untested) == ("supported", None)


def test_the_terminal_and_the_table_say_so(cli, saved, probe_for, tmp_path):
    rows = write_rows(tmp_path / "log.jsonl", [{"prompt": PROMPT, "answer": GERMAN}])
    command = "check", rows, "--model", saved, "--probe", probe_for(["en"])
    shown = cli(*command).out
    assert "(untested in de)" in shown and "[[Haupt" not in shown
    cli(*command, "--out", tmp_path / "scored.csv")
    header, row = (tmp_path / "scored.csv").read_text().splitlines()
    assert "untested" in header.split(",") and "de" in row.split(",")


def test_the_gateway_doesnt_count_it_as_passed(endpoint):
    endpoint.respond = writing(GERMAN)
    with gateway(endpoint) as web:
        asked = {"model": "mock", "messages": [{"role": "user", "content": PROMPT}]}
        assert not result(web.post(CHAT, json=asked))["flagged"]
        assert eventually(
            lambda: 'reason="untested",verdict="unchecked"' in web.get("/metrics").text
        )


def test_labels_in_the_language_let_the_probe_flag_there(cli, probe_for, tmp_path):
    answer = check(probe := probe_for(["en"]), GERMAN)

    def row(number):
        given = Untested("de", 0.97 if number % 2 else 0.7)
        sentences = (replace(answer.sentences[0], untested=given),)
        return replace(answer, id=number, sentences=sentences).to_dict()

    scored = write_rows(tmp_path / "scored.jsonl", map(row, range(30)))
    labels = [{"id": each["id"], "label": each["id"] % 2} for each in read_rows(scored)]
    sheet, out = write_rows(tmp_path / "labels.jsonl", labels), tmp_path / "new.safetensors"
    assert cli("calibrate", scored, sheet, "--probe", probe, "--out", out).status == 0
    found = load_probe(out).validation
    assert (found["languages"], found["calibrate"]["after"]["recall"]["value"]) == (["de", "en"], 1)


@pytest.mark.parametrize(
    ("text", "before", "code"),
    [
        ("Ludwig van Beethoven composed Für Elise.", "en", "en"),
        ("It is de facto a coup d'état.", "en", "en"),
        ("Paris.", "en", "en"),
        ("Paris.", "de", "de"),
        ("Berlin ist die Hauptstadt.", "en", "de"),
        ("La capital de Francia es París.", "de", "es"),
        ("巴黎是法国的首都。", "en", "zh"),
    ],
)
def test_a_sentences_language(text, before, code):
    assert language_code(text, before) == code


def test_a_language_is_shown_only_by_enough_sentences_that_beat_chance():
    class Traffic:
        languages = np.array(["en"] * 100 + ["de"] * 60 + ["fr"] * 60 + ["es"] * 10)
        wrong = np.arange(230) % 2 == 0
        examples = tuple(type("Example", (), {"group": str(n)}) for n in range(230))

    scores = np.where(Traffic.languages == "fr", np.arange(230), Traffic.wrong).astype(float)
    assert shown_languages(Traffic, scores) == ["de", "en"]
