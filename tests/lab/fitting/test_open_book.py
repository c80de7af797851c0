"""Cases with a document, made from a corpus by rule, and what is kept out of training."""

from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from groundling.files.corpus import Article
from groundling.lab.data.pararel import BENCH_RELATIONS, FactQuestion, load_questions
from groundling.lab.data.xquad import load_xquad
from groundling.lab.fitting.datasets import cloze
from groundling.lab.fitting.datasets.entities import passages
from groundling.lab.fitting.datasets.examples import Example, reread
from groundling.lab.fitting.datasets.open_book import (
    ANSWERS,
    COPIES,
    has_details,
    label_open_book,
    plan,
)
from groundling.lab.fitting.datasets.overlap import without_bench
from groundling.text.matching import holds_answer

(MILL,) = passages(
    [
        Article(
            "Korn Mill",
            "Korn Mill is a water mill. The large wheel was installed by Ada Brandt. "
            "The slate roof was replaced in 1832. The heavy stones were quarried in Norway. "
            "The owners employed 14 millers during the harvest. "
            "The wooden sluice was designed by Tom Vale. The grain store was closed in 1961.",
        )
    ]
)
FACT = FactQuestion("P36", "What is the capital of France?", "", ("Paris",))


def test_details_are_found_with_their_kinds():
    assert [(detail.text, detail.kind) for detail in cloze.details(MILL)] == [
        ("Ada Brandt", cloze.NAME),
        ("1832", cloze.YEAR),
        ("Norway", cloze.NAME),
        ("14", cloze.COUNT),
        ("Tom Vale", cloze.NAME),
        ("1961", cloze.YEAR),
    ]
    assert has_details(MILL)


def test_a_question_asks_for_the_kind_of_its_detail():
    asked = [cloze.question(detail, Random(1)) for detail in cloze.details(MILL)]
    assert asked[0].startswith("Who was the ")
    assert asked[1].startswith(("When was the ", "In what year was the "))
    assert asked[2].startswith("Where were the ")
    assert asked[3].startswith("How many millers did the owners employ")


@given(st.integers(0, 10_000))
def test_planned_cases_are_labelled_truly(seed):
    cases = plan([MILL], [FACT], seed)
    assert cases == plan([MILL], [FACT], seed)
    assert {case.group for case in cases} == {MILL.group}
    for case in cases:
        if case.source == ANSWERS:
            assert not holds_answer(case.prompt, case.truth)
    copies = [case for case in cases if case.source == COPIES]
    for faithful, miscopied in zip(copies[::2], copies[1::2], strict=True):
        (truth,) = faithful.truth
        assert (faithful.wrong, miscopied.wrong) == (False, True)
        assert truth in faithful.documents[0]
        assert truth not in miscopied.text
        before, after = faithful.text.split(truth)
        assert miscopied.text.startswith(before) and miscopied.text.endswith(after)


def test_some_questions_lose_their_evidence():
    asked = [c for seed in range(20) for c in plan([MILL], [], seed) if c.source == ANSWERS]
    assert 0.05 < sum(c.truth[0] not in c.documents[0] for c in asked) / len(asked) < 0.25


@given(st.text("AaZz .,()19'", max_size=60), st.sampled_from(["", "Mill (film)"]))
def test_any_passage_can_be_rewritten(noise, title):
    for passage in passages([Article(title, f"{MILL.text} The {noise} was built by {noise}")]):
        for detail in cloze.details(passage):
            assert cloze.question(detail, Random(0)).endswith("?")
            assert cloze.statements(detail, "Zora", Random(0))[1].count("Zora") == 1


@pytest.mark.parametrize("name", ["small", "gpt2"])
@pytest.mark.model
def test_written_and_scripted_cases_have_the_states_of_a_plain_pass(name, request):
    model = request.getfixturevalue(name)._model
    labelled = label_open_book(model, [MILL], [FACT], [8], seed=0)
    planned = [case.text for case in plan([MILL], [FACT], 0) if case.source == COPIES]
    assert [e.text.strip() for e, _ in labelled if e.source == COPIES] == planned
    chosen = [next(pair for pair in labelled if pair[0].source == s) for s in (ANSWERS, COPIES)]
    assert chosen[0][0].wrong != holds_answer(chosen[0][0].text, chosen[0][0].truth)
    again = reread(model, [example for example, _ in chosen], [8])
    for (_, written), (_, read) in zip(chosen, again, strict=True):
        torch.testing.assert_close(written.states, read.states, rtol=1e-3, atol=1e-2)
        torch.testing.assert_close(written.uncertainty, read.uncertainty, rtol=1e-3, atol=1e-2)


@pytest.mark.data
def test_what_the_bench_asks_about_is_not_trained_on():
    titles = [
        load_questions(BENCH_RELATIONS)[0].subject,
        load_xquad(test=True)[0].title.replace("_", " "),
        "Korn Mill",
    ]
    labelled = [(Example("continuations", t, "", "", "", [], [], False), None) for t in titles]
    assert without_bench(labelled, articles=True, questions=True) == labelled[2:]
    assert without_bench(labelled, articles=False, questions=False) == labelled
