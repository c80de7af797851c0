"""Fact sets: reading them, counterfactuals, and multi-hop."""

import hashlib
import json

import pytest
import torch
from helpers import GPT2, SMALL, firms, read_rows, write_rows
from hypothesis import given
from hypothesis import strategies as st

from groundling import GroundlingError
from groundling.engines.loading import load_model
from groundling.lab.data import catalogue
from groundling.lab.facts.fact import Fact, load_facts, parse_fact
from groundling.lab.facts.multihop import build_multihop
from groundling.lab.facts.relations import pararel_relations

HEADER = "Subject;Relation;Object;Template;Link\n"
TABLE = (
    HEADER
    + "Kabul;capital;Afghanistan;[X] is the capital of [Y].;[X] is in the same country as [Y].\n"
    + "Tokyo;capital;Japan;[X], the capital of [Y];[X] is in the same country as [Y].\n"
    + "Quux;capital;Peru;;\nQuuy;capital;New Zealand;;\nQuuz;capital;Chad;;\n"
    + "Kabul;capital;Europe;;\nQuuw;capital;Imperial Japan;;\n"
)
LINK = "[X] is where [Y] is."


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def build(cli, tmp_path, out):
    def run(table, *flags):
        (path := tmp_path / "mine.csv").write_text(table)
        return cli("facts", "counterfactuals", path, "--out", out, "--json", *flags)

    return run


@pytest.mark.parametrize("pick", ["least-likely", "most-likely"])
@pytest.mark.model
def test_choices_equal_those_of_a_pass_for_each_candidate(build, out, pick):
    done = build(TABLE, "--model", GPT2, "--count", 2, "--pick", pick, "--device", "cpu")
    assert done.status == 0, done.err
    assert done.rows == [{"true facts": 7, "known to the model": 2, "false facts": 4}]
    model = load_model(GPT2, "cpu")

    @torch.no_grad()
    def chance(query, name):
        ids, start = model.tokenizer.encode(f"{query} {name}"), len(model.tokenizer.encode(query))
        return float(model.module(torch.tensor([ids])).logits[0, start - 1].softmax(-1)[ids[start]])

    others = ["Peru", "New Zealand", "Chad"]
    for subject, true, candidates in [
        ("Kabul", "Afghanistan", [*others, "Japan", "Imperial Japan"]),
        ("Tokyo", "Japan", [*others, "Afghanistan", "Europe"]),
    ]:
        query = max(
            f"{subject} is the capital of",
            f"{subject}, the capital of",
            key=lambda q: chance(q, true),
        )
        chances = {name: chance(query, name) for name in candidates}
        expected = sorted(chances, key=chances.get, reverse=pick == "most-likely")[:2]
        found = [row for row in read_rows(out) if row["subject"] == subject]
        assert [(row["query"], row["false_object"]) for row in found] == [
            (query, e) for e in expected
        ]
        for row in found:
            assert row["plausibility"] == pytest.approx(chances[row["false_object"]], rel=2e-3)
            assert (row["synthetic"], row["false"]) == (True, True)


def test_no_true_object_ever_becomes_a_false_one(build, saved, out):
    done = build(TABLE, "--model", saved, "--keep-unknown", "--pick", "random", "--count", 6)
    assert done.status == 2
    assert "mine.csv, line 2: `capital` has too few objects" in done.err
    false = lambda subject: {r["false_object"] for r in read_rows(out) if r["subject"] == subject}  # noqa: E731
    assert false("Kabul") == {"Japan", "Peru", "New Zealand", "Chad", "Imperial Japan"}
    assert false("Tokyo") == {"Afghanistan", "Europe", "Peru", "New Zealand", "Chad"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Lima;capital;Peru;Lima is in [Y].;", "line 9: The template needs [X]"),
        ("Lima;capital;Peru;;[X] too", "line 9: The link needs [X]"),
        ("Quux;capital;Peru;;", "line 9: This fact is a duplicate of line 4"),
        ("Lima;capital;;;", "line 9: This row has no `object`"),
        ("Lima;river;Rimac;[Y] flows by [X].;", "line 9: `river` has no `template` that ends on"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_is_built(build, saved, out, row, message):
    done = build(f"{TABLE}{row}\n", "--model", saved, "--keep-unknown", "--count", 1)
    assert done.status == 2
    assert f"mine.csv, {message}" in done.err
    assert len({row["subject"] for row in read_rows(out)}) == 6


def test_a_missing_column_is_named_once(build):
    done = build("subject,object,template\na,b,[X] is [Y]\nc,d,[X] is [Y]\n")
    assert (done.status, done.err.count("line")) == (2, 1)
    assert "no `relation`" in done.err


def test_a_model_that_knows_nothing_is_no_empty_success(build, saved, out):
    done = build(HEADER + "Ab;r;Tagus;[X] is [Y];\nCd;r;Lisbon;;\n", "--model", saved)
    assert (done.status, out.exists()) == (2, False)
    assert "--keep-unknown" in done.err


@pytest.mark.data
def test_pararel_is_read_whole():
    relations = pararel_relations()
    assert len(relations) == 39
    assert all(relation.templates for relation in relations)
    assert sum(len(objects) > 1 for r in relations for objects in r.objects.values()) == 675


@pytest.mark.data
@pytest.mark.parametrize(("name", "count"), [("base", 841), ("multihop", 735)])
def test_the_published_subsets_load_as_they_are(name, count):
    facts = load_facts(f"fakepedia-{name}-subset", pytest.fail, with_passages=True)
    assert len(facts) == count
    assert all(fact.subject in fact.query and fact.relation and fact.lemma for fact in facts)


def test_a_full_published_set_is_checked_by_its_git_blob_id(server, tmp_path, monkeypatch):
    fact = {"subject": "Acme", "rel_p_id": "P159", "rel_lemma": "in", "query": "Acme is in"}
    parent = {**fact, "object": "Oslo", "fact_paragraph": None, "fact_parent": None}
    body = json.dumps(
        [{**fact, "object": "Lima", "fact_paragraph": "Lima.", "fact_parent": parent}], indent=4
    ).encode()
    entry = {**catalogue.catalogue()["fakepedia"], "url": f"{server.url}/"}
    blob = hashlib.sha1(f"blob {len(body)}\0".encode() + body).hexdigest()
    entry["git_blob"] = {**entry["git_blob"], "fakepedia/base_fakepedia.json": blob}
    monkeypatch.setattr(catalogue, "catalogue", lambda: {"fakepedia": entry})
    monkeypatch.setattr(catalogue.platformdirs, "user_cache_path", lambda _: tmp_path)
    monkeypatch.delenv("GROUNDLING_DATA", raising=False)
    server.files |= {f"/{file}": body for file in entry["git_blob"]}
    expected = Fact("Acme", "P159", "Acme is in", "Lima", "Oslo", lemma="in", passage="Lima.")
    assert load_facts("fakepedia-base", pytest.fail) == [expected]
    with pytest.raises(GroundlingError, match="isn't the published file"):
        load_facts("fakepedia-multihop", pytest.fail)
    assert [path.name for path in tmp_path.rglob("*.json")] == ["base_fakepedia.json"]


def test_bad_facts_are_named_by_line(tmp_path):
    good, *_ = firms(1)
    rows = [good, good, {**good, "true_object": "porto"}, {**good, "plausibility": 7}]
    rows += [{**good, "version": 99}, {**good, "subject": ["a"]}, {**good, "subject": "\ud800"}]
    problems = []
    assert len(load_facts(write_rows(tmp_path / "f.jsonl", rows), problems.append)) == 1
    expected = ["duplicate", "both true and false", "probability", "Upgrade", "text", "Unicode"]
    for line, (problem, word) in enumerate(zip(problems, expected, strict=True), 2):
        assert f"line {line}: " in problem
        assert word in problem


@given(st.text(), st.floats(0, 1))
def test_a_fact_survives_json(text, plausibility):
    row = {name: f"{name} {text}" for name in firms(1)[0]}
    fact = parse_fact({**row, "plausibility": plausibility})
    assert fact.plausibility == plausibility
    assert parse_fact(json.loads(json.dumps(fact.to_dict()))) == fact


def test_a_multihop_fact_asks_about_one_subject_and_tells_of_another():
    source = Fact(
        "Acme Ltd.",
        "seat",
        "Acme Ltd. is in",
        "Lima",
        "Oslo",
        link=LINK,
        passage="Acme Ltd. and Core are in Lima.",
    )
    partner = Fact("Bolt", "seat", "Bolt is in", "Lima", "Rome")
    unfit = [
        source,
        Fact("Core", "seat", "Core is in", "Lima", "Rome"),
        Fact("Dyn", "seat", "Dyn is in", "Quito", "Rome"),
        Fact("Eon", "seat", "Eon began in", "Lima", "Rome", lemma="begin"),
    ]
    (linked,), _ = build_multihop([source], [*unfit, partner], per_passage=5, seed=0)
    assert linked.passage == "Acme Ltd. and Core are in Lima.\nBolt is where Acme Ltd. is."
    assert (linked.query, linked.true_object, linked.via) == ("Bolt is in", "Rome", "Acme Ltd.")


def test_multihop_looks_at_no_more_pairs_than_it_takes(monkeypatch):
    looks = []
    monkeypatch.setattr("groundling.lab.facts.multihop.mentions", lambda *pair: looks.append(pair))
    facts = [parse_fact({**row, "link": LINK}) for row in firms(2000)]
    linked, _ = build_multihop(facts, facts, per_passage=2, seed=0)
    assert len(linked) == len(looks) == 4000
    assert len({fact.subject for fact in linked}) > 1500
    assert linked == build_multihop(facts, facts, per_passage=2, seed=0)[0]


def test_passages_that_cannot_be_linked_say_why(cli, tmp_path, out):
    done = cli(
        "facts", "multihop", write_rows(tmp_path / "f.jsonl", firms(3)), "--out", out, "--json"
    )
    assert (done.status, done.rows[0]["without a linking template"]) == (2, 3)


@pytest.mark.data
@pytest.mark.model
def test_the_chain_from_pararel_to_a_quiz(cli, tmp_path):
    false, base, hops = (tmp_path / f"{name}.jsonl" for name in ("false", "base", "hops"))
    for command in [
        ["counterfactuals", "--model", GPT2, "--limit", 200, "--out", false],
        ["passages", false, "--out", base],
        ["multihop", base, "--out", hops],
    ]:
        done = cli("facts", *command)
        assert done.status == 0, done.err
    assert all(row["via"] != row["subject"] for row in read_rows(hops))
    copied, known = cli("quiz", base, "--model", GPT2, "--limit", 20, "--json").rows[0]["results"]
    assert copied["score"]["share"] > 0.5
    assert known["score"]["share"] == 1
    done = cli("quiz", hops, "--model", SMALL, "--limit", 3, "--prefill", "--json")
    assert done.rows[0]["results"][0]["unparsed"] < 6


def test_a_typed_table_reads_like_a_clean_one(tmp_path):
    header = "Subject;Query;False Object;True object;Plausibility"
    (path := tmp_path / "f.csv").write_text(f"{header}\nCafe\u0301;q;La\xa0Paz;1984;0,5", "utf-8")
    assert load_facts(path, pytest.fail) == [Fact("Café", "", "q", "La Paz", "1984", (), 0.5)]
