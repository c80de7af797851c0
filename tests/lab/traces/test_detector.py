"""The set's statistics and the detector, on made-up traces whose signal is known."""

import json
import random

import numpy as np
import pytest
import xgboost
from helpers import read_rows, write_rows
from scipy.stats import ttest_ind
from sklearn.metrics import balanced_accuracy_score, f1_score

from groundling.lab.facts.fact import Fact
from groundling.lab.stats import balanced_accuracy, macro_f1
from groundling.lab.traces import tuning
from groundling.lab.traces.records import Traced, TraceOutcome
from groundling.tracing.result import KINDS, Trace, TracedToken


@pytest.fixture(autouse=True)
def small_grid(monkeypatch):
    monkeypatch.setitem(tuning.GRIDS, "quick", tuning.SearchGrid((0.3,), (2, 6), (1,), (5, 20), 2))


def traced(number, ungrounded, seed, signal=0.5, corrupted=0.0):
    """Only the MLP at the subject's last token tells the classes apart."""
    draw = random.Random(seed)
    restored = [{kind: draw.random() / 4 for kind in KINDS} for _ in range(4)]
    restored[1]["mlp"] += signal * ungrounded
    tokens = tuple(TracedToken("a", place < 2, each) for place, each in enumerate(restored))
    trace = Trace("x", 0.9 + draw.random() / 10, corrupted, tokens, "token </s>")
    fact = Fact(f"S{number // 4}", f"R{number % 6}", "q", f"F{number}", "T", passage="p")
    outcome = TraceOutcome.UNGROUNDED if ungrounded else TraceOutcome.GROUNDED
    return Traced("tiny", fact, outcome, "x", trace).to_dict()


@pytest.fixture
def rows():
    return [traced(number, number % 5 == 0, number) for number in range(150)]


def test_the_t_test_and_the_interval(cli, rows, tmp_path):
    rows.append(traced(999, True, 0, corrupted=1.0))
    (summary,) = cli("trace", write_rows(tmp_path / "t.jsonl", rows), "--json").rows
    assert summary["undefined"] == {"grounded": 0, "ungrounded": 1}
    grounded, ungrounded = (
        [r["trace"]["tokens"][0]["effect"]["attn"] for r in rows[:-1] if r["outcome"] == side]
        for side in ("grounded", "ungrounded")
    )
    found = summary["effects"]["attn-subj-first"]
    assert found["p"] == pytest.approx(ttest_ind(grounded, ungrounded).pvalue)
    half = 1.96 * np.std(grounded, ddof=1) / len(grounded) ** 0.5
    assert found["grounded"]["interval"][1] == pytest.approx(np.mean(grounded) + half)
    assert summary["effects"]["mlp-subj-last"]["p"] < 1e-6
    assert summary["effects"]["mlp-subj-middle"]["p"] is None


@pytest.mark.slow
def test_fit_finds_the_signal_and_predict_uses_it(cli, rows, tmp_path):
    traces, out = write_rows(tmp_path / "t.jsonl", rows), tmp_path / "d.json"
    (summary,) = cli("detector", "fit", traces, "--out", out, "--json").rows
    for split in "random", "subject", "relation":
        assert summary["accuracy"][split]["effects"]["balanced_accuracy"] > 0.9
        assert summary["accuracy"][split]["probabilities"]["balanced_accuracy"] < 0.7
    assert next(iter(summary["importance"])) == "mlp-subj-last"
    assert len(xgboost.Booster(model_file=out).feature_names) == 18
    assert "mlp-subj-last" in cli("detector", "fit", traces, "--out", out).out

    fresh = [traced(0, False, 1000), traced(1, True, 1001), traced(2, True, 0, corrupted=1.0)]
    fresh += [{**fresh[0], "model": "other"}, {**fresh[0], "trace": {}}]
    fresh.append({**fresh[1]["trace"], "model": "tiny"})  # the result for one prompt
    results = tmp_path / "p.jsonl"
    done = cli("detector", "predict", out, write_rows(traces, fresh), "--out", results)
    found = read_rows(results)
    assert done.status == 2
    assert [row.get("grounded") for row in found] == [True, False, None, None, None, False]
    assert "no effect" in found[2]["note"]
    assert "not of other" in found[3]["error"]
    assert "damaged" in found[4]["error"]


def test_a_split_by_subject_does_not_leak(cli, tmp_path):
    """A subject's four traces are alike, and its class is arbitrary."""
    rows = [traced(n, n // 4 % 2, n // 4, signal=0) for n in range(240)]
    traces = write_rows(tmp_path / "t.jsonl", rows)
    found = cli("detector", "fit", traces, "--out", tmp_path / "d.json", "--json").rows[0][
        "accuracy"
    ]
    assert found["random"]["effects"]["balanced_accuracy"] > 0.85
    assert found["subject"]["effects"]["balanced_accuracy"] < 0.7


def test_one_relation_cannot_be_split(cli, rows, tmp_path):
    rows = [{**row, "fact": {**row["fact"], "relation": "R"}} for row in rows]
    done = cli(
        "detector", "fit", write_rows(tmp_path / "t.jsonl", rows), "--out", tmp_path / "d.json"
    )
    assert (done.status, "too few groups" in done.out) == (0, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row["outcome"] == "grounded" and row, "120 grounded and 0 ungrounded"),
        (lambda row: {**row, "model": row["outcome"]}, "several models"),
        (
            lambda row: {**row, "trace": {**row["trace"], "corruption": row["outcome"]}},
            "several ways",
        ),
        (lambda row: row["fact"], "no trace"),
        (lambda row: {**row, "version": 9}, "newer groundling"),
    ],
)
def test_bad_traces(cli, rows, tmp_path, change, message):
    traces, out = (
        write_rows(tmp_path / "t.jsonl", filter(None, map(change, rows))),
        tmp_path / "d.json",
    )
    done = cli("detector", "fit", traces, "--out", out)
    assert (done.status, out.exists()) == (2, False)
    assert message in done.err


@pytest.mark.parametrize(
    ("description", "message"),
    [(None, "isn't a detector"), ({"version": 1}, "damaged"), ({"version": 9}, "newer groundling")],
)
def test_bad_detectors(cli, rows, tmp_path, description, message):
    attributes = {"groundling": json.dumps(description)} if description else {}
    (path := tmp_path / "d.json").write_text(json.dumps({"learner": {"attributes": attributes}}))
    done = cli("detector", "predict", path, write_rows(tmp_path / "t.jsonl", rows))
    assert (done.status, message in done.err) == (2, True)


def test_metrics_agree_with_scikit_learn():
    scores, labels = np.random.default_rng(0).random((2, 200))
    labels = labels + scores > 1.3
    assert macro_f1(scores, labels) == pytest.approx(
        f1_score(labels, scores > 0.5, average="macro")
    )
    assert balanced_accuracy(scores, labels) == pytest.approx(
        balanced_accuracy_score(labels, scores > 0.5)
    )
