"""`groundling fit` from end to end."""

import json
import shutil
import subprocess
import time

import pytest
import tiny
import towns
from helpers import COMMAND, GPT2, write_rows

from groundling import Monitor
from groundling.lab.data.pararel import FIT_RELATIONS
from groundling.lab.fitting.datasets import labelling
from groundling.probes.features import POOLINGS

RIGHT = "It is a town. It is by Ada alone.", " It is on the Tagus"
WRONG = "It is a town.", " It is by Ada"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return towns.train(tmp_path_factory.mktemp("towns"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "towns.safetensors"


@pytest.fixture
def command(model, tmp_path, out):
    corpus = write_rows(tmp_path / "towns.jsonl", towns.ARTICLES)
    risk_only = ["--questions", 0, "--contexts", 0]
    return ["fit", model, "--corpus", corpus, "--out", out, "--tagger", "rules", *risk_only]


def run_of(out):
    return out.with_name(out.name + ".run")


def examples(out, source):
    shards = sorted(run_of(out).glob(f"{source}-*.jsonl"))
    return [json.loads(line) for shard in shards for line in shard.read_bytes().splitlines()]


def forbid_labelling(monkeypatch):
    monkeypatch.setattr(labelling, "write_shard", lambda *_: pytest.fail("it labelled again"))


def test_a_fitted_probe_tells_a_guess_from_knowledge(cli, command, model, out):
    done = cli(*command)
    assert done.status == 0, done.err
    for line in ("AUROC: probe", "AUROC: token probability", "AUROC: length", "calibration error"):
        assert line in done.out
    assert f"--probe {out}" in done.err
    for example in examples(out, "continuations"):
        assert example["wrong"] == (example["truth"][0] not in example["text"])
    monitor = Monitor.load(model, probe=out)
    assert monitor.check(*RIGHT).risk < 0.3
    assert monitor.check(*WRONG).risk > 0.6


def test_the_papers_recipe(cli, command, model, out):
    done = cli(*command, "--recipe", "mind-paper", "--json")
    assert done.status == 0, done.err
    (summary,) = done.rows
    assert summary["features"] == {"pooling": "last", "layer": 4}
    assert summary["training"]["head"] == "mlp"
    assert summary["validation"]["sets"]["validation continuations"]["auroc"] > 0.9
    assert all("".join(e["pieces"]) == e["text"] for e in examples(out, "continuations"))
    assert Monitor.load(model, probe=out).check(*RIGHT).tokens


@pytest.mark.data
@pytest.mark.model
def test_the_published_codes_recipe(cli, out):
    flags = ["--recipe", "mind-code", "--limit", 40, "--tagger", "rules", "--json"]
    done = cli("fit", GPT2, "--out", out, *flags)
    assert done.status == 0, done.err
    assert done.rows[0]["features"] == {"pooling": "mind-code", "layer": 12}
    found = examples(out, "splices")
    assert len(found) >= 40
    for spliced, original in zip(found[::2], found[1::2], strict=True):
        assert (spliced["wrong"], original["wrong"]) == (True, False)
        assert spliced["text"] != original["text"]
        assert spliced["text"].startswith(
            original["text"].partition(spliced["truth"][0])[0].strip()
        )
    assert Monitor.load(GPT2, probe=out).check(*RIGHT).tokens


@pytest.mark.slow
def test_heads_retrain_from_the_stored_states(cli, command, monkeypatch):
    first = cli(*command, "--json").rows[0]
    forbid_labelling(monkeypatch)
    tried = cli(*command, "--pooling", "auto", "--layers", "2,4", "--json").rows[0]
    candidates = tried["validation"]["candidates"]
    assert {name.split()[0] for name in candidates} == set(POOLINGS)
    assert candidates["{pooling} {layer}".format(**tried["features"])] == max(candidates.values())
    assert cli(*command, "--head", "mlp", "--layers", 2, "--json").status == 0
    laxer = cli(*command, "--false-alarm-rate", 0.5, "--json").rows[0]
    assert laxer["threshold"] < first["threshold"]


@pytest.mark.slow
def test_a_killed_fit_resumes_with_the_same_probe(cli, command, out):
    assert cli(*command).status == 0
    unbroken = out.read_bytes()
    out.unlink()
    shutil.rmtree(run_of(out))
    with subprocess.Popen([*COMMAND, *map(str, command)]) as process:
        while not examples(out, "continuations") and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert not out.exists()
    assert cli(*command).status == 0
    assert out.read_bytes() == unbroken


@pytest.mark.slow
def test_minutes_end_the_labelling_and_another_run_goes_on(cli, command, out, monkeypatch):
    with monkeypatch.context() as patch:  # each shard takes a minute
        shards = lambda: len(list(run_of(out).glob("*.jsonl")))  # noqa: E731
        patch.setattr(labelling, "monotonic", lambda: 60 * shards())
        assert cli(*command, "--minutes", 2.5).status == 0
    assert len(examples(out, "continuations")) == 3 * 16 * 2
    assert cli(*command).status == 0
    assert len(examples(out, "continuations")) == len(towns.ARTICLES) * 2


def test_other_settings_are_refused_and_nothing_is_lost(cli, command, out):
    command = [*command, "--dtype", "float32"]  # the default depends on the CPU
    cli(*command)
    before = {path: path.read_bytes() for path in [out, *run_of(out).glob("*.*")]}
    for flags, named in (["--seed", 1], "seed"), (["--dtype", "bfloat16"], "model"):
        done = cli(*command, *flags)
        assert done.status == 2
        assert f"other settings ({named})" in done.err
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.slow
def test_a_damaged_shard_is_named_and_can_be_made_again(cli, command, out):
    cli(*command)
    whole = out.read_bytes()
    (run_of(out) / "continuations-00001.safetensors").write_bytes(b"cut")
    done = cli(*command)
    assert done.status == 2
    assert "continuations-00001.jsonl" in done.err
    (run_of(out) / "continuations-00001.jsonl").unlink()
    assert cli(*command).status == 0
    assert out.read_bytes() == whole


@pytest.mark.slow
def test_another_model_is_fitted_on_the_same_text(cli, command, out, saved, tmp_path):
    cli(*command)
    other = tmp_path / "other.safetensors"
    done = cli("fit", saved, "--text-from", run_of(out), "--out", other)
    assert done.status == 0, done.err
    assert examples(other, "continuations") == examples(out, "continuations")
    assert "towns" in Monitor.load(saved, probe=other).ask("Hi", max_new_tokens=3).calibration


@pytest.mark.slow
def test_a_chat_model_also_learns_from_small_talk(cli, command, model, out, tmp_path):
    chat = shutil.copytree(model, tmp_path / "chat")
    tiny.tokenizer("{{ messages[0].content.split()[-1] }} ").save_pretrained(chat)
    done = cli("fit", chat, *command[2:], "--json")
    assert done.status == 0, done.err
    assert done.rows[0]["training"]["examples"]["smalltalk"] == len(examples(out, "smalltalk")) > 0
    assert not any("smalltalk" in name for name in done.rows[0]["validation"]["sets"])


def test_a_spacy_pipeline_finds_the_entities(cli, command, out, tmp_path):
    pipeline = pytest.importorskip("spacy").blank("en")
    names = ["Tagus river", *towns.FOUNDERS]
    pipeline.add_pipe("entity_ruler").add_patterns([{"label": "X", "pattern": n} for n in names])
    pipeline.to_disk(tmp_path / "pipeline")
    assert cli(*command, "--tagger", f"spacy:{tmp_path / 'pipeline'}").status == 0
    assert {example["truth"][0] for example in examples(out, "continuations")} == set(names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--recipe", "best"], "default, entities, mind-paper, mind-code"),
        (["--pooling", "max"], "Unknown pooling"),
        (["--pooling", "doubts", "--head", "mlp"], "The pooling `doubts` is linear"),
        (["--pooling", "last", "--open-book", 5], "Only the poolings `doubts` and `words`"),
        (["--head", "tree"], "linear, mlp"),
        (["--layers", "9"], "from 1 to 4"),
        (["--layers", "top"], "block numbers"),
        (["--false-alarm-rate", 5], "between 0 and 1"),
        (["--tagger", "spacy:no_such_pipeline"], "spaCy"),
        (["--corpus", "missing.txt"], "Can't read missing.txt"),
        (["--text-from", "."], "not both"),
        (["--minutes", 0], "raise --minutes"),
    ],
)
def test_bad_settings_say_what_to_do(cli, command, out, flags, message):
    done = cli(*command, *flags)
    assert done.status == 2
    assert message in done.err
    assert not out.exists()


@pytest.mark.parametrize("rows", [towns.ARTICLES[:3], [{"text": "One sentence with no name."}]])
def test_a_corpus_too_small_for_both_classes(cli, command, out, tmp_path, rows):
    done = cli(*command, "--corpus", write_rows(tmp_path / "few.jsonl", rows))
    assert done.status == 2
    assert "at least 10 of each" in done.err
    assert "larger corpus" in done.err
    assert not out.exists()


@pytest.mark.data
@pytest.mark.model
def test_gpt2_on_wikipedia_and_pararel(cli, out):
    text = ["--limit", 300, "--questions", 100, "--contexts", 0, "--open-book", 0]
    done = cli("fit", GPT2, "--out", out, *text, "--json")
    assert done.status == 0, done.err
    asked = examples(out, "questions")
    assert {each["source"] for each in asked} == {"everyday", "trivia", "searches", "questions"}
    assert {each["group"] for each in asked if each["source"] == "questions"} <= set(FIT_RELATIONS)
    found = done.rows[0]["validation"]["sets"]["validation continuations"]
    assert found["auroc"] > 0.65
    assert abs(found["length_auroc"] - 0.5) < 0.15


@pytest.mark.slow
def test_ablations_and_minds_detector_use_what_fit_stored(cli, command, model, out, tmp_path):
    assert cli(*command, "--recipe", "mind-paper").status == 0
    other = tmp_path / "other.safetensors"
    borrow = ["--recipe", "mind-paper", "--text-from", run_of(out), "--out", other]
    assert cli("fit", model, *borrow).status == 0
    ablations = ["bench", "ablations", run_of(out), run_of(other), "--out", tmp_path / "a.json"]
    (report,) = cli(*ablations, "--json").rows
    rows = {(row["varied"], row["value"]): row for row in report["results"]}
    assert {value for varied, value in rows if varied == "pooling"} == set(POOLINGS)
    assert {varied for varied, _ in rows} == {"pooling", "block", "examples", "layers", "text"}
    assert [key for key, row in rows.items() if row["reference"]][:2] == [
        ("pooling", "last"),
        ("block", "4"),
    ]
    assert rows["layers", "4"]["auroc"]["value"] > 0.9
    assert rows["text", str(run_of(other))]["auroc"]["value"] > 0.9
    assert "reference" in cli(*ablations).out

    log = [{"prompt": prompt, "answer": text} for prompt, text in (RIGHT, WRONG)]
    chosen = ["--model", model, "--probe", out, "--detector", f"mind-paper={out}", "--json"]
    for row in cli("check", write_rows(tmp_path / "log.jsonl", log), *chosen).rows:
        assert row["detectors"]["mind-paper"]["answer"] == pytest.approx(row["risk"], abs=0.02)
