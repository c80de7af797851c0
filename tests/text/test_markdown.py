"""A line's markers and text, and a document's tables and code."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.text.markdown import Line, plain_text, read_line, row_cells, sections


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("## Fees ##", Line("Fees", is_heading=True)),
        ("> 1. A *red* [lamp](http://a.b/(c))", Line("A red lamp", is_item=True)),
        ("__Fees__:", Line("Fees:", is_bold=True)),
        ("**Fees** and **rates**", Line("Fees and rates")),
        ("**It is red.", Line("It is red.")),
        (r"R&amp;D uses snake\_case", Line("R&D uses snake_case")),
        ("Skip `*.log` and `__init__`", Line("Skip *.log and __init__")),
    ],
)
def test_a_line_loses_its_markup(line, expected):
    assert read_line(line) == expected


@pytest.mark.parametrize("line", [">5 mg", "1990. Then", "40.", "2*3*4", "-5 °C", "#1 in sales"])
def test_a_figure_is_not_markup(line):
    assert read_line(line) == Line(line)


def test_evidence_keeps_addresses_and_struck_text():
    text = "[Pay](http://a.b) ~~$9~~ $7"
    assert plain_text(text, as_evidence=True) == "Pay (http://a.b) ~~$9~~ $7"


def test_a_cell_may_hold_an_escaped_bar():
    assert row_cells(r"| **a** | | b \| c |") == ["a", "", "b | c"]


def test_a_table_ends_at_its_last_row_and_none_is_read_in_code():
    table, code = "| A | B |\n|---|---|\n| 1 | 2 |", "```\n| C |\n|---|\n```\n"
    document = f"Intro.\n\n{table}\nProse.\n\n{code}"
    found = {document[each.start : each.end]: each for each in sections(document)}
    assert [row.cells for row in found[table].rows] == [["A", "B"], ["1", "2"]]
    assert found[code].is_code and not found[code].rows


PARTS = [*"\n\r\t\x00\u2028 >-|*a", "```", "|a|b|\n", "|-|-|\n", "1. "]


@given(st.lists(st.sampled_from(PARTS)).map("".join))
def test_sections_cover_any_document(document):
    found = list(sections(document))
    assert (found[0].start, found[-1].end) == (0, len(document))
    assert all(one.start <= one.end == other.start for one, other in pairwise(found))
