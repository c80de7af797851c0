"""`tune` on the real fast verifier, and the examples that it makes."""

import json
import shutil
from dataclasses import replace
from random import Random

import pytest
from endpoint import completion
from helpers import STORED, read_rows, write_rows
from hypothesis import given
from hypothesis import strategies as st

from groundling import ModelError, Monitor, lab
from groundling.conversation import converse
from groundling.lab.tuning import setup
from groundling.lab.tuning.example import RIGHT, WRONG, claims_of
from groundling.lab.tuning.general import general_examples
from groundling.lab.tuning.made import from_documents, from_logs, with_twin
from groundling.lab.tuning.material import Logged, read_material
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


def documents(folder, count=14):
    folder.mkdir()
    for n in range(count):
        (folder / f"pump-{n}.md").write_text(f"This pump lifts {n + 20} litres of water a minute.")
    return folder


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
def test_a_server_words_the_claims_and_what_is_no_better_is_not_written(
    cli, endpoint, tmp_path, monkeypatch
):
    endpoint.respond = lambda request: completion(
        request["messages"][-1]["content"].replace("This pump lifts", "It moves") + " Enjoy!"
    )
    taught = []
    monkeypatch.setattr(Tuner, "step", lambda _, batch: taught.extend(batch))
    (out := tmp_path / "old.safetensors").write_text("kept")
    done = cli(
        "tune", documents(tmp_path / "d"), "--out", out, *FAST, *endpoint.flags, "--minutes", 600
    )
    assert (done.status, "nothing was written" in done.out) == (0, True), done.err
    assert out.read_text() == "kept"
    made = {each.example.claim.text[:8] for each in taught if each.example.part == "made"}
    assert made == {"It moves"}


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
    log, folder, out = scored.with_name("log.jsonl"), documents(tmp_path / "d"), tmp_path / "a"
    whole, bare = labelled("whole", log=log), labelled("bare")
    for source, sheet in (folder, whole), (log, bare):
        with pytest.raises(LookupError, match="24"):
            lab.tune(source, labels=sheet, out=out)
    with pytest.raises(ValueError, match="the log that these labels are for"):
        lab.tune(folder, labels=bare, out=out)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (None, [], "holds no text"),
        ("The pump is red and very quiet.", [], "too few facts"),
        ("Tehdas on ollut Ulmissa jo monta vuotta.", [], "documents' language"),
        ("Hm.", ["--minutes", 0], "above 0"),
        ("Hm.", ["--verifier", "some/model"], "can't be tuned"),
        ("Hm.", ["--scored", "a.jsonl"], "Add --labels"),
        ("Hm.", ["--out", "d/a.txt"], "overwrite the input"),
    ],
)
def test_bad_input_is_refused(cli, tmp_path, monkeypatch, text, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d").mkdir()
    if text:
        (tmp_path / "d" / "a.txt").write_text(text)
    done = cli("tune", "d", "--out", "a.safetensors", *flags)
    assert (done.status, message in done.err) == (2, True), done.err
    assert [each.name for each in tmp_path.iterdir()] == ["d"]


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


@given(st.integers(0, 10**6), st.integers(0, 99))
def test_a_twin_keeps_the_claim_and_loses_its_evidence(amount, seed):
    fact = f"The yearly service fee is {amount} euros."
    (made,) = from_documents([f"# Fees\n\n{fact} Ask us."], Random(seed))
    kept, twin = with_twin(made, Random(seed))
    assert kept.claim == twin.claim and (kept.is_wrong, twin.is_wrong) == (False, True)
    assert fact in kept.sources[0].text and fact not in twin.sources[0].text
    assert [fact[a:b] for a, b in twin.blamed] in ([], [str(amount)])


def test_a_claim_that_another_passage_bears_out_gets_no_twin():
    text = "The yearly service fee is 40 euros. Pay the service fee of 40 euros yearly."
    assert [with_twin(each, Random(0)) for each in from_documents([text], Random(0))] == [[], []]


def test_only_a_logged_sentence_that_repeats_a_passage_is_taken_for_right():
    conversation = converse("Fees?", "The yearly service fee is 40 euros.")
    text = "Your service fee is 40 euros. Your service fee is 45 euros. Parking here costs nothing."
    (found,) = from_logs([Logged(conversation, text)])
    assert found.claim.text == "Your service fee is 40 euros."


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


def test_a_long_document_is_read_whole_in_parts(tmp_path):
    facts = [f"Shed {number} holds carts." for number in range(500)]
    (tmp_path / "sheds.txt").write_text(" ".join(facts))
    parts = read_material([tmp_path], lambda _: 0.0, print).documents
    assert len(parts) > 3
    assert " ".join(each.removeprefix("# sheds\n\n") for each in parts) == " ".join(facts)
