"""Documents leave a prompt where it quotes them, and nowhere else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.conversation import converse

QUESTION = "Is 14 plus 4 equal to 4?"


def contents(conversation):
    return [message["content"] for message in conversation.messages]


def test_a_short_tool_result_stays_in_the_question():
    asked = converse([{"role": "user", "content": QUESTION}, {"role": "tool", "content": "4"}])
    assert contents(asked.keeping([])) == [QUESTION, ""]
    assert asked.question == QUESTION
    assert asked.holds("4") and not asked.holds("14")


def test_a_short_document_is_added_though_the_question_has_its_text():
    asked = converse(QUESTION, "4")
    assert asked.for_completion() == f"Context:\n4\n\n{QUESTION}"
    assert asked.keeping([]).for_completion() == QUESTION


@pytest.mark.parametrize("frame", ["Result: {}\n", "<doc>{}</doc> ", "Notes\n{}\n\n"])
def test_a_short_document_goes_where_it_is_set_apart(frame):
    asked = converse(frame.format("4") + QUESTION, "4")
    assert not asked.unplaced
    assert contents(asked.keeping([])) == [frame.format("") + QUESTION]


@given(st.integers(0, len(QUESTION) - 2), st.integers(1, 12), st.booleans())
def test_no_piece_of_a_question_deletes_itself(start, size, as_tool):
    piece, user = QUESTION[:-1][start : start + size], {"role": "user", "content": QUESTION}
    result = {"role": "tool", "content": piece}
    assert (converse([user, result]) if as_tool else converse([user], piece)).question == QUESTION
