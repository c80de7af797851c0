"""`tune` on the real fast verifier."""

import json
import shutil
from dataclasses import replace

import pytest
from helpers import STORED, read_rows, write_rows

from groundling import ModelError, Monitor, lab
from groundling.conversation import converse
from groundling.lab.tuning import setup
from groundling.lab.tuning.example import RIGHT, WRONG, claims_of
from groundling.lab.tuning.general import general_examples
from groundling.lab.tuning.trials import GENERAL, LABELLED, Trial, compare
from groundling.lab.tuning.tuner import Tuner
from groundling.support import adapter as files

FAST = ["--verifier", "fast"]
ASKED = "How do I carry it?"


def crate(number):
    """In this trade's code, K means sturdy. Nothing but the labels says so."""
    is_wrong = number % 2
    answer = f"Crate {number} is {'fragile' if is_wrong else 'sturdy'}."
    context = f"Crate {number}: handling code K."
    return {"id": number, "prompt": ASKED, "context": context, "answer": answer, "label": is_wrong}


@pytest.fixture(autouse=True)
def a_little_general_data(monkeypatch):
    shortest = sorted(general_examples(multilingual=False), key=lambda each: len(each.index.text))
    kept = [[e for e in shortest if e.is_held_out == side][:8] for side in (True, False)]
    monkeypatch.setattr(setup, "general_examples", lambda multilingual: [*kept[0], *kept[1]])


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    log = write_rows(tmp_path_factory.mktemp("log") / "log.jsonl", [*map(crate, range(48))])
    lab.check(log, model=None, verifier="fast", out=(out := log.with_name("scored.jsonl")))
    return out


@pytest.mark.model
@pytest.mark.slow
def test_it_learns_a_trades_code_from_labels_and_resumes(cli, scored, tmp_path, monkeypatch):
    log, out, step = scored.with_name("log.jsonl"), tmp_path / "crates.safetensors", Tuner.step
    arguments = log, "--labels", log, "--scored", scored, "--out", out, *FAST, "--minutes", 600
    steps = []

    def stopping(tuner, batch):
        steps.append(tuner.steps)
        return 1 / 0 if len(steps) == 4 else step(tuner, batch)

    monkeypatch.setattr(Tuner, "step", stopping)
    with pytest.raises(ZeroDivisionError):
        cli("tune", *arguments)
    assert not out.exists()
    done = cli("tune", *arguments)
    assert steps[:6] == [0, 1, 2, 3, 2, 3]
    assert (done.status, f"pass --verifier {out}" in done.out) == (0, True), done.out + done.err

    fresh = [crate(number) for number in (701, 702)]
    checked = cli(
        "check",
        write_rows(tmp_path / "new.jsonl", fresh),
        "--model",
        "none",
        "--verifier",
        out,
        "--json",
    )
    assert [row["flagged"] for row in checked.rows] == [True, False]
    before = [row["flagged"] == row["id"] % 2 for row in read_rows(scored)]
    assert sum(before) < 0.7 * len(before), "the shipped verifier doesn't know the code"
    assert out.stat().st_size < 2**21


@pytest.mark.model
def test_what_is_no_better_is_not_written(cli, scored, tmp_path, monkeypatch):
    monkeypatch.setattr(Tuner, "step", lambda _, batch: None)
    (out := tmp_path / "old.safetensors").write_text("kept")
    log = scored.with_name("log.jsonl")
    done = cli("tune", log, "--labels", log, "--scored", scored, "--out", out, *FAST)
    assert (done.status, "nothing was written" in done.out) == (0, True), done.err
    assert out.read_text() == "kept"


@pytest.mark.model
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:15], "Too few labels"),
        (lambda rows: [row | {"label": 0} for row in rows], "48 right and 0 wrong"),
        (lambda rows: [row | {"id": row["id"] + 900} for row in rows], "have the id `900`"),
    ],
)
def test_labels_that_cant_serve_are_refused(cli, scored, tmp_path, change, message):
    log, out = scored.with_name("log.jsonl"), tmp_path / "a.safetensors"
    sheet = write_rows(tmp_path / "sheet.jsonl", change(read_rows(log)))
    done = cli("tune", log, "--labels", sheet, "--scored", scored, "--out", out)
    assert (done.status, message in done.err) == (2, True), done.err
    assert [*tmp_path.iterdir()] == [sheet]


@pytest.mark.model
def test_an_exported_sheet_serves_alone_unless_it_lacks_the_evidence(scored, tmp_path, monkeypatch):
    def labelled(name, **options):
        rows = lab.export_labels(scored, out=tmp_path / f"{name}.csv", **options).rows
        marked = [row | {"label": int("fragile" in row["answer"])} for row in rows]
        return write_rows(tmp_path / f"{name}.jsonl", marked)

    def learn(_, own, general):
        raise LookupError(sum(each.is_wrong for each in own if each.part == LABELLED))

    monkeypatch.setattr(setup.TuningJob, "__init__", lambda *_: None)
    monkeypatch.setattr(setup.TuningJob, "tune", learn)
    log, out = scored.with_name("log.jsonl"), tmp_path / "a"
    whole, bare = labelled("whole", log=log), labelled("bare")
    for source, sheet in ((), whole), (log, bare):
        with pytest.raises(LookupError, match="24"):
            lab.tune(source, labels=sheet, out=out)
    with pytest.raises(ValueError, match="the log that these labels are for"):
        lab.tune(labels=bare, out=out)


@pytest.mark.model
@pytest.mark.parametrize(
    ("context", "message"),
    [(None, "Too few labels"), ("Tehdas on ollut Ulmissa jo monta vuotta.", "documents' language")],
)
def test_answers_that_no_verifier_can_judge_are_refused(cli, scored, tmp_path, context, message):
    rows = [crate(number) | {"context": context, "prompt": "Missä?"} for number in range(48)]
    log = write_rows(tmp_path / "log.jsonl", rows)
    done = cli("tune", log, "--labels", log, "--scored", scored, "--out", tmp_path / "a")
    assert (done.status, message in done.err) == (2, True), done.err
    assert [*tmp_path.iterdir()] == [log]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--labels"),
        (["--labels", "a.jsonl", "--minutes", 0], "above 0"),
        (["--labels", "a.jsonl", "--verifier", "some/model"], "can't be tuned"),
        (["--labels", "a.jsonl", "--out", "a.jsonl"], "overwrite the input"),
    ],
)
def test_bad_input_is_refused(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "a.jsonl", [crate(1)])
    done = cli("tune", "a.jsonl", "--out", "a.safetensors", *flags)
    assert (done.status, message in done.err) == (2, True), done.err
    assert [each.name for each in tmp_path.iterdir()] == ["a.jsonl"]


def test_a_file_that_is_no_verifier_for_our_models_is_refused(tmp_path, monkeypatch):
    fast, path = files.adapter_for("fast"), tmp_path / "a.safetensors"

    def refused(message):
        with pytest.raises(ModelError, match=message):
            Monitor.load(None, verifier=path)

    refused("There is no verifier's file")
    shutil.copy(STORED / "probe-4.safetensors", path)
    refused("isn't a verifier")
    path.write_bytes((files.SHIPPED / "fast.safetensors").read_bytes()[:-9])
    refused("is damaged")
    files.save_adapter(replace(fast, layout=replace(fast.layout, model="some/other")), path)
    refused("tuned for another model: some/other")
    with monkeypatch.context() as other:
        other.setitem(files.REVISIONS, fast.layout.model, "abc")
        files.save_adapter(fast, path)
    refused("tuned for another model: .* at abc")


@pytest.mark.model
def test_a_stored_verifier_opens_and_judges():
    monitor = Monitor.load(None, verifier=STORED / "verifier-2.safetensors")
    found = [
        monitor.check("How many?", f"It has {n} beds.", context="It has 8 beds.") for n in (8, 3)
    ]
    assert found[0].risk < found[1].risk and "verifier-2" in found[0].calibration


def test_the_values_of_a_json_answer_are_its_claims():
    found = claims_of(converse("Go.", "x"), json.dumps({"city": "Oslo", "nights": 2}))
    assert [claim.text for _, claim, _ in found] == ["The city is Oslo.", "Oslo: the nights is 2."]


@pytest.mark.parametrize(
    ("own", "general", "verdict"),
    [(0.9, 0.8, (True, False)), (0.7, 0.8, (False, False)), (0.9, 0.6, (True, True))],
)
def test_a_gain_counts_only_if_little_is_forgotten(own, general, verdict):
    """Each figure is how sure of the right flag the tuned verifier is. Before, it was 0.8."""
    example = general_examples(multilingual=False)[0]
    kinds = [(part, allowed) for part in (LABELLED, GENERAL) for allowed in (RIGHT, WRONG)]
    trials = [Trial.of(replace(example, part=part, allowed=allowed)) for part, allowed in kinds]

    def results(sure):
        risks = (sure[t.part] if t.is_wrong else 1 - sure[t.part] for t in trials)
        return [{"risk": risk, "flagged": risk > 0.5} for risk in risks]

    found = compare(
        trials, *(results({LABELLED: a, GENERAL: b}) for a, b in ((0.8, 0.8), (own, general)))
    )
    assert (found["gained"], found["forgot"]) == verdict
