"""Grounding and evidence with a real model and its shipped probe."""

import pytest
from helpers import SMALL

from groundling import Monitor

FERRY = "The ferry leaves at 06:40."
NOTES = [
    "The canteen is shut on Mondays. Sandwiches are sold at the kiosk.",
    "Visitors must wear a badge. Badges are handed out at the gate.",
    "The printer on the second floor is out of toner.",
    "Parking costs 3 euros a day. Bicycles are free.",
    "The annual report is due in March.",
    "Marta Silva has joined the legal team. She starts next week.",
    "The lift will be serviced on Friday.",
    "Please water the plants in the hall. They are drying out.",
    "The museum opens at 10:00.",
]
ASKED = "When does the ferry leave?"


@pytest.fixture(params=["head", "contrast"])
def scoring(request, small):
    return Monitor(small.model, small.tokenizer, grounding=request.param)


def quotes(sentence, documents):
    return [(e.document, documents[e.document][e.start : e.end]) for e in sentence.evidence]


def test_a_copied_time_stays_grounded_among_nine_notes(scoring):
    """The blank document keeps its number."""
    for documents in [FERRY], ["", *NOTES[:6], FERRY, *NOTES[6:]]:
        (sentence,) = scoring.check(ASKED, FERRY, context=documents, evidence=True).sentences
        assert sentence.grounding > 0.8
        assert quotes(sentence, documents) == [(documents.index(FERRY), FERRY)]


def test_each_sentence_has_its_own_source(scoring):
    text = f"{FERRY} The capital of France is Paris."
    prompt = f"{ASKED} What is the capital of France?"
    copied, known = scoring.check(prompt, text, context=[FERRY, NOTES[0]], evidence=True).sentences
    assert copied.grounding > 0.8 > 0.3 > known.grounding
    assert (len(copied.evidence), known.evidence) == (1, ())


def test_what_the_context_states_counts_even_if_the_model_knew_it(scoring):
    text = "The capital of France is Paris."
    documents = [f"{NOTES[0]} {text}"]
    answer = scoring.check("What is the capital of France?", text, context=documents, evidence=True)
    assert answer.sentences[0].grounding > 0.5
    assert quotes(answer.sentences[0], documents) == [(0, text)]


def test_a_sentence_that_only_sets_the_topic_is_no_evidence(small):
    context = "Nordlys AS was founded by Ingrid Vaule. The firm is based in Tromsø."
    answer = small.check(
        "Who is the CFO?", "The CFO is Lars Hansen.", context=context, evidence=True
    )
    assert answer.sentences[0].grounding < 0.5
    assert answer.sentences[0].evidence == ()


def test_a_fact_stated_twice_is_found_twice(small):
    documents = [f"{NOTES[0]} {FERRY}", f"Remember that the ferry goes at 06:40. {NOTES[1]}"]
    (sentence,) = small.check(ASKED, FERRY, context=documents, evidence=True).sentences
    assert sorted(span.document for span in sentence.evidence) == [0, 1]
    assert all("06:40" in quote for _, quote in quotes(sentence, documents))


@pytest.mark.model
def test_the_terminal_shows_both_axes_and_quotes_the_evidence(cli, tmp_path):
    (notes := tmp_path / "notes.txt").write_text(f"{NOTES[0]}\n{FERRY}\n")
    flags = ["--context", notes, "--model", SMALL, "--max-new-tokens", 14, "--evidence"]
    done = cli("ask", ASKED, *flags)
    assert "% from the context)" in done.out
    assert f"notes.txt, line 2: {FERRY}" in done.out
