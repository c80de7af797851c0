"""From logs to a verdict, and HELM's recipe: `label export`, `label import` and `calibrate`."""

import csv
import io
import math
import random
import sys
from dataclasses import replace

import pytest
import tiny
from benches import labelled_rows
from helpers import assert_same, read_rows, write_rows
from safetensors.torch import load_file

from groundling import Answer, Monitor, Sentence
from groundling.lab.labels import continuations
from groundling.probes.file import load_probe
from groundling.probes.heads import answer_risk
from groundling.support.heads import load_heads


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
    failed, *rows = read_rows(scored)
    assert failed["error"] == "It is empty."
    for when, found in ("before", answers), ("after", list(map(Answer.from_dict, rows))):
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
    right = [row["flagged"] for row in rows if not truth[row["text"]]]
    assert sum(right) / len(right) == pytest.approx(0.1, abs=0.04)


def test_the_updated_file_is_what_the_new_probe_gives_and_no_model_ran(
    cli, on_tiny, saved, probe, tmp_path, monkeypatch
):
    rows = [{**row, "answer": f"{row['answer']} {row['id']}"} for row in labelled_rows(30)]
    source, scored = write_rows(tmp_path / "log.jsonl", rows), tmp_path / "scored.jsonl"
    sheet, out = tmp_path / "sheet.csv", tmp_path / "new.safetensors"
    assert cli("check", source, *on_tiny, "--out", scored, "--detector", "pe-max").status == 0
    assert cli("label", "export", scored, "--log", source, "--out", sheet).status == 0
    assert all(row["prompt"][-3:-1].strip() in row["context"] for row in read_sheet(sheet))
    labels = fill(sheet, "done.csv", lambda row: {"label": int("Porto" in row["answer"])})
    with monkeypatch.context() as patch:
        patch.delattr(sys.modules["groundling.engines.loading"], "load_pretrained")
        done = cli("calibrate", scored, labels, "--probe", probe, "--out", out)
    assert done.status == 0 and "precision" in done.out, done.err
    monitor = Monitor.load(saved, probe=out)
    for given, row in zip(rows, read_rows(scored), strict=True):
        fresh = monitor.check(given["prompt"], given["answer"], context=given["context"])
        assert_same(Answer.from_dict(row), fresh)
        assert row["calibration"] == fresh.calibration and "pe-max" in row["detectors"]
    stale = cli("calibrate", scored, labels, "--probe", probe, "--out", out)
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


@pytest.mark.parametrize("judged", [True, False])
def test_labels_on_the_verifiers_risks_calibrate_those(cli, log, probe, tmp_path, judged):
    """Labels on the states' risks with a context keep the verifier off instead."""
    shipped, (answers, truth) = load_heads().calibration, log
    marks = {"calibration": shipped.name, "signals": ("verifier",)} if judged else {}
    rows = [
        replace(
            a, sentences=tuple(replace(s, grounding=0.5) for s in a.sentences), **marks
        ).to_dict()
        for a in answers[:300]
    ]
    labels = [{"id": row["id"], "label": int(truth[row["text"]])} for row in rows]
    files = (
        write_rows(tmp_path / "scored.jsonl", rows),
        write_rows(tmp_path / "labels.jsonl", labels),
    )
    done = cli("calibrate", *files, "--probe", probe, "--out", out := tmp_path / "new.safetensors")
    assert done.status == 0, done.err
    new = load_probe(out)
    assert (new.support is not None) == judged
    if judged:
        old, after = rows[0]["sentences"][0]["risk"], read_rows(files[0])[0]["sentences"][0]["risk"]
        assert new.support.risk(math.log(old / (1 - old))) == pytest.approx(after, abs=1e-3)
        monitor = Monitor(tiny.model(), tiny.tokenizer(tiny.CHATML), probe=out)
        assert monitor.context_threshold == new.support.threshold != shipped.threshold
