"""From logs to a verdict, and HELM's recipe: `label export`, `label import` and `calibrate`."""

import csv
import io
import json
import math
import random
import re
import sys
from dataclasses import replace

import pytest
import tiny
from benches import labelled_rows
from helpers import read_rows, write_rows
from safetensors.torch import load_file

from groundling import Action, Answer, Monitor, Sentence, Support, lab
from groundling.files.records import Record
from groundling.lab.checks.review import review_page
from groundling.lab.labels import continuations
from groundling.lab.labels.recalibration import Recalibration
from groundling.probes.file import load_probe
from groundling.probes.heads import answer_risk
from groundling.support.calibration import verifier_calibration


def read_sheet(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))


def fill(sheet, name, mark):
    """Save a filled-in copy as a European spreadsheet would."""
    rows = [{**row, **mark(row)} for row in read_sheet(sheet)]
    with (copy := sheet.with_name(name)).open("w", encoding="utf-16", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return copy


def rescored(answer, calibration):
    """As a new calibration would flag it, where the old one had slope 1 and intercept 0."""
    risks = [calibration.risk(log_odds(sentence.risk)) for sentence in answer.sentences]
    return replace(answer, flagged=calibration.flags_answer(risks))


def log_odds(risk):
    return math.log(risk / (1 - risk))


@pytest.fixture
def probe(saved):
    return saved / "probe.safetensors"


@pytest.fixture(scope="module")
def log(saved):
    """Answers whose sentences are wrong at the cube of their risk, and whether each is wrong."""
    draw, calibration = random.Random(0), load_probe(saved / "probe.safetensors").calibration
    answers, truth = [], {}
    for n in range(4000):
        risks = [round(draw.betavariate(1.2, 2.5), 4) for _ in range(draw.randint(1, 3))]
        sentences = tuple(Sentence("A", 0, 1, risk, risk > 0.6) for risk in risks)
        flagged, text = calibration.flags_answer(risks), f"Answer {n}"
        risk = round(answer_risk(risks), 4)
        answers.append(Answer(n, text, risk, flagged, "m", False, calibration.name, sentences, ()))
        truth[text] = any(draw.random() < risk**3 for risk in risks)
    return answers, truth


@pytest.fixture
def scored(log, tmp_path):
    failed = {"id": None, "line": 1, "error": "It is empty."}
    return write_rows(tmp_path / "scored.jsonl", [failed, *(each.to_dict() for each in log[0])])


@pytest.fixture
def labels(cli, scored, log, tmp_path):
    assert cli("label", "export", scored, "--out", tmp_path / "s.csv", "--limit", 400).status == 0
    return fill(tmp_path / "s.csv", "done.csv", lambda row: {"label": int(log[1][row["answer"]])})


@pytest.mark.slow
def test_a_sample_spans_the_risks_and_its_figures_hold_for_the_whole_log(
    cli, log, scored, labels, probe, tmp_path
):
    (answers, truth), out = log, tmp_path / "new.safetensors"
    sheet = read_sheet(tmp_path / "s.csv")
    assert len({row["id"] for row in sheet}) == 400 and "risk" not in sheet[0]
    (report,) = cli("calibrate", scored, labels, "--probe", probe, "--out", out, "--json").rows
    new = [rescored(answer, load_probe(out).calibration) for answer in answers]
    for when, found in ("before", answers), ("after", new):
        hits = sum(answer.flagged and truth[answer.text] for answer in found)
        real = {
            "wrong": sum(truth.values()) / len(found),
            "precision": hits / sum(answer.flagged for answer in found),
            "recall": hits / sum(truth.values()),
        }
        for figure, value in real.items():
            assert report[when][figure]["interval"][0] < value < report[when][figure]["interval"][1]
    assert report["after"]["calibration_error"]["value"] < 0.06
    assert report["before"]["calibration_error"]["value"] > 0.3
    right = [answer.flagged for answer in new if not truth[answer.text]]
    assert sum(right) / len(right) == pytest.approx(0.1, abs=0.04)
    cleared = sum(a.flagged and not b.flagged for a, b in zip(answers, new, strict=True))
    assert report["no_longer_flagged"] == pytest.approx(cleared, abs=5)
    assert report["recommended"] and "brier" in report["better"]


def test_the_report_says_what_the_new_probe_does_and_no_model_ran(
    cli, on_tiny, saved, probe, tmp_path, monkeypatch
):
    rows = [{**row, "answer": f"{row['answer']} {row['id']}"} for row in labelled_rows(30)]
    source, scored = write_rows(tmp_path / "log.jsonl", rows), tmp_path / "scored.jsonl"
    sheet, out = tmp_path / "sheet.csv", tmp_path / "new.safetensors"
    assert cli("check", source, *on_tiny, "--verifier", "none", "--out", scored).status == 0
    before = scored.read_bytes()
    assert cli("label", "export", scored, "--log", source, "--out", sheet).status == 0
    assert all(row["prompt"][-3:-1].strip() in row["context"] for row in read_sheet(sheet))
    labels = fill(sheet, "done.csv", lambda row: {"label": int("Porto" in row["answer"])})
    with monkeypatch.context() as patch:
        patch.delattr(sys.modules["groundling.engines.loading"], "load_pretrained")
        done = cli("calibrate", scored, labels, "--probe", probe, "--out", out)
    assert done.status == 0 and "precision" in done.out, done.err
    assert scored.read_bytes() == before
    again = tmp_path / "again.jsonl"
    lab.check(source, model=saved, probe=out, verifier="none", out=again)
    flags = [
        (a["flagged"], b["flagged"]) for a, b in zip(*map(read_rows, [scored, again]), strict=True)
    ]
    raised, cleared = flags.count((False, True)), flags.count((True, False))
    assert raised + cleared and f"{raised} would be newly flagged, and {cleared} no" in done.out
    stale = cli("calibrate", again, labels, "--probe", probe, "--out", tmp_path / "third")
    assert stale.status == 2 and "Name that one with --probe" in stale.err


def test_labels_may_carry_the_logs_own_ids(cli, log, scored, probe, tmp_path):
    rows = [{"id": n, "label": int(log[1][f"Answer {n}"])} for n in range(150)]
    labels = write_rows(tmp_path / "own.jsonl", [*rows, {"id": "x", "label": 1}])
    done = cli("calibrate", scored, labels, "--probe", probe, "--out", tmp_path / "p", "--json")
    assert (done.status, done.rows[0]["bad_rows"], done.rows[0]["covered"]) == (2, 1, 1)
    assert "0 scored rows" in done.err


@pytest.mark.parametrize(
    ("label", "message"),
    [("right", "400 right and 0 wrong"), ("yes", "Unknown label"), ("", "Nothing is labelled")],
)
def test_labels_that_cannot_calibrate_change_nothing(
    cli, scored, labels, probe, tmp_path, label, message
):
    before, out = scored.read_bytes(), tmp_path / "new.safetensors"
    sheet = fill(tmp_path / "s.csv", "bad.csv", lambda _: {"label": label})
    done = cli("calibrate", scored, sheet, "--probe", probe, "--out", out)
    assert (done.status, scored.read_bytes(), out.exists()) == (2, before, False)
    assert message in done.err


def test_a_sheet_or_log_of_other_answers_is_refused(cli, log, labels, probe, scored, tmp_path):
    others = [replace(answer, text=f"Other {answer.id}").to_dict() for answer in log[0]]
    other = write_rows(tmp_path / "other.jsonl", others)
    done = cli("calibrate", other, labels, "--probe", probe, "--out", tmp_path / "p")
    assert done.status == 2 and "wasn't drawn from" in done.err
    source = write_rows(tmp_path / "log.jsonl", labelled_rows())
    done = cli("label", "export", scored, "--log", source, "--out", tmp_path / "new.csv")
    assert done.status == 2 and "isn't the answer that was scored" in done.err


def test_a_formula_stays_text_and_comes_back_as_written(cli, on_tiny, tmp_path):
    source = write_rows(tmp_path / "log.jsonl", [{"prompt": "=SUM(1)", "answer": "- It is 2."}])
    scored, sheet, out = (tmp_path / name for name in ("scored.jsonl", "s.csv", "out.jsonl"))
    cli("check", source, *on_tiny, "--out", scored)
    cli("label", "export", scored, "--log", source, "--out", sheet)
    assert [read_sheet(sheet)[0][name][0] for name in ("prompt", "answer")] == ["'", "'"]
    cli("label", "import", fill(sheet, "a.csv", lambda _: {"label": 1, "spans": "2"}), "--out", out)
    (row,) = read_rows(out)
    assert (row["prompt"], row["answer"]) == ("=SUM(1)", "- It is 2.")
    assert row["spans"] == [{"start": 8, "end": 9}]


def test_continuations_are_labelled_by_sentence_and_only_agreement_counts(
    cli, on_tiny, saved, tmp_path, monkeypatch
):
    passage = " It is long. It is in Porto. He said so. Maybe not."
    monkeypatch.setattr(continuations, "helm_prompts", lambda: ["The firm.", "The river."])
    monkeypatch.setattr(continuations, "whole_sentences", lambda _: passage)
    sheet, out = tmp_path / "sheet.csv", tmp_path / "labelled.jsonl"
    done = cli("label", "export", "helm", "--model", saved, "--out", sheet, "--attentions")
    assert done.status == 0 and "8 sentences" in done.err
    stored = load_file(tmp_path / "sheet.csv.run/passage-00001.safetensors")
    assert stored["attention"].shape[:3] == (4, 4, len(stored["states"]))
    assert stored["attention"].float().sum(dim=-1).sub(1).abs().max() < 0.01

    def labeller(last, quote):
        marks = {
            "It is in Porto.": {"label": "wrong", "spans": quote},
            "Maybe not.": {"label": last},
        }
        marks["He said so."] = {"label": "Unverifiable"}
        return lambda row: marks.get(row["sentence"], {"label": "right"})

    first = fill(sheet, "a.csv", labeller("right", "Porto"))
    second = fill(sheet, "b.csv", labeller("wrong", "in Porto"))
    (summary,) = cli("label", "import", first, second, "--out", out, "--json").rows
    assert summary["labels"] == {"right": 2, "wrong": 2, "unverifiable": 2, "disputed": 2}
    assert (summary["agreement"]["share"], summary["agreement"]["spans"]) == (0.75, 10 / 13)
    assert passage[slice(*list(read_rows(out)[0]["spans"][1].values()))] == "Porto"
    results = cli("bench", out, *on_tiny, "--json").rows[0]["results"]
    (sentences,) = (each for each in results if each["level"] == "sentence")
    assert (sentences["examples"], sentences["wrong"], sentences["scored_by"]) == (4, 2, "writer")
    assert results[0]["problem"] == "All are wrong."


@pytest.mark.data
def test_helms_prompts_are_continued_as_the_model_would(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(continuations, "whole_sentences", lambda written: written.text)
    module, words = tiny.model(max_position_embeddings=1024), tiny.tokenizer()
    module.save_pretrained(folder := tmp_path / "model")
    words.save_pretrained(folder)
    sheet = tmp_path / "s.csv"
    done = cli("label", "export", "helm", "--model", folder, "--limit", 2, "--out", sheet)
    assert done.status == 0, done.err
    row, *_ = read_rows(tmp_path / "s.csv.run/passages.jsonl")
    assert row["prompt"].startswith("This is a Wikipedia passage about")
    inputs = words(row["prompt"], return_tensors="pt")
    written = module.generate(**inputs, max_new_tokens=128)[0, inputs.input_ids.shape[1] :]
    ascii_only = (
        text.encode("ascii", "ignore")
        for text in (words.decode(written, clean_up_tokenization_spaces=False), row["answer"])
    )
    assert bytes.startswith(*ascii_only)


def verified(risks, shipped):
    """An answer as the verifier scores it. A risk of None is a sentence that claims nothing."""
    sentences = tuple(
        Sentence("A", 0, 1, 0.0, False, support=Support("no_claim", 1.0, ()))
        if risk is None
        else Sentence("A", 0, 1, risk, risk > shipped.threshold)
        for risk in risks
    )
    risks = [sentence.risk for sentence in sentences]
    scores = round(answer_risk(risks), 4), shipped.flags_answer(risks)
    return Answer(0, "A", *scores, "m", False, shipped.name, sentences, (), signals=("verifier",))


@pytest.fixture
def calibrate(cli, probe, tmp_path):
    """Calibrate on the verifier's risks. Returns the outcome, the report and the new probe."""

    def run(right, wrong):
        shipped, out = verifier_calibration("default"), tmp_path / "new.safetensors"
        rows = [
            verified(risks, shipped).to_dict() | {"id": n, "label": int(n >= len(right))}
            for n, risks in enumerate(right + wrong)
        ]
        scored = write_rows(tmp_path / "scored.jsonl", rows)
        labels = [{"id": row["id"], "label": row["label"]} for row in rows]
        before, sheet = scored.read_bytes(), write_rows(tmp_path / "labels.jsonl", labels)
        done = cli("calibrate", scored, sheet, "--probe", probe, "--out", out)
        assert (done.status, scored.read_bytes()) == (0, before), done.err
        return done, (new := load_probe(out)).validation["calibrate"], new

    return run


def new_risk(new, risk):
    """What the new probe makes of a risk that the shipped calibration gave."""
    shipped = verifier_calibration("default")
    return new.support.risk((log_odds(risk) - shipped.intercept) / shipped.slope)


def spread(low, high, count, beside=()):
    return [[round(low + (high - low) * n / (count - 1), 4), *beside] for n in range(count)]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (spread(0.002, 0.03, 15), spread(0.9, 0.999, 10)),
        (spread(0.0, 0.0, 15), spread(1.0, 1.0, 10)),
        (spread(0.002, 0.03, 15, [0.01, None]), spread(0.9, 0.999, 10, [0.01, None])),
        ([[None]] * 15, spread(0.9, 0.999, 10)),
    ],
    ids=["single", "rounded", "long", "no claims"],
)
def test_labels_that_separate_put_the_level_between_the_classes(calibrate, right, wrong):
    done, report, new = calibrate(right, wrong)
    assert new_risk(new, 0.03) < new.support.threshold < new_risk(new, 0.9)
    assert 0.25 < new.support.threshold < 0.75
    assert not new.support.flags_answer([new_risk(new, 0.02)] * 3)
    assert new.support.flags_answer([new_risk(new, risk) for risk in (0.99, 0.02, 0.02)])
    assert [report["after"][name]["value"] for name in ("recall", "false_alarms")] == [1, 0]
    assert f"to {new.support.threshold:.2f}." in done.out and "0 would be newly" in done.out
    assert not report["recommended"] and "Keep the one" in done.out and "--probe" not in done.err


@pytest.mark.parametrize(
    ("right", "wrong", "gain"),
    [
        (spread(0.001, 0.01, 15), spread(0.03, 0.06, 10), "recall"),
        (spread(0.8, 0.9, 15), spread(0.98, 0.999, 10), "false_alarms"),
    ],
)
def test_a_level_that_lay_outside_the_gap_is_moved_and_recommended(calibrate, right, wrong, gain):
    done, report, new = calibrate(right, wrong)
    assert new_risk(new, right[-1][0]) < new.support.threshold < new_risk(new, wrong[0][0])
    assert report["recommended"] and gain in report["better"]
    assert "--probe" in done.err and "Keep the one" not in done.out


def test_scores_that_tell_nothing_get_no_recommendation(calibrate):
    done, report, _ = calibrate(spread(0.6, 0.99, 30), spread(0.6, 0.99, 10))
    assert not report["recommended"] and "chance" in done.out and "--probe" not in done.err


def test_the_level_never_falls_to_zero(calibrate):
    _, _, new = calibrate([[None]] * 15, [[None]] * 10)
    assert new.support.threshold >= 0.01 and min(new.support.answer_hazards) > 0


def test_labels_on_the_verifiers_risks_calibrate_only_those(calibrate, probe, tmp_path):
    _, _, new = calibrate(spread(0.01, 0.7, 30), spread(0.3, 0.99, 20))
    old = load_probe(probe)
    assert all(new.heads[name].calibration == head.calibration for name, head in old.heads.items())
    monitor = Monitor(tiny.model(), tiny.tokenizer(tiny.CHATML), probe=tmp_path / "new.safetensors")
    assert (
        monitor.context_threshold
        == new.support.threshold
        != verifier_calibration("default").threshold
    )


def test_labels_on_the_states_risks_leave_the_verifier_alone(cli, scored, labels, probe, tmp_path):
    out = tmp_path / "new.safetensors"
    assert cli("calibrate", scored, labels, "--probe", probe, "--out", out).status == 0
    new = load_probe(out)
    assert new.support is None and new.calibration != load_probe(probe).calibration


def test_a_recalibrated_answer_whose_risk_reads_one_counts_as_flagged():
    lenient = replace(verifier_calibration("default"), answer_hazards=[100.0] * 11)
    unchanged = Recalibration(1.0, 0.0, lenient)
    assert unchanged.score([0.5] * 3) == (0.875, False)
    assert unchanged.score([0.5] * 8) == (0.9961, True)


def separated():
    """Fifteen right answers and ten wrong ones, by the verifier."""
    risks, shipped = (
        spread(0.002, 0.03, 15) + spread(0.9, 0.999, 10),
        verifier_calibration("default"),
    )
    return [replace(verified(each, shipped), id=n) for n, each in enumerate(risks)]


def unchecked():
    """Unchecked in whole, in part, and in a sentence that a guard withheld."""
    answer = separated()[0]
    (sentence,) = answer.sentences
    german = sentence.as_unchecked("language")
    withheld = Action("abstain", "withheld", 1, "B", 1.0, unchecked="broken")
    flagged = replace(answer, risk=1.0, flagged=True)
    return [
        replace(flagged, id="whole", sentences=(german,), signals=(), calibration="none"),
        replace(flagged, id="part", sentences=(sentence, german)),
        replace(answer, id="withheld", actions=(withheld,)),
    ]


def write_scored(path, answers):
    return write_rows(path, [each.to_dict() for each in answers])


def test_unchecked_answers_and_their_labels_change_no_calibration(cli, tmp_path):
    def calibrated(name, answers):
        scored = write_scored(tmp_path / f"{name}.jsonl", answers)
        rows = [{"id": each.id, "label": int(each.id in range(15, 25))} for each in answers]
        labels = write_rows(tmp_path / f"{name}-labels.jsonl", rows)
        done = cli("calibrate", scored, labels, "--out", tmp_path / name)
        assert done.status == 0, done.err
        return done, load_probe(tmp_path / name)

    _, without = calibrated("without", separated())
    done, beside = calibrated("beside", separated() + unchecked())
    assert beside.support == without.support
    assert beside.validation["calibrate"] == without.validation["calibrate"] | {"unchecked": 3}
    assert "left out: 3" in done.err and "25 checked answers" in done.out


def test_neither_the_sheet_nor_the_page_samples_unchecked_answers(cli, tmp_path):
    answers, sheet = unchecked() + separated(), tmp_path / "sheet.csv"
    done = cli("label", "export", write_scored(tmp_path / "scored.jsonl", answers), "--out", sheet)
    ids = [row["id"] for row in read_sheet(sheet)]
    assert sorted(int(each.split("-")[1]) for each in ids) == list(range(4, 29))
    assert "left out: 3" in done.err
    with review_page(tmp_path / "page.html") as page:
        for line, answer in enumerate(answers, 1):
            page.add(answer, Record(line, {"prompt": "Hi", "answer": answer.text}), 0.5)
    sample = re.search("data-sample>(.*?)<", (tmp_path / "page.html").read_text("utf-8"))[1]
    assert [row_id for _, row_id in json.loads(sample)] == ids


def test_a_log_that_is_all_unchecked_gives_no_sheet(cli, tmp_path):
    scored, sheet = write_scored(tmp_path / "scored.jsonl", unchecked()), tmp_path / "sheet.csv"
    done = cli("label", "export", scored, "--out", sheet)
    assert (done.status, sheet.exists()) == (2, False) and "is unchecked" in done.err


def test_scores_of_the_verifier_alone_give_a_probe_that_needs_no_model(tmp_path):
    answers = [replace(each, model="openai-community/gpt2") for each in separated()]
    scored = write_scored(tmp_path / "scored.jsonl", answers)
    rows = [{"id": each.id, "label": int(each.flagged)} for each in answers]
    lab.calibrate(scored, write_rows(tmp_path / "labels.jsonl", rows), out=tmp_path / "new")
    new = load_probe(tmp_path / "new")
    assert Monitor.load(None, probe=tmp_path / "new").context_threshold == new.support.threshold


@pytest.mark.model
def test_a_supported_sentence_stays_supported_after_labels_that_separate(tmp_path):
    def row(seats, said):
        context, answer = (f"The Team plan has {n} seats." for n in (seats, said))
        return {"id": seats, "prompt": "How many seats?", "context": context, "answer": answer}

    rows = [row(n, n) for n in range(5, 20)] + [row(n, n + 30) for n in range(20, 30)]
    source, scored = write_rows(tmp_path / "log.jsonl", rows), tmp_path / "scored.jsonl"
    assert lab.check(source, model=None, out=scored).flagged == 10
    labels = [{"id": each["id"], "label": int(each["id"] >= 20)} for each in rows]
    before, sheet = scored.read_bytes(), write_rows(tmp_path / "labels.jsonl", labels)
    report = lab.calibrate(scored, sheet, out=tmp_path / "new")
    assert scored.read_bytes() == before and not report.summary["recommended"]
    lab.check(source, model=None, probe=tmp_path / "new", out=tmp_path / "again.jsonl")
    again = [row["sentences"][0] for row in read_rows(tmp_path / "again.jsonl")]
    assert [s["support"]["verdict"] for s in again] == ["supported"] * 15 + ["contradicted"] * 10
    assert again[0]["risk"] < report.summary["threshold"] < again[-1]["risk"]
