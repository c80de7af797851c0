"""Documents are cut into excerpts that make sense alone."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.support.excerpts import LONGEST, excerpts_of


def told(text):
    return {(e.title, e.text): text[e.start : e.end] for e in excerpts_of(0, text)}


@pytest.mark.parametrize(
    "table",
    [
        "| Plan | Fee |\n|:--|--:|\n| Solo | $9 |\n| Duo | $15 |",
        "Plan | Fee\r\nSolo | $9\r\nDuo | $15\r\n",
        "Plan\tFee\nSolo\t$9\nDuo\t$15",
        "<table><tr><th>Plan</th><th>Fee</th></tr><tr><td><b>Duo</b></td><td>&#36;15</td></tr></table>",
    ],
)
def test_a_cell_comes_with_its_header_and_points_to_its_row(table):
    row = told(f"Our prices.\n\n{table}")["Plan Duo", "Fee is $15."]
    assert "Duo" in row and "Solo" not in row


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_value_comes_with_its_path(indent):
    record = {"name": "Alba", "rooms": [{"id": "a1", "seaView": False}], "pool": {"depth_m": 1.5}}
    found = told(f"Result: {json.dumps(record, indent=indent)}")
    assert found["rooms id a1", "not sea view."] == '"seaView": false'
    assert found["Alba", "pool depth m: 1.5."] == '"depth_m": 1.5'


def test_an_item_comes_with_its_heading_and_its_lead_in():
    found = told("## Spa\nGuests get:\n- a **robe**\n\nIt shuts at six.")
    assert found["Spa, Guests get", "a robe"] == "- a **robe**"
    assert ("Spa", "It shuts at six.") in found


def test_a_comment_in_code_is_no_heading():
    assert ("Setup", "Then log in.") in told("# Setup\n```sh\n# as root\nmake\n```\nThen log in.")


PARTS = [
    *'{}[]":,|\t\n -#é\x00',
    "<table>",
    "</table>",
    "<tr><td>",
    "</td></tr>",
    "word",
    "1",
    "</p>",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.lists(st.sampled_from(PARTS)).map("".join) | VALUES.map(json.dumps))
def test_any_document_gives_excerpts_inside_it(text):
    for each in excerpts_of(0, text):
        assert 0 <= each.start < each.end <= len(text)
        assert each.text.encode()


@pytest.mark.parametrize(
    "text", ["word " * 3000, "x" * 9000, "[" * 3000, '{"a":' * 900 + "1" + "}" * 900]
)
def test_long_or_deep_text_is_cut_into_parts_and_none_is_lost(text):
    found = excerpts_of(0, text)
    assert all(len(each.text) <= LONGEST for each in found)
    assert sum(c.isalpha() for each in found for c in each.text) == sum(map(str.isalpha, text))
