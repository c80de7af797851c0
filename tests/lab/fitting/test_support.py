"""The support head, its joining with the verifier, and the pairs that both learn from."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from groundling import InputError
from groundling.engines.readings import Readings
from groundling.lab.data.splits import split_of
from groundling.lab.fitting.datasets.examples import Example
from groundling.lab.fitting.datasets.support.edited import edited
from groundling.lab.fitting.datasets.support.pairs import SETS, pair_key
from groundling.lab.fitting.train.support import fit_support
from groundling.probes.file import load_probe, save_probe
from groundling.support.adapter import adapter_for


def sentences(count, telling):
    """The verifier's odds and the states each show an error, through noise of their own."""
    torch.manual_seed(0)
    labelled, odds = [], {}
    for n in range(count):
        wrong, documents = n % 3 == 0, [f"Document {n}."]
        example = Example("a", str(n // 3), "?", "", "It is.", ["It", " is."], [], wrong, documents)
        states = torch.randn(3, 1, 8) + telling * wrong
        labelled.append((example, Readings([5, 6], states, torch.rand(2, 2))))
        odds[pair_key(documents, "It is.")] = wrong - 1.2 + float(torch.randn(()))
    return labelled, [2], 2, odds


def test_joined_states_add_what_the_verifier_lacks():
    found = fit_support(*sentences(900, 0.3)).figures["a"]
    assert found["joined"] > max(found["verifier"], found["states"]) + 0.02


def test_states_that_tell_nothing_do_no_harm():
    found = fit_support(*sentences(900, 0)).figures["a"]
    assert found["joined"] == pytest.approx(found["verifier"], abs=0.01)


def test_too_few_sentences_are_refused():
    with pytest.raises(InputError, match="only 9 sentences for --support"):
        fit_support(*sentences(9, 1))


@given(st.randoms())
def test_an_edit_changes_the_claim_and_names_its_new_words(draw):
    claim = "The firm of Ada Berg was sold to Carl Dahl after 1984."
    change = edited(claim, f"{claim} In 1990, Eva Falk left.", draw)
    assert change.text != claim and all(word in change.text for word in change.words.split())
    assert edited("Rain.", "Rain.", Random(0)) is None


@pytest.mark.data
def test_no_pair_is_from_a_test_split_and_the_verifier_has_odds_for_some_of_each_class():
    pairs, known = list(SETS["ragtruth"]()), adapter_for().held_out
    assert {split_of(pair.group) for pair in pairs} == {"dev"}
    for found in pairs, list(SETS["written"]()):
        classes = Counter(pair.verdict == "supported" for pair in found if pair.key in known)
        assert min(classes[True], classes[False]) >= 10


@pytest.mark.data
@pytest.mark.slow
def test_fit_adds_a_support_head_and_keeps_the_others(cli, tmp_path):
    module, words = tiny.model(max_position_embeddings=1024), tiny.tokenizer(tiny.CHATML)
    for part in module, words:
        part.save_pretrained(tmp_path)
    old, new = (
        tiny.probe(module, words, tmp_path / "old.safetensors", grounding=0),
        tmp_path / "new.safetensors",
    )
    save_probe(replace(load_probe(old), training={"head": "linear"}, validation={"sets": {}}), old)
    options = "--risk-from", old, "--contexts", 0, "--limit", 100, "--out", new
    done = cli("fit", tmp_path, "--support", *options)
    assert done.status == 0, done.err
    before, after = load_probe(old), load_probe(new)
    assert {*after.heads} == {*before.heads, "support"} and after.joint
    assert after.calibration == before.calibration
    assert "joined" in done.out and "made by rule" in done.out
