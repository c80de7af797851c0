"""A sentence is read as written, after what it follows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.conversation import converse
from groundling.support.citations import find_markers
from groundling.support.claims import ClaimReader
from groundling.text.sentences import sentence_spans


def claims(question, answer, earlier=""):
    reader = ClaimReader(earlier, question, {0: "Text."})
    return [reader.read(answer[slice(*span)]) for span in sentence_spans(answer)]


@pytest.mark.parametrize(
    ("answer", "text", "lead"),
    [
        ("Yes.", "Yes.", "It is old. Why?"),
        ("The inn is shut. It has a bar.", "It has a bar.", "It is old. Why? The inn is shut."),
        ("## Facts\n1. It is **very** old [1].", "It is very old .", "It is old. Why? Facts"),
        ("Rooms: 1. Big 2. Small", "Small", "It is old. Why? Rooms:"),
        ("It has 9 beds. So. It has 9 beds.", "It has 9 beds.", "It is old. Why? So."),
        ("Rooms:\n- Big\n- Small", "Small", "It is old. Why? Rooms:"),
        ("| A | B |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |", "| 3 | 4 |", "| A | B |"),
        ("```sh\nmake -j\n```", "make -j", "It is old. Why?"),
        ("It is `2**8`.", "It is 2**8 .", "It is old. Why?"),
    ],
)
def test_the_last_claim_and_its_lead(answer, text, lead):
    claim = claims("Why?", answer, earlier="It is old.")[-1]
    assert (" ".join(claim.text.split()), claim.lead) == (text, lead)


def test_a_power_is_no_citation():
    assert find_markers("It has 40 m<sup>2</sup>, or 10<sup>3</sup> tiles.", {0: "", 1: ""}) == []


@pytest.mark.parametrize(
    ("marker", "documents"),
    [
        ("[1]", (0,)),
        ("[1, 3]", (0, 2)),
        ("[2]", (None,)),
        ("[^3]", (2,)),
        ("[doc1]", (0,)),
        ("(Source: Document 3)", (2,)),
        ("(passages 1 and 3)", (0, 2)),
        ("[ID:0]", (0,)),
        ("[ID: 1]", (None,)),
        ("##2$$", (2,)),
        ("<sup>3</sup>", (2,)),
        ("<sup>[1,3]</sup>", (0, 2)),
        ("【4:0†source】", (0,)),
        ("【3†source】", (2,)),
        ("[FAQ.md]", (2,)),
        ("(Source: faq.md)", (2,)),
        ("(Source: a friend)", (None,)),
    ],
)
def test_a_marker_names_a_document_by_place_or_by_name(marker, documents):
    numbered = converse("Hi", ["One.", "", {"text": "Three.", "source": "faq.md"}]).numbered
    (found,) = find_markers(text := f"It is old (1850) {marker}.", numbered)
    assert (text[found.start : found.end], found.documents) == (marker, documents)


WORDS = [
    *" \n.,:;?|*#-()[]1",
    "Yes",
    "No",
    "It",
    "is",
    "does",
    "who",
    "how",
    "many",
    "the",
    "of",
    "Hello",
    "[1]",
]
TEXTS = st.lists(st.sampled_from(WORDS)).map(" ".join)


@given(TEXTS, TEXTS)
def test_a_claim_keeps_every_character_of_its_sentence_in_place_or_blanks_it(question, answer):
    for span, claim in zip(sentence_spans(answer), claims(question, answer), strict=True):
        assert all(
            new in (old, " ") for new, old in zip(claim.text, answer[slice(*span)], strict=True)
        )


def test_an_earlier_turn_that_says_the_same_is_no_part_of_the_lead():
    reader = ClaimReader("I checked the boat. The deposit is 150 euros.", "Are you sure?", {})
    assert reader.read("The deposit is 150 euros.").lead == "I checked the boat. Are you sure?"
