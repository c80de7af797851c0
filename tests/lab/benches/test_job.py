"""`groundling bench` and `check --detector`, from end to end."""

import json
import subprocess
import time

import pytest
import tiny
from benches import labelled_file, labelled_rows, stand_ins
from endpoint import completion
from helpers import COMMAND, SMALL, read_rows, write_rows
from sklearn.metrics import roc_auc_score

from groundling import Answer
from groundling.lab.benches import writing
from groundling.lab.benches.detectors import DETECTORS, saplma
from groundling.lab.benches.detectors.predictive import Predictive
from groundling.writers.replay import Inspector


@pytest.fixture
def file(tmp_path):
    return labelled_file(tmp_path)


@pytest.fixture(scope="module")
def helpers(tmp_path_factory):
    return stand_ins(tmp_path_factory.mktemp("stand-ins"))


def flags(*names):
    return [word for name in names for word in ("--detector", name)]


def result(done, level="answer", scope="all", name=None):
    (found,) = (
        each
        for each in done.rows[0]["results"]
        if (each["level"], each["scope"]) == (level, scope) and name in (None, each["set"])
    )
    return found


@pytest.mark.slow
def test_a_report_on_your_own_file(cli, on_tiny, file, tmp_path):
    scores, plot, out = (tmp_path / name for name in ("s.jsonl", "p.svg", "r.json"))
    done = cli("bench", file, *on_tiny, "--json", "--scores", scores, "--plot", plot, "--out", out)
    assert done.status == 0, done.err
    assert done.rows == [json.loads(out.read_text())]
    answers, sentences = result(done), result(done, "sentence")
    assert (answers["examples"], answers["base_rate"], answers["scored_by"]) == (
        24,
        0.5,
        "observer",
    )
    assert (sentences["examples"], sentences["wrong"], sentences["groups"]) == (48, 12, 24)
    found = answers["detectors"]
    assert found["length"]["auroc"]["value"] == found["text"]["auroc"]["value"] == 1
    assert found["own-labels"]["auroc"]["value"] > 0.9
    assert answers["best_baseline"][:2] in ("pp", "pe", "ra")
    rows = [row for row in read_rows(scores) if row["level"] == "answer"]
    best = found[answers["best_baseline"]]["auroc"]["value"]
    for name in ("probe", "lookback"):
        auroc = roc_auc_score([r["label"] for r in rows], [r["scores"][name] for r in rows])
        assert found[name]["auroc"]["value"] == pytest.approx(auroc, abs=1e-4)
        assert found[name]["difference"]["value"] == pytest.approx(auroc - best, abs=2e-4)
    assert found["probe"]["calibration_error"] and found["pe-max"]["calibration_error"] is None
    assert "share that is wrong" in plot.read_text()
    table = cli("bench", file, *on_tiny, "--out", out).out
    assert "scored by an observer" in table and "best baseline" in table and "…" not in table


def test_the_controls_learn_nothing_from_labels_that_only_a_group_shares(cli, on_tiny, tmp_path):
    rows = [
        {"prompt": f"Firm {n}?", "answer": f"It is x{n * 7919 % 1000:03}.", "label": n % 2}
        for n in range(40)
        for _ in range(3)
    ]
    file = write_rows(tmp_path / "copies.jsonl", rows)
    done = cli("bench", file, *on_tiny, *flags("pe-max"), "--json")
    assert result(done)["groups"] == 40
    assert result(done)["detectors"]["text"]["auroc"]["value"] < 0.7
    assert "takes about 1 min" in done.err


@pytest.mark.slow
def test_slow_detectors_share_samples_and_a_second_run_does_no_work_again(
    cli, on_tiny, file, helpers, tmp_path, monkeypatch
):
    slow = [name for name in helpers if name != "eubhd"]
    command = ["bench", file, *on_tiny, "--out", tmp_path / "r.json", "--subset", 6, "--json"]
    command += ["--samples", 2, *flags("rauq", "selfcheck-ngram", *map(helpers.get, slow))]
    first = cli(*command)
    assert first.status == 0, first.err
    subset = result(first, scope="subset")
    assert {subset["detectors"][name]["scored"] for name in [*slow, "rauq"]} == {6}
    assert not result(first)["detectors"].keys() & set(slow)
    written = [row for path in tmp_path.glob("r.json.run/written-*") for row in read_rows(path)]
    assert len(written) == 6 * 2
    monkeypatch.setattr(writing, "_write", lambda *_: pytest.fail("it sampled again"))
    monkeypatch.setattr(Inspector, "read", lambda *_: pytest.fail("it read again"))
    again = result(cli(*command), scope="subset")["detectors"]
    assert all(again[name] == subset["detectors"][name] for name in slow)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_scores(cli, on_tiny, tmp_path):
    file, scores = labelled_file(tmp_path, 40), tmp_path / "s.jsonl"
    command = ["bench", file, *on_tiny, *flags("probe", "selfcheck-ngram"), "--samples", 1]
    command += ["--scores", scores]
    assert cli(*command).status == 0
    expected, out = read_rows(scores), tmp_path / "r.json"
    with subprocess.Popen([*COMMAND, *map(str, command), "--out", out]) as process:
        while not list(tmp_path.glob("r.json.run/scores-*")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not out.exists()
    next(tmp_path.glob("r.json.run/pass-*")).write_bytes(b"torn")
    assert cli(*command, "--out", out).status == 0
    for ours, theirs in zip(read_rows(scores), expected, strict=True):
        assert ours["scores"] == pytest.approx(theirs["scores"], abs=5e-3)


def test_bad_rows_are_named_counted_and_never_scored(cli, on_tiny, tmp_path):
    rows = labelled_rows()
    rows[0]["label"], rows[1]["spans"], rows[2]["label"] = "maybe", [[5, 500]], "unverifiable"
    rows[3]["context"] = "It is long. " * 99
    del rows[4]["label"]
    done = cli("bench", write_rows(tmp_path / "bad.jsonl", rows), *on_tiny, "--json")
    assert done.status == 2
    for message in (
        "line 1: Unknown label 'maybe'",
        "line 2: The span [5, 500] is outside",
        "3: The prompt has",
        "line 5: This row has no `label`",
        "4 rows were left out",
    ):
        assert message in done.err
    (about,) = done.rows[0]["sets"].values()
    assert (about["bad_rows"], about["unlabelled"]) == (4, {"can't be verified": 1})
    assert result(done)["examples"] == 19


def test_one_class_is_refused_before_the_model_loads(cli, tmp_path):
    file = write_rows(tmp_path / "right.jsonl", labelled_rows()[::2])
    done = cli("bench", file, "--model", tmp_path / "none")
    assert (done.status, done.out) == (2, "")
    assert "0 wrong and 12 right" in done.err


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: float("nan")])
def test_a_detector_that_fails_on_rows_is_counted(cli, on_tiny, file, monkeypatch, fault):
    def score(_, text):
        return [fault() if text.item.case.id < 4 else end for _, end in text.spans]

    monkeypatch.setattr(Predictive, "score", score)
    done = cli("bench", file, *on_tiny, *flags("pe-max", "rauq"), "--json")
    found = result(done)["detectors"]["pe-max"]
    assert (done.status, found["scored"], list(found["unscored"].values())) == (1, 20, [4])
    assert "pe-max failed on 4 of the answers" in done.err
    assert result(done)["best_baseline"] == "rauq"  # the other is perfect, but on too few


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trivia"], "no file and no set"),
        (["xquad", "--detector", "magic"], "Unknown detector"),
        (["xquad", "--detector", "rauq=1"], "takes no argument"),
        (["xquad", "--split", "train"], "Unknown split"),
        (["xquad", "--protocol", "published"], "HELM's"),
        (["xquad", "--plot", "plot.txt"], "must end in"),
        (["ablations"], "Name a run folder"),
        (["ablations", "nowhere"], "isn't a run folder"),
    ],
)
def test_bad_usage(cli, arguments, message):
    done = cli("bench", *arguments)
    assert done.status == 2
    assert message in done.err


def test_check_gives_other_detectors_scores_beside_its_own(
    cli, probe_alone, file, tmp_path, endpoint
):
    rows = [labelled_rows()[1], {"prompt": "Where?", "answer": "Hm.</think>In Lisbon."}, {}]
    log = write_rows(tmp_path / "log.jsonl", rows)
    endpoint.respond = lambda request: completion("Yes" if "Porto" in str(request) else "Well")
    chosen = [
        *flags("probe", "pe-max", f"lookback={file}", "judge=mock"),
        "--base-url",
        endpoint.url,
    ]
    done = cli("check", log, *probe_alone, *chosen, "--json")
    first, second, bad = done.rows
    alone = cli("check", log, *probe_alone, "--json").rows[0]
    assert Answer.from_dict(first) == Answer.from_dict(alone)
    assert first["detectors"]["probe"]["answer"] == pytest.approx(first["risk"], abs=2e-3)
    assert first["detectors"]["pe-max"]["answer"] == max(first["detectors"]["pe-max"]["sentences"])
    assert first["detectors"]["lookback"]["sentences"][1] > 0.5
    assert second["detectors"]["lookback"] is None
    assert "error" in second["detectors"]["judge"] and "Line 2: judge failed" in done.err
    assert "detectors" not in bad
    assert "pe-max: " in cli("check", log, *probe_alone, *flags("pe-max")).out
    assert "learns from labels" in cli("check", log, *probe_alone, *flags("lookback")).err


@pytest.mark.data
@pytest.mark.slow
def test_every_detector_that_needs_no_file_runs_in_check(
    cli, probe_alone, file, helpers, tmp_path, monkeypatch
):
    monkeypatch.setattr(saplma, "STATEMENTS", 96)
    monkeypatch.setattr(saplma, "statements", saplma.statements.__wrapped__)
    out, chosen = tmp_path / "scored.jsonl", flags("all", *helpers.values(), "length", "new-words")
    done = cli("check", file, *probe_alone, *chosen, "--limit", 2, "--samples", 2, "--out", out)
    assert done.status == 0, done.err
    found = read_rows(out)[0]["detectors"]
    others = {"mind-paper", "mind-code", "judge", "lookback", "text", "own-labels"}
    others |= {"support", "verifier", "support-states"}
    assert found.keys() == DETECTORS.keys() - others
    assert all(len(each["sentences"]) == 2 for each in found.values())


@pytest.mark.model
def test_support_is_benched_as_check_gives_it_beside_its_parts_and_the_new_words(cli, tmp_path):
    stock = {"Porto": 825, "Bergen": 140, "Lyon": 365, "Graz": 212}
    rows = [
        {
            "prompt": f"How many beds has the {town} hospital?",
            "context": f"The {town} hospital has {beds} beds. It has {beds + 90} nurses.",
            "answer": f"The {town} hospital has {beds + 90 * wrong} beds.",
            "label": wrong,
        }
        for town, beds in stock.items()
        for wrong in (0, 1)
    ]
    write_rows(file := tmp_path / "beds.jsonl", rows)
    scores, chosen = tmp_path / "scores.jsonl", flags("support", "verifier", "support-states")
    done = cli("bench", file, *chosen, "--scores", scores, "--json")
    assert done.status == 0, done.err
    found = {name: each.get("auroc") for name, each in result(done)["detectors"].items()}
    assert found["support"]["value"] == found["verifier"]["value"] == 1
    assert found["new-words"]["value"] == 0.5 and found["support-states"]
    benched = [row["scores"]["support"] for row in read_rows(scores) if row["level"] == "answer"]
    checked = [row["risk"] for row in cli("check", file, "--dtype", "float32", "--json").rows]
    assert sorted(benched) == pytest.approx(sorted(checked), abs=1e-3)


@pytest.mark.data
@pytest.mark.model
def test_a_real_model_answers_and_is_marked(cli, tmp_path):
    scores = tmp_path / "scores.jsonl"
    done = cli(
        "bench", "pararel", "xquad", "--model", SMALL, "--limit", 10, "--scores", scores, "--json"
    )
    assert done.status == 0, done.err
    together = result(done, name="together")
    assert together["scored_by"] == "writer"
    assert together["detectors"]["probe"]["auroc"]["value"] > 0.6
    assert "lookback" not in result(done, name="pararel")["detectors"]
    for row in read_rows(scores):
        assert not (row["label"] and row["truth"][0] in row["text"])


@pytest.mark.data
def test_helm_is_reported_for_each_writer(cli, tmp_path):
    tiny.model(max_position_embeddings=2048).save_pretrained(folder := tmp_path / "opt-6.7b")
    tiny.tokenizer().save_pretrained(folder)
    command = ["bench", "helm", "--model", folder, "--limit", 3, "--protocol", "published"]
    done = cli(*command, *flags("pe-max"), "--json")
    who = {r["part"]: r["scored_by"] for r in done.rows[0]["results"] if r["level"] == "passage"}
    assert (who[None], who["opt7b"], who["mpt7b"]) == ("both", "writer", "observer")
