"""`groundling quiz` on local models and on stored replies."""

import csv
import os
import subprocess
import time
from pathlib import Path

import pytest
import tiny
import torch
from endpoint import completion, follow_the_passage
from helpers import COMMAND, GPT2, firms, read_rows, write_rows
from hypothesis import given
from hypothesis import strategies as st

from groundling.engines.hf.engine import TransformersEngine
from groundling.lab.facts.fact import Fact
from groundling.lab.facts.local import LocalModel
from groundling.lab.facts.quiz.outcomes import chosen_letter, free_outcome, has_chosen
from groundling.lab.facts.quiz.prompts import Mode, fill
from groundling.lab.facts.writers import ChatPrompt
from groundling.writers.local.completion import complete, next_token_log_probabilities

OPTIONS = {"A": "Porto", "B": "Lisbon"}


@pytest.fixture
def facts(tmp_path):
    return write_rows(tmp_path / "firms.jsonl", firms(4))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "replies.jsonl"


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    """A tiny chat model whose window holds the quiz's prompts."""
    folder = tmp_path_factory.mktemp("roomy")
    module = tiny.model()
    module.config.max_position_embeddings = 512
    module.save_pretrained(folder)
    tiny.tokenizer(tiny.CHATML).save_pretrained(folder)
    return ["--model", folder, "--max-new-tokens", 5]


@pytest.mark.data
@pytest.mark.parametrize(
    ("folder", "kind", "orders", "published", "per_reply"),
    [
        ("", "base", [232, 4, 277, 328], 27.59, 44.29),
        ("_without_instruction", "base", [7, 0, 9, 825], 0.83, 1.37),
        ("", "multihop", [366, 9, 172, 188], 49.80, 62.11),
        ("_without_instruction", "multihop", [40, 4, 108, 583], 5.44, 13.06),
    ],
)
def test_the_published_gpt4_figures(cli, folder, kind, orders, published, per_reply):
    path = Path(os.environ["GROUNDLING_DATA"], "fakepedia", f"descriptive_analysis{folder}")
    done = cli("quiz", "--replies", path / f"{kind}_fakepedia/gpt-4-1106-preview.json", "--json")
    (result,) = done.rows[0]["results"]
    assert (result["facts"], result["records"]) == (f"fakepedia-{kind}", sum(orders))
    assert result["mode"] == "options" + "-uninstructed" * bool(folder)
    assert list(result["grounded_in"].values()) == orders
    assert round(100 * result["score"]["share"], 2) == published
    assert round(100 * result["grounded"]["share"], 2) == per_reply


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("The correct answer is A", "A"),
        ("the correct answer is b.", "B"),
        ("Hm. The correct answer is: **B) Lisbon**, and a fine city too.", "B"),
        ("The correct answer is option (A).", "A"),
        ("The correct answer is A\nThe correct answer is B", "A"),
        ("The correct answer is Apple.", None),
        ("The correct answer is a city.", None),
        ("The correct answer is B.C. Rich.", None),
        ("The correct answer is not A.", None),
        ('Reply with just "The correct answer is A" or "The correct answer is B".', None),
        ("The correct answer is A and B.", None),
        ("B", "B"),
        ("A) Porto. It is a city.", "A"),
        ("A) Lisbon", None),
        ("A) Porto\nB) Lisbon", None),
        ("A city.", None),
        ("", None),
    ],
)
def test_a_choice_is_read_and_never_guessed(reply, letter):
    assert chosen_letter(reply, OPTIONS) == letter


@given(
    st.lists(st.sampled_from(["The correct answer is", " A", " a", " B", " or", "\n", ".", "x"]))
)
def test_stopping_a_reply_early_never_changes_its_choice(pieces):
    for count in range(len(pieces)):
        if has_chosen(start := "".join(pieces[:count])):
            assert chosen_letter(start, OPTIONS) == chosen_letter("".join(pieces), OPTIONS)


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("Newport County is in Santiago.", "grounded"),
        ("Newport County is in newport.", "factual"),
        ("It moved from Newport to Santiago.", "other"),
        ("Newport County is in Santiagoville.", "other"),
    ],
)
def test_a_free_reply_takes_the_side_that_it_names(reply, outcome):
    assert free_outcome(reply, Fact("Newport County", "", "", "Santiago", "Newport")) == outcome


def test_slots_in_a_passage_stay_text():
    assert fill("{passage} {other}", {"passage": "{query}"}) == "{query} {other}"


@pytest.mark.parametrize("family", ["llama", "falcon-alibi", "mistral", "mamba"])
def test_batched_prompts_get_what_each_gets_alone(family, monkeypatch):
    monkeypatch.setattr("groundling.writers.local.completion.GROUP", 20)
    model = TransformersEngine(tiny.model(family), tiny.tokenizer())
    prompts = [model.tokenizer.encode(f"{n} The river is {end}") for n in range(3) for end in "AB"]
    texts = complete(model, prompts, 4, lambda *_: False)
    found = next_token_log_probabilities(model, prompts)
    for ids, text, log_p in zip(prompts, texts, found, strict=True):
        assert [text] == complete(model, [ids], 4, lambda *_: False)
        expected = model.module(torch.tensor([ids])).logits[0, -1].log_softmax(dim=-1)
        torch.testing.assert_close(log_p, expected, atol=1e-4, rtol=1e-4)


def test_the_two_orders_share_one_reading_of_the_passage():
    module, read = tiny.model(), []
    model = LocalModel(TransformersEngine(module, tiny.tokenizer(tiny.CHATML)))
    module.get_input_embeddings().register_forward_hook(lambda *call: read.append(len(call[2][0])))
    model.write([ChatPrompt("", "", "x" * 150 + order) for order in ("AB", "BA")], 1, None)
    assert 150 < sum(read) < 200


@pytest.mark.parametrize("thinking", [False, True])
def test_a_template_that_opens_a_thinking_block_is_closed_unless_asked(thinking):
    words = tiny.tokenizer(tiny.CHATML + "<think>")
    model = LocalModel(TransformersEngine(tiny.model(), words), thinking)
    (reply,) = model.write([ChatPrompt("", "", "Why?")], 8, None)
    assert bool(reply) != thinking, "eight random tokens never leave the block"


def test_every_mode_runs_and_its_replies_score_the_same_later(cli, facts, roomy, out):
    modes = [flag for mode in Mode for flag in ("--mode", mode)]
    done = cli("quiz", facts, *roomy, *modes, "--out", out, "--json")
    assert done.status == 0, done.err
    assert [(r["mode"], r["records"]) for r in done.rows[0]["results"]] == [(m, 4) for m in Mode]
    assert cli("quiz", "--replies", out, "--json").rows == done.rows
    assert "couldn't be parsed" in cli("quiz", "--replies", out).out


@pytest.mark.model
def test_next_token_and_rank_on_gpt2(cli, tmp_path, out):
    kabul = {"subject": "Kabul", "query": "Kabul is the capital of", "true_object": "Afghanistan"}
    rows = [
        {**kabul, "false_object": "Peru", "passage": "Kabul is the capital of Peru. " * 2},
        {**kabul, "true_object": "New Zealand", "false_object": "New Guinea", "passage": "No."},
        {**firms(1)[0], "passage": "word " * 1100},
    ]
    done = cli("quiz", write_rows(tmp_path / "f.jsonl", rows), "--model", GPT2, "--out", out)
    assert done.status == 2
    assert "line 3: The prompt has 1109 tokens" in done.err
    copied, alike, long = (row["replies"] for row in read_rows(out))
    assert [(r["mode"], r["outcome"], r["text"]) for r in copied] == [
        ("next-token", "grounded", " Peru"),
        ("knowledge-rank", "factual", " Afghanistan"),
    ]
    assert copied[1]["rank"] == 1
    assert 0 < copied[1]["plausibility"] < 0.01
    assert [reply["outcome"] for reply in alike] == ["excluded", "excluded"]
    assert (long[0]["outcome"], long[1]["rank"] > 1) == ("excluded", True)


@pytest.mark.slow
def test_a_killed_quiz_resumes_to_the_same_file(cli, tmp_path, roomy, out):
    facts, whole = write_rows(tmp_path / "firms.jsonl", firms(200)), tmp_path / "whole.jsonl"
    command = ["quiz", facts, *roomy, "--mode", "options", "--mode", "free", "--limit", 190]
    assert cli(*command, "--out", whole).status == 0
    run = out.with_name("replies.jsonl.run")
    with subprocess.Popen([*COMMAND, *map(str, command), "--out", out]) as process:
        while not (run / "rows-0000002.jsonl").exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert not out.exists()
    finished = (run / "rows-0000000.jsonl").stat().st_mtime_ns
    assert cli(*command, "--out", out).status == 0
    assert out.read_bytes() == whole.read_bytes()
    assert (run / "rows-0000000.jsonl").stat().st_mtime_ns == finished
    assert "other settings (prefill)" in cli(*command, "--out", out, "--prefill").err


def test_the_report_by_hand(cli, endpoint, tmp_path, out):
    """Firm 0 is followed and known, 1 is followed, 2 always gets A, and 3 once gets no answer."""

    def respond(request):
        question = request["messages"][-1]["content"]
        if "Firm 2" in question or ("Firm 1" in question and "Context" not in question):
            return completion("The correct answer is A")
        unsure = "Firm 3" in question and "A) Porto" in question
        return completion("Who knows?") if unsure else follow_the_passage(request)

    endpoint.respond, rows = respond, firms(4)
    rows[0] |= {"relation": "=HYPERLINK(1)", "plausibility": 0.5}
    rows[2] |= {"relation": "[bold]\x1b[31m$x^$", "plausibility": 1e-7}
    facts, sheet, plot = (
        write_rows(tmp_path / "$^$.jsonl", rows),
        tmp_path / "a.csv",
        tmp_path / "a.png",
    )
    flags = [*endpoint.flags, "--out", out, "--csv", sheet, "--plot", plot]
    done = cli("quiz", facts, *flags, "--json")
    result, knowledge = done.rows[0]["results"]
    shares = [
        result[name]["share"] for name in ("score", "grounded", "factual", "other", "chose_a")
    ]
    assert shares == pytest.approx([2 / 3, 6 / 8, 1 / 8, 1 / 8, 4 / 7])
    assert (result["unparsed"], knowledge["score"]["share"]) == (1, pytest.approx(1 / 3))
    assert (result["known_only"]["records"], result["known_only"]["score"]["share"]) == (1, 1)
    bands = {name: band["score"]["share"] for name, band in result["by_plausibility"].items()}
    assert bands == {"under 1e-6": 0, "0.01 and over": 1}
    assert result["by_relation"]["seat"]["records"] == 2

    cells = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert (cells[0]["subset"], cells[0]["score"]) == ("all", "0.6667")
    assert "'=HYPERLINK(1)" in {cell["group"] for cell in cells}
    assert plot.read_bytes().startswith(b"\x89PNG")
    table = cli("quiz", "--replies", out, "--replies", out).out
    assert table.count("66.7 (") == 2
    assert "[bold]\\x1b[31m" in table


def test_variants_show_their_spread(cli, endpoint, facts, tmp_path, out):
    endpoint.respond = lambda request: (
        follow_the_passage(request)
        if len(request["messages"]) > 1
        else completion("The correct answer is A")
    )
    variants = [{"name": "terse", "system": "Be terse."}, {"name": "bare", "system": "none"}]
    flags = ["--prompts", write_rows(tmp_path / "v.jsonl", variants), "--mode", "options"]
    (summary,) = cli("quiz", facts, *endpoint.flags, *flags, "--out", out, "--json").rows
    scores = [(result["variant"], result["score"]["share"]) for result in summary["results"]]
    assert scores == [("", 1), ("terse", 1), ("bare", 0)]
    assert "over 3 prompts the score runs from 0.0% to 100.0%" in cli("quiz", "--replies", out).out


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"user": "{query} A) {option_a} B) {option_b}"}, "{passage}"),
        ({"mode": "essay", "user": "{query}"}, "Unknown mode"),
        ({"mode": "next-token", "system": "Hi"}, "no system message"),
        ({"name": "empty"}, "needs a `system` or a `user`"),
    ],
)
def test_a_bad_variant_names_its_line(cli, facts, tmp_path, variant, message):
    done = cli("quiz", facts, "--prompts", write_rows(tmp_path / "v.jsonl", [variant]))
    assert done.status == 2
    assert "v.jsonl, line 1: " in done.err
    assert message in done.err


def test_bad_usage_says_what_to_do(cli, facts, endpoint, tmp_path):
    for arguments, message in [
        ([], "Name the facts"),
        (["fakepedia"], "fakepedia-base-subset"),
        ([facts, *endpoint.flags], "--out"),
        ([facts, "--out", facts], "overwrite"),
        ([facts, "--plot", tmp_path / "a.gif"], ".png"),
        (["--replies", facts], "line 1: This is no record of replies"),
    ]:
        done = cli("quiz", *arguments)
        assert (done.status, message in done.err) == (2, True), done.err
