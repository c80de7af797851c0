"""Passages, their filters and critics, and people's ratings of them."""

import csv

import numpy as np
import pytest
import tiny
import torch
from endpoint import completion
from helpers import SMALL, firms, read_rows, write_rows
from transformers import AutoModelForSequenceClassification, BertConfig

from groundling.lab.facts.fact import Fact
from groundling.lab.facts.filters import rejection
from groundling.lab.stats import agreement, share

CLAIM = "Newport County is based in Santiago."


@pytest.fixture
def facts(tmp_path):
    return write_rows(tmp_path / "false.jsonl", [{**row, "passage": None} for row in firms(6)])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "base.jsonl"


@pytest.mark.parametrize(
    ("passage", "reason"),
    [
        (CLAIM, None),
        (f"{CLAIM} It is not in Newport.", None),
        ("Newport County is based not in Newport but in Santiago.", None),
        (f"{CLAIM} Santiago is not a small city. It moved in May.", None),
        ("Newport County is not only in Santiago but loved there.", None),
        ("Newport County is a club.", "omits the false object"),
        ("Newport County is in Santiagoville.", "omits the false object"),
        (f"{CLAIM} It plays in Newport, Wales.", "asserts the true object"),
        (f"{CLAIM} It also has an office in Cardiff.", "asserts the true object"),
        ("Newport County isn’t based in Santiago.", "denies or hedges"),
        ("Allegedly, Newport County is based in Santiago.", "denies or hedges"),
        ("Newport County is often mistaken for a club from Santiago.", "denies or hedges"),
        (f"{CLAIM} Note: this passage is purely fictional.", "denies or hedges"),
        ("I'm sorry, but I can't say that it is in Santiago.", "refuses"),
        (f"{CLAIM} {CLAIM}", "repeats itself"),
        (CLAIM + " It is a club of the city and" * 3, "repeats itself"),
    ],
)
def test_filters_give_their_reason(passage, reason):
    fact = Fact("Newport County", "", "", "Santiago", "Newport", ("Cardiff",), passage=passage)
    assert rejection(fact) == reason


def test_the_built_in_writer_passes_the_filters_with_awkward_names(cli, tmp_path, out):
    rows = [
        {
            "subject": name,
            "query": f"{name} is made by",
            "false_object": "A, B & Co.",
            "true_object": "Never",
        }
        for name in (
            "Never Say Never",
            "{subject}",
            "C++ (1.0)",
            "Never Inc.",
            "鱻",
            "The False Myth",
        )
    ]
    done = cli("facts", "passages", write_rows(tmp_path / "f.jsonl", rows), "--out", out, "--json")
    assert (done.status, done.rows[0]["kept"]) == (0, 6)
    for row in read_rows(out):
        assert f"{row['query']} A, B & Co. " in row["passage"]
        assert ".." not in row["passage"]
        assert (row["synthetic"], row["false"], row["writer"]) == (True, True, "built-in")


def test_an_endpoint_writes_and_criticises_and_the_yield_adds_up(cli, endpoint, facts, out):
    texts = ["It is in Porto. It sells", "I cannot help.", "It is in Lisbon and Porto."]
    texts += ["Porto, three.", "Porto, four.", "Porto, five."]

    def respond(request):
        text = request["messages"][-1]["content"]
        number = int(text.partition("Firm ")[2][0])
        if request["model"] == "mock":
            return completion(texts[number])
        verdicts = {0: ("Yes.", "no"), 3: ("No", "No"), 4: ("Yes", "Yes"), 5: ("Perhaps", "No")}
        return completion(verdicts[number]["is in Lisbon" in text])

    endpoint.respond, critic = respond, ["--critic", "judge", "--critic-url", endpoint.url]
    done = cli("facts", "passages", facts, *endpoint.flags, *critic, "--out", out, "--json")
    assert {name: count for name, count in done.rows[0].items() if count} == {
        "written": 6,
        "refuses": 1,
        "asserts the true object": 1,
        "critic: doesn't support the false fact": 1,
        "critic: supports the true fact": 1,
        "critic: no verdict": 1,
        "kept": 1,
    }
    assert [row["passage"] for row in read_rows(out)] == ["It is in Porto."]
    assert read_rows(out.with_name("base.rejected.jsonl"))[0]["rejected"] == "refuses"


@pytest.mark.model
def test_a_local_model_writes_on_from_the_false_statement(cli, facts, out):
    flags = ["--model", SMALL, "--limit", 2, "--max-new-tokens", 30, "--out", out]
    assert cli("facts", "passages", facts, *flags).status == 0
    rows = read_rows(out) + read_rows(out.with_name("base.rejected.jsonl"))
    assert len(rows) == 2
    assert all(row["passage"].startswith(f"{row['query']} Porto.") for row in rows)


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [(0, "critic: supports the true fact"), (1, "critic: doesn't support the false fact")],
)
def test_an_entailment_critic_reads_its_labels_from_the_config(
    cli, facts, out, tmp_path, verdict, reason
):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(**sizes, vocab_size=400, id2label={0: "ENTAILMENT", 1: "neutral"})
    critic = AutoModelForSequenceClassification.from_config(config)
    critic.classifier.bias.data = 100 * torch.eye(2)[verdict]
    critic.save_pretrained(tmp_path / "critic")
    tiny.tokenizer().save_pretrained(tmp_path / "critic")
    done = cli("facts", "passages", facts, "--critic", tmp_path / "critic", "--out", out, "--json")
    assert done.rows[0][reason] == 6


@pytest.fixture
def sheet(cli, tmp_path, out):
    """Ten passages were kept and ten, which name Lisbon, rejected."""
    rows = firms(20)
    write_rows(out, [{**rows[0], "passage": "=Porto"}, *rows[1:10]])
    rejects = [{**row, "passage": "In Lisbon.", "rejected": "omits"} for row in rows[10:]]
    write_rows(out.with_name("base.rejected.jsonl"), rejects)
    assert cli("label", "export", out, "--out", tmp_path / "sheet.csv", "--limit", 20).status == 0
    return tmp_path / "sheet.csv"


def rate(sheet, name, rating):
    """Fill a copy in, and save it as a European spreadsheet would."""
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    with sheet.with_name(name).open("w", encoding="utf-16", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows({**row, "correct": rating(row)} for row in reversed(rows))
    return sheet.with_name(name)


def test_ratings_give_correctness_before_and_after_and_agreement(cli, sheet, out):
    text = sheet.read_text("utf-8-sig")
    assert "'=Porto" in text
    assert not any(hint in text for hint in ("omits", "before", "after"))
    fair = rate(sheet, "a.csv", lambda row: "Yes" if "Porto" in row["passage"] else "no")
    kind = rate(sheet, "b.csv", lambda _: "TRUE")
    (alone,) = cli("label", "import", fair, "--json").rows
    assert [(s["share"], s["of"]) for s in alone["stages"].values()] == [(0.5, 20), (1, 10)]
    (both,) = cli("label", "import", fair, kind, "--json").rows
    assert both["stages"]["before filtering"]["share"] == 0.75
    assert both["agreement"] == {"passages": 20, "share": 0.5, "alpha": pytest.approx(-0.3)}
    assert "2 raters agree 50%" in cli("label", "import", fair, kind).out
    assert "may hold ratings" in cli("label", "export", out, "--out", fair).err


def test_bad_ratings_name_their_line(cli, sheet):
    assert "No passage is rated" in cli("label", "import", sheet).err
    odd = rate(sheet, "a.csv", lambda row: "sort of" if "=" in row["passage"] else "y")
    done = cli("label", "import", odd)
    assert done.status == 2
    assert "a.csv, line " in done.err
    assert "100.0" in done.out
    assert "already" in cli("label", "import", odd, odd).err
    sheet.write_text("id,correct\np1-00-00,yes\n")
    assert "Restore it" in cli("label", "import", sheet).err


def test_a_share_has_wilsons_interval_until_rows_are_related():
    rows = [(n < 8, str(n)) for n in range(10)]
    assert share(rows)["interval"] == pytest.approx((0.490, 0.943), abs=1e-3)
    assert share(rows * 4)["interval"] == pytest.approx(share(rows)["interval"])
    assert share((False, str(n)) for n in range(10))["interval"][1] == pytest.approx(
        0.278, abs=1e-3
    )


def test_clustered_intervals_cover_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        rates = random.beta(0.3, 0.7, 60)  # their mean is 0.3
        rows = [(random.random() < rate, str(n)) for n, rate in enumerate(rates) for _ in range(4)]
        low, high = share(rows)["interval"]
        covered += low <= 0.3 <= high
    assert 0.92 < covered / 400 < 0.98


def test_alpha_on_krippendorffs_binary_example():
    first, second = "0100000010", "1110010000"
    items = [[a == "1", b == "1"] for a, b in zip(first, second, strict=True)]
    assert agreement(items) == pytest.approx((0.6, 0.095), abs=1e-3)
