"""Verdicts from the real verifier, through every way of scoring."""

import json
import pickle
from pathlib import Path
from unittest.mock import patch

import httpx2
import pytest
import tiny
from benches import stand_ins
from helpers import SMALL, read_rows, write_rows
from serving import serving
from storyteller import storyteller

from groundling import Answer, Citation, InputError, ModelError, Monitor, Sentence, defaults, lab
from groundling.probes.features.overlap import Overlap
from groundling.support import judge
from groundling.support.loading import VerifierLoader

pytestmark = pytest.mark.model

INN = "The Rose Inn has 14 rooms. It has a garden. Breakfast is served at seven."
ASKED = "How big is the Rose Inn?"
STORY = "The Rose Inn has 14 rooms. The Rose Inn has 90 rooms. I hope that helps."
VERDICTS = ["supported", "contradicted", "no_claim"]


@pytest.fixture
def teller(tmp_path, small):
    """A tiny model that writes the story, with the verifier that is loaded already."""
    monitor = storyteller(tmp_path, STORY)
    monitor._setup.verification = small._setup.verification
    return monitor


def verdicts(answer):
    return [sentence.support and sentence.support.verdict for sentence in answer.sentences]


@pytest.mark.parametrize(
    ("context", "question", "right", "wrong"),
    [
        (
            "The hospital has 825 beds.",
            "How many beds?",
            "The hospital has 825 beds.",
            "The hospital has 82 beds.",
        ),
        (
            "The warranty on the kettle lasts 18 months.",
            "How long?",
            "The warranty lasts 18 months.",
            "The warranty lasts 18 years.",
        ),
        (
            "Dogs are not allowed in the hotel restaurant.",
            "And dogs?",
            "Dogs are not allowed in the hotel restaurant.",
            "Dogs are allowed in the hotel restaurant.",
        ),
        ("The hotel has a heated pool.", "Does the hotel have a pool?", "Yes.", "No."),
        (
            "Halden Marine is based in Bergen.",
            "Where?",
            "Halden Marine is based in Bergen [1].",
            "Halden Marine is based in Oslo [1].",
        ),
        (
            "The Nimbus lamp comes in red, green and white.",
            "Which colours does the Nimbus lamp come in?",
            "1. Red\n2. Green\n3. White",
            "1. Red\n2. Blue\n3. White",
        ),
    ],
)
def test_a_small_change_turns_the_flag(small, context, question, right, wrong):
    rows = [{"prompt": question, "answer": text, "context": context} for text in (right, wrong)]
    assert [answer.flagged for answer in small.check_many(rows)] == [False, True]


def test_pleasantries_and_refusals_claim_nothing(small):
    text = "Hello! Good point. The Rose Inn has 14 rooms. The leaflet says nothing about Wi-Fi."
    found = verdicts(small.check(ASKED, text, context=INN))
    assert found[:3] == ["no_claim", "no_claim", "supported"]
    assert found[3] in ("no_claim", "supported")  # it is true of the leaflet


def test_a_value_from_another_row_is_contradicted(small):
    table = "| Plan | Seats | Price |\n|---|---|---|\n| Starter | 3 | $12 |\n| Team | 15 | $49 |"
    answers = (f"Starter gives you {seats} seats for $12." for seats in (3, 15))
    assert [small.check("Starter?", a, context=table).flagged for a in answers] == [False, True]


def test_the_flag_is_right_on_most_hard_cases(small):
    rows = read_rows(Path(__file__).with_name("support_cases.jsonl"))
    found = zip(rows, small.check_many(rows), strict=True)
    missed = [row["answer"] for row, answer in found if answer.flagged != row["label"]]
    assert len(missed) <= 0.08 * len(rows), missed


def test_every_way_of_scoring_gives_the_same_support(teller):
    checked = teller.check(ASKED, STORY, context=INN)
    assert verdicts(checked) == VERDICTS
    assert checked.flagged and "verifier" in checked.signals
    wrong = checked.sentences[1].support
    assert INN[wrong.spans[0].start : wrong.spans[0].end] == "The Rose Inn has 14 rooms."
    assert [checked.text[start:end] for start, end in wrong.blamed] == ["90"]
    assert Answer.from_dict(json.loads(json.dumps(checked.to_dict()))) == checked

    stream = teller.stream(ASKED, context=INN)
    assert [e for e in stream if isinstance(e, Sentence)] == list(stream.answer.sentences)
    messages = [{"role": "user", "content": ASKED}]
    with serving(teller) as address:
        body = {"messages": messages, "groundling": {"context": {"text": INN, "id": "inn"}}}
        reply = httpx2.post(f"{address}/v1/chat/completions", json=body, timeout=60).json()
    served = Answer.from_dict(reply["choices"][0]["groundling"])
    assert served.sentences[0].support.spans[0].name == "inn"
    by_tool = teller.check([*messages, {"role": "tool", "content": INN}], STORY)
    assert verdicts(served) == verdicts(by_tool) == VERDICTS
    named = teller.check(
        ASKED, STORY, context=body["groundling"]["context"]
    )  # its name is read too
    for answer, alike in (stream.answer, checked), (served, named):
        assert [s.risk for s in answer.sentences] == pytest.approx(
            [s.risk for s in alike.sentences], abs=1e-3
        )


def test_watch_judges_a_row_by_the_documents_that_it_holds(teller):
    inputs = teller.tokenizer.apply_chat_template(
        [{"role": "user", "content": f"{INN}\n{ASKED}"}],
        add_generation_prompt=True,
        return_tensors="pt",
    )
    with teller.watch(["Another text.", INN]) as watched:
        teller.model.generate(**inputs, max_new_tokens=90)
    assert verdicts(watched.answers[0]) == VERDICTS
    assert watched.answers[0].sentences[0].support.spans[0].document == 1


def test_a_guard_withholds_what_is_contradicted(teller):
    answer = teller.ask(ASKED, context=INN, guard="abstain")
    assert "14 rooms" in answer.text and "90" not in answer.text
    assert not answer.flagged


def test_a_citation_holds_only_if_its_document_supports_the_sentence(teller):
    text = "The Rose Inn has 14 rooms [2]. The Rose Inn has 14 rooms [1][9]."
    answer = teller.check(ASKED, text, context=["The bus leaves at six.", INN])
    assert verdicts(answer) == ["supported"] * 2
    assert [s.citations for s in answer.sentences] == [
        (Citation("[2]", 1, True),),
        (Citation("[1]", 0, False), Citation("[9]", None, False)),
    ]


def test_a_context_past_the_window_is_judged_by_the_verifier_alone(teller):
    filler = [f"Shed {n} holds {n % 7 + 2} carts." for n in range(3000)]
    body = {"prompt": ASKED, "answer": STORY, "context": " ".join([*filler, INN, *filler])}
    with serving(teller) as address:
        answer = Answer.from_dict(httpx2.post(f"{address}/v1/check", json=body, timeout=60).json())
    assert (verdicts(answer), answer.tokens, answer.signals) == (VERDICTS, (), ("verifier",))
    assert "rooms" in answer._repr_html_()
    code = teller.check(ASKED, "```\nx = 1\n```", context=body["context"])
    assert (code.unchecked, code.flagged) == ({}, True)
    with pytest.raises(InputError, match="reads at most"):  # there is no document to go by
        teller.check("Why? " * 3000, STORY)


def test_the_end_of_a_very_long_sentence_is_judged_too(teller):
    true = "The Rose Inn has a garden, " + "and the Rose Inn has a garden, " * 70
    right, wrong = (
        teller.check(ASKED, f"{true}and the Rose Inn has {n} rooms.", context=INN) for n in (14, 90)
    )
    assert not right.flagged and wrong.flagged


def test_length_neither_flags_a_right_answer_nor_hides_a_wrong_sentence(teller):
    facts = [f"Room {n} has {n + 20} lamps." for n in range(10)]
    right, wrong = (" ".join([*facts[:9], last]) for last in (facts[9], "Room 9 has no lamps."))
    assert [teller.check("Lamps?", text, context=right).flagged for text in (right, wrong)] == [
        False,
        True,
    ]


@pytest.mark.parametrize("document", ["\x00\x01\x7f\ufffd" * 50, "...", "{}", "9" * 3000])
def test_a_document_without_sense_supports_nothing(teller, document):
    assert teller.check(ASKED, "The Rose Inn has 14 rooms.", context=document).flagged


def test_an_unknown_language_is_unchecked_unless_the_probe_is_to_score_alone(small):
    case = "Missä tehdas on?", "Tehdas on ollut Ulmissa jo monta vuotta."
    answer, alone = (
        monitor.check(*case, context=case[1])
        for monitor in (small, Monitor(small._model, None, verifier="none"))
    )
    assert (answer.unchecked, answer.flagged, answer.tokens) == (
        {"language": 1},
        True,
        alone.tokens,
    )
    assert (alone.unchecked, alone.flagged) == ({}, False)


def test_english_data_with_rare_words_is_not_taken_for_another_language(small):
    keys = "sku barcode allergens upsell namespace uptime name size colour"
    record = dict.fromkeys(keys.split()) | {"price": 12, "tags": ["vegan", "keto", "paleo"]}
    answer = small.check("What does it cost?", "The price is 21.", context=json.dumps(record))
    assert verdicts(answer) == ["contradicted"]


@pytest.mark.parametrize(
    ("context", "right", "wrong"),
    [
        ("The bag holds 300 g of flour.", "It holds 0.3 kg.", "It holds 3 kg."),
        ("The trial lasts 14 days.", "It lasts two weeks.", "It lasts three weeks."),
        ("Korvex has 1\u00a0200 staff.", "It has 1,200 staff.", "It has 200 staff."),
    ],
)
def test_an_amount_counts_by_its_value(small, context, right, wrong):
    flags = [small.check("How much?", text, context=context).flagged for text in (right, wrong)]
    assert flags == [False, True]


def test_the_verifier_is_loaded_only_for_a_context_whichever_probe_is_named(small):
    monitor = Monitor(small.model, small.tokenizer)
    assert monitor.check("Where?", "In Oslo.").signals == ("states", "probabilities", "observer")
    assert (monitor.verifier, monitor._setup.verification._verifiers) == (defaults.VERIFIER, {})
    named = Monitor(small.model, small.tokenizer, probe="smollm2-135m-instruct")
    assert named.verifier == defaults.VERIFIER


def test_the_states_alone_know_that_82_is_not_825(small):
    monitor = Monitor(small.model, small.tokenizer, verifier="none")
    for frame in "The hospital has {} beds.", "It has {}":
        right, wrong = (
            monitor.check(
                "How many beds has it?", frame.format(n), context="The hospital has 825 beds."
            )
            for n in (825, 82)
        )
        assert wrong.flagged and not right.flagged
    listed = monitor.check("List them.", "1. Beds", context="Beds came in 1984.")
    assert not listed.flagged, "the number of an item is no short form of the year"


@pytest.mark.parametrize("text", ["In 1984 [1].", "It cost $9,000 then.", "It was 2.9 m long."])
def test_a_citation_or_a_numbers_part_is_no_short_form_of_another_number(small, text):
    monitor = Monitor(small.model, small.tokenizer, verifier="none")
    context = "The bed came in 1984, for $9000."
    with patch.object(Overlap, "is_prefix", False):
        plain = monitor.check("And the bed?", text, context=context)
    assert monitor.check("And the bed?", text, context=context) == plain


def test_any_entailment_model_serves_and_no_other(tmp_path):
    stand_ins(tmp_path)
    module, words = tiny.model(), tiny.tokenizer()
    probe = tiny.probe(module, words, tmp_path / "p.safetensors")
    monitor = Monitor(module, words, probe=probe, verifier=tmp_path / "nli")
    assert None not in verdicts(monitor.check(ASKED, STORY, context=INN * 9))
    with pytest.raises(ModelError, match="no class for entailment, only: O, B-PER"):
        Monitor.load(SMALL, verifier=tmp_path / "tagger")


def test_ray_is_sent_a_name_and_not_the_weights(small):
    small.check(ASKED, STORY, context=INN)
    assert len(sent := pickle.dumps(small._setup.verification)) < 500
    assert isinstance(pickle.loads(sent), VerifierLoader)


def test_check_sums_up_and_fails_on_too_many_flags(cli, on_tiny, tmp_path):
    answers = [STORY, "The Rose Inn has a garden [2]."]
    log = write_rows(
        tmp_path / "a.jsonl", [{"prompt": ASKED, "answer": a, "context": INN} for a in answers]
    )
    done = cli("check", log, *on_tiny, "--verifier", defaults.VERIFIER, "--fail-flagged", 0.4)
    assert done.status == 3
    assert "Sentences: 2 supported, 1 contradicted, 0 not stated, 1 no claim." in done.err
    assert "contradicted): The Rose Inn has 90 rooms." in done.err
    for shown in "has [[90]] rooms.", "Sentence 2 is contradicted by:", "[2] names no document":
        assert shown in done.out


def test_the_bench_sets_it_beside_the_count_of_new_words(teller, tmp_path):
    answers = {"The Rose Inn offers fourteen bedrooms.": 0, "The Rose Inn has no garden.": 1}
    rows = [{"prompt": ASKED, "context": INN, "answer": a, "label": n} for a, n in answers.items()]
    report = lab.bench(write_rows(tmp_path / "a.jsonl", rows), model=teller, detectors="support")
    found = report.summary["results"][0]["detectors"]
    assert [found[name]["auroc"]["value"] for name in ("support", "new-words")] == [1, 0]


def test_the_evidence_is_read_once_for_all_claims_and_requests(small, monkeypatch):
    reader, read = small._setup.verification.load().reader, []
    real, terms = reader._read_blind, "The tenant pays a deposit of 90 euros. Pets are welcome."
    monkeypatch.setattr(reader, "_read_blind", lambda texts: read.append(texts) or real(texts))
    answer = small.check("How much?", "It is 90 euros. Pets may come.", context=["Hm.", terms])
    small.check("And pets?", "They are welcome.", context=terms)
    assert sum("Pets are welcome." in texts for texts in read) == 1
    assert [(s.support.spans[0].document, s.support.spans[0].start) for s in answer.sentences] == [
        (1, 0),
        (1, terms.index("Pets")),
    ]


def test_rows_that_share_the_verifiers_batches_score_as_they_do_alone(small, monkeypatch):
    context = "The lamp costs 49 euros, and comes in red. It weighs 1.2 kg."
    answers = "It is red.", "The lamp weighs two kilograms, which is a lot.", "It is 49 euros. So."
    rows = [{"prompt": "What of the lamp?", "answer": a, "context": context} for a in answers]
    monkeypatch.setattr("groundling.support.verifier._CACHED_CLAIMS", 0)
    together = [each.risk for each in small.check_many(rows)]
    alone = [small.check(row["prompt"], row["answer"], context=context).risk for row in rows]
    assert together == pytest.approx(alone, abs=0.005)


def test_the_verifier_alone_checks_a_file_and_loads_no_language_model(cli, tmp_path):
    rows = [{"prompt": ASKED, "answer": STORY, "context": INN}, {"prompt": "Hi", "answer": "Ho."}]
    log, out = write_rows(tmp_path / "a.jsonl", rows), tmp_path / "b.jsonl"
    with patch("groundling.monitor.load_model", side_effect=AssertionError):
        done = cli("check", log, "--model", "none", "--out", out)
    judged, bare = read_rows(out)
    assert (verdicts(Answer.from_dict(judged)), judged["signals"]) == (VERDICTS, ["verifier"])
    assert (done.status, "nothing to score it by" in bare["error"]) == (2, True)


@pytest.mark.parametrize("step", ["_ruling", "language_of"])
def test_a_failure_in_the_verifier_costs_only_its_own_row(small, step):
    verifier = small._setup.verification.load() if step == "_ruling" else judge
    real = getattr(verifier, step)

    def failing(*arguments):
        return 1 / 0 if "90 rooms" in str(arguments[0]) else real(*arguments)

    answers = ["The inn has 14 rooms.", "The inn has 90 rooms.", "The inn has no garden."]
    rows = [{"prompt": ASKED, "answer": each, "context": INN} for each in answers]
    with patch.object(verifier, step, failing):
        results = list(small.check_many(rows))
    assert [verdicts(each) for each in results] == [["supported"], [None], ["contradicted"]]
    assert (results[1].unchecked, results[1].flagged) == ({"broken": 1}, True)


def test_a_short_system_message_judges_only_what_it_is_about(teller):
    system = "You are a tutor. The user is on the Free plan. The course has 8 units."
    text = "Mozart was 35 years old. Pluto is a dwarf planet. The course has 10 units."
    answer, plain = (teller.check("Tell me.", text, system=each) for each in (system, None))
    assert verdicts(answer) == [None, None, "contradicted"]
    assert [s.flagged for s in answer.sentences[:2]] == [s.flagged for s in plain.sentences[:2]]
    plan = teller.check("Which plan am I on?", "You are on the Pro plan.", system=system)
    assert verdicts(plan) == ["contradicted"]
    assert teller.documents("Hi", system="You are a helpful assistant. Be brief.") == {}


LEAFLET = "The drug is not safe during pregnancy. Adults take one tablet a day, with food."


@pytest.mark.parametrize(
    ("opening", "verdict"),
    [
        ("Because the drug is safe during pregnancy, take it as follows:", "contradicted"),
        ("## The drug is safe during pregnancy", "contradicted"),
        ("**The drug is safe during pregnancy:**", "contradicted"),
        ("## The drug is not safe during pregnancy", "supported"),
        ("## Dosage", "no_claim"),
        ("Here is what you need to know:", "no_claim"),
    ],
)
def test_a_heading_or_a_lead_in_can_claim(small, opening, verdict):
    text = f"{opening}\n\n- Adults take one tablet a day."
    answer = small.check("How do I take it?", text, context=LEAFLET)
    assert verdicts(answer) == [verdict, "supported"]
    assert answer.flagged == (verdict == "contradicted")
