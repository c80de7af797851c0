"""What a sentence claims, given what kind of text each clause is."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.conversation import converse
from groundling.support.citations import find_markers
from groundling.support.claims import Form, StatementReader
from groundling.text.sentences import sentence_spans

EMPTY = {"Hello", "I'm not sure", "I don't know", "ask me again", "The sizes are", "Hello Zorro"}
TITLES = {"Facts:", "The rooms are:", "The sizes are:", "do this:"}


def form(clause):
    if clause.endswith(":"):
        return Form.NOTHING if clause in TITLES else Form.STATEMENT
    if clause.strip(".!") in EMPTY:
        return Form.NOTHING
    if clause.startswith("Nothing on"):
        return Form.REFUSAL
    return Form.FRAGMENT if len(clause.split()) < 3 else Form.STATEMENT


def claims(question, answer):
    reader = StatementReader(question, {0: "Text."}, lambda _: False, form)
    found = (reader.read(answer[slice(*span)]).text for span in sentence_spans(answer))
    return [text for text in found if text]


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Hi", "Hello! I don't know. Shall I look?", []),
        ("Hi", "I'm not sure, but it has 82 beds.", ["It has 82 beds."]),
        ("Hi", "The inn is shut, so ask me again.", ["The inn is shut."]),
        ("Hi", "## Facts\n1. The inn is **very** [old](http://a.b) [1].", ["The inn is very old."]),
        ("Hi", "According to Document 1, the inn is old.", ["The inn is old."]),
        ("Hi", "| Room | Beds |\n|---|---|\n| Attic | 2 |", ["Attic: Beds is 2."]),
        (
            "Hi",
            "| Room | View |\n|---|---|\n| Attic | Roofs. A park too. |",
            ["Attic: View is Roofs.", "Attic: View is A park too."],
        ),
        ("Hi", "The B&amp;B skips `*.log` files.", ["The B&B skips *.log files."]),
        ("Hi", "Rose Inn is old. It has a bar.", ["Rose Inn is old.", "Rose Inn has a bar."]),
        ("Is there a lift?", "Yes.", ["There is a lift."]),
        ("Does the inn have a bar?", "No.", ["The inn does not have a bar."]),
        ("Who built Rose Inn?", "Jo Li", ["Jo Li built Rose Inn."]),
        ("What is the cost of a room?", "40.", ["The cost of a room is 40."]),
        (
            "List the sizes.",
            "The rooms are:\n- Big\n- Small",
            ["The rooms are: Big.", "The rooms are: Small."],
        ),
        ("List the sizes.", "The sizes are:\n- Big", ["The sizes: Big."]),
        ("Is there a lift?", "Yes, but it is shut on Sundays.", ["It is shut on Sundays."]),
        ("Hi", "Nothing on Zorro.", []),
        ("Hi", "## The inn is shut", ["The inn is shut"]),
        ("Hi", "The inn is shut today:", ["The inn is shut today"]),
        (
            "Which inns have a bar?",
            "The sizes are: 1. Rose 2. Oak",
            ["Rose have a bar.", "Oak have a bar."],
        ),
    ],
)
def test_claims(question, answer, expected):
    assert claims(question, answer) == expected


def test_a_new_name_is_never_passed_over():
    assert claims("Hi", "Hello Zorro") == [] != claims("Hi", "It was built by Zorro:")
    assert claims("Hi", "Did you know that it has 82 beds?")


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
def test_any_answer_to_any_question_gives_claims_with_words(question, answer):
    assert all(any(map(str.isalnum, claim)) for claim in claims(question, answer))
