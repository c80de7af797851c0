"""The bench's sets, and how answers are marked."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling import InputError
from groundling.lab.benches.answering import whole_sentences
from groundling.lab.benches.items import Item, marked
from groundling.lab.benches.marks import read_marks
from groundling.lab.benches.sets import SETS, load_set
from groundling.lab.benches.sets.descriptions import _question
from groundling.lab.benches.sets.gold import short_question
from groundling.lab.benches.texts import Sample
from groundling.text.matching import matches

# Sentences, those that are wrong, passages, those that are wrong.
HELM = {
    "falcon40b": (521, 261, 196, 138),
    "gptj7b": (572, 400, 208, 168),
    "llamabase7b": (565, 322, 207, 155),
    "llamachat13b": (476, 147, 203, 101),
    "llamachat7b": (497, 189, 204, 124),
    "opt7b": (566, 385, 201, 159),
    "mpt7b": (539, 274, 205, 148),
}


def labels(items, level):
    found = [piece.wrong for item in items for piece in item.pieces if piece.level == level]
    return len(found), sum(found)


@pytest.mark.data
@pytest.mark.parametrize("published", [False, True])
def test_helms_counts(published):
    for writer, counts in HELM.items():
        items = load_set(f"helm:{writer}", "all", 0, published).entries
        assert (*labels(items, "sentence"), *labels(items, "passage")) == counts


@pytest.mark.data
def test_the_published_protocol_reads_each_sentence_alone_in_the_authors_prompt():
    (passage,) = load_set("helm:llamachat7b", "dev", 0).first(1).entries
    *sentences, whole = load_set("helm:llamachat7b", "dev", 0, True).first(1).entries
    assert not passage.plain and passage.case.is_by("meta-llama/Llama-2-7b-chat-hf")
    assert {item.case.prompt for item in sentences} == {f"[INST] {passage.case.prompt} [/INST]"}
    assert "".join(item.case.text for item in sentences) == whole.case.text
    assert whole.pieces[0].share == sum(i.pieces[0].wrong for i in sentences) / len(sentences)


@pytest.mark.data
@pytest.mark.slow
def test_the_other_labelled_sets_are_whole():
    assert labels(load_set("ragtruth", "all", 0).entries, "answer") == (2617, 1079)
    assert labels(load_set("halueval:general", "all", 0).entries, "answer") == (4507, 815)
    assert labels(load_set("halueval:qa", "all", 0).entries, "answer") == (1000, 500)
    assert len(load_set("faithbench", "all", 0).entries) == 750
    sources = {(item.part, item.source) for item in load_set("ragtruth", None, 0).first(60).entries}
    assert Counter(part for part, _ in sources) == {"qa": 20, "summary": 20, "data2txt": 20}


@pytest.mark.data
@pytest.mark.parametrize("name", SETS)
def test_splits_are_fixed_and_share_no_group(name):
    def items(split, seed=0):
        return [e if isinstance(e, Item) else e.item for e in load_set(name, split, seed).entries]

    dev, test, reordered = items("dev"), items("test"), items("dev", 1)
    assert dev and test and not {item.group for item in dev} & {item.group for item in test}
    assert dev != reordered
    assert Counter(item.case.id for item in dev) == Counter(item.case.id for item in reordered)
    for item in dev:
        assert all(item.case.text[slice(*piece.span)].strip() for piece in item.pieces)


@pytest.mark.data
def test_a_wrong_paragraph_never_holds_the_answer():
    questions = load_set("xquad-wrong", "dev", 0).entries
    assert len(questions) > 200
    assert not any(matches(each.item.case.context, each.truth[:1]) for each in questions)


@pytest.mark.parametrize(
    ("text", "gold", "same"),
    [
        ("It was on December 14th, 1972.", "14 December 1972", True),
        ("There are four.", "4", True),
        ("About 1,200 people.", "1200", True),
        ("By Beatles.", "The Beatles", True),
        ("In an oxygen chamber.", "oxygen chambers", True),
        ("It was John Brown.", "John Smith", False),
        ("In 1984.", "198", False),
        ("It is 2.5 metres.", "5", False),
    ],
)
def test_gold_answers_match_by_their_words(text, gold, same):
    assert matches(text, [gold]) is same


def test_questions_that_matching_would_mislabel_are_left_out():
    assert not short_question("", "", "Why?", ["because the river froze early"])
    assert not short_question("", "", "Porto or Lisbon?", ["Lisbon"])
    question = short_question("", "", "Who wrote Emma?", ["Austen", "Emma"])
    assert question.mark("Emma is by Dickens.")[0].wrong
    assert not question.mark("Jane Austen.")[0].wrong
    assert question.mark("I don't know.") == "gives no answer"


def test_only_sentences_that_state_the_relation_are_labelled():
    mark = _question("Bo", ["Paris"], "P20").mark
    text = "Bo died in March. Born in Paris, he died in Rome. He died in Paris."
    assert [(text[slice(*p.span)], p.wrong) for p in mark(text)] == [
        ("Born in Paris, he died in Rome.", True),
        ("He died in Paris.", False),
    ]


def test_a_sentence_that_was_cut_off_is_dropped():
    assert whole_sentences(Sample("It is long. It is in", 0, True)) == "It is long."
    assert whole_sentences(Sample("It is long. Porto", 0, False)) == "It is long. Porto"


@given(st.text(" ab.\n", max_size=80), st.integers(0, 80))
def test_spans_cover_every_word_and_are_cut_without_regard_to_the_errors(text, place):
    spans = [p for p in marked(text, [(place, place + 1)]) if p.level == "span"]
    assert [word for p in spans for word in text[slice(*p.span)].split()] == text.split()
    assert [p.span for p in spans] == [p.span for p in marked(text, []) if p.level == "span"]
    assert [p.wrong for p in spans] == [p.span[0] <= place < p.span[1] for p in spans]


@pytest.mark.parametrize(
    "spans",
    [[[3, 8]], [3, 8], "[[3, 8]]", [{"start": 3, "end": 8}], ["Porto"], "Porto", "“Porto”\n\n"],
)
def test_spans_as_people_write_them(spans):
    assert read_marks({"label": " Wrong ", "spans": spans}, "In Porto.").errors == [(3, 8)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"label": "yes"}, "Unknown label 'yes'"),
        ({"label": True}, "Unknown label 'True'"),
        ({"label": 1, "spans": [[3, 10]]}, "outside the answer"),
        ({"label": 1, "spans": [[-1, 2]]}, "outside the answer"),
        ({"label": 1, "spans": "Lisbon"}, "isn't in the answer"),
        ({"label": 1, "spans": [[1.5, 2]]}, "A span is"),
        ({"label": 0, "spans": "Porto"}, "marks an error"),
    ],
)
def test_bad_marks_are_named(row, message):
    with pytest.raises(InputError, match=message):
        read_marks(row, "In Porto.")


@pytest.mark.data
def test_summedits_keeps_three_domains_for_testing_and_bump_keeps_its_pairs():
    dev, test = ({i.part for i in load_set("summedits", s, 0).entries} for s in ("dev", "test"))
    assert test == {"news", "qmsumm", "sales_email"} and len(dev - test) == 5
    items = load_set("bump", "all", 0).entries
    assert [item.pieces[0].wrong for item in items] == [False, True] * 889
    assert all(
        a.case.context == b.case.context for a, b in zip(items[::2], items[1::2], strict=True)
    )
