"""Texts are cut into passages, which keep their meaning under those that they stand under."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.support.index import WINDOW, EvidenceIndex, EvidenceSource
from groundling.support.passages import LONGEST, passages_of


def told(text):
    """Each passage after all that it stands under, with the text that it points to."""
    index = EvidenceIndex([EvidenceSource(0, text)])
    return {
        " ".join(index.passages[up].text for up in [*index.lineage(at)][::-1]): text[
            p.start : p.end
        ]
        for at, p in enumerate(index.passages)
    }


@pytest.mark.parametrize(
    "table",
    [
        "| Plan | Fee |\n|:--|--:|\n| Solo | $9 |\n| Duo | $15 |",
        "Plan | Fee\r\nSolo | $9\r\nDuo | $15\r\n",
        "Plan\tFee\nSolo\t$9\nDuo\t$15",
        "<table><tr><th>Plan</th><th>Fee</th></tr><tr><td><b>Duo</b></td><td>&#36;15</td></tr></table>",
    ],
)
def test_a_row_comes_with_its_headers(table):
    row = told(f"Our prices.\n\n{table}")["Plan: Duo; Fee: $15."]
    assert "Duo" in row and "Solo" not in row


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_value_comes_with_its_path_and_what_names_its_object(indent):
    rooms = [{"id": "a1", "seaView": False}, {"id": "a2", "seaView": True}]
    record = {"name": "Alba", "rooms": rooms, "pool": {"depth_m": 1.50}}
    found = told(f"Result: {json.dumps(record, indent=indent)}")
    assert found["Result: name: Alba. rooms: id: a1. seaView: false."] == '"seaView": false'
    assert found["Result: name: Alba. rooms: id: a2. seaView: true."] == '"seaView": true'
    assert found["Result: name: Alba. pool: depth_m: 1.5."] == '"depth_m": 1.5'


def test_an_item_comes_with_its_headings_and_its_lead_in():
    found = told(
        "# Inn\n## Spa\nGuests get:\n- a **robe**\n\nIt shuts at six.\n## Bar\nIt is open."
    )
    assert found["Inn: Spa: Guests get: a robe."] == "- a **robe**"
    assert {"Inn: Spa: It shuts at six.", "Inn: Bar: It is open."} <= found.keys()


def test_a_comment_in_code_is_no_heading():
    assert "Setup: Then log in." in told("# Setup\n```sh\n# as root\nmake\n```\nThen log in.")


def test_a_result_stands_under_its_own_call():
    calls = [EvidenceSource(n, f'cancel {{"order": "A{n}"}}', "call") for n in (0, 1)]
    index = EvidenceIndex([*calls, EvidenceSource(2, '{"ok": false}', "tool", call=0)])
    assert [index.passages[at].text for at in index.lineage(len(index.passages) - 1)] == [
        "ok: false.",
        "The result was:",
        "The assistant called cancel with order: A0.",
    ]


def test_a_window_has_whole_sections_with_the_claims_words_and_the_users_last():
    rooms = [f"## Room {n}\n" + f"It has {n} lamps. " * 20 for n in range(300)]
    sources = [EvidenceSource(0, "\n".join(rooms)), EvidenceSource(1, "Thanks.", "user")]
    index = EvidenceIndex(sources)
    window = index.window("Room 217 has a lamp.", "", None)
    texts = [index.passages[at].text for section in window for at in section.places]
    assert texts.count("It has 217 lamps.") == 20 and {"Room 217:", "Thanks."} <= {*texts}
    assert sum(map(index.size, window)) < 1.5 * WINDOW
    assert [index.sources[s.places[0]].number for s in index.window("Lamps.", "", {1})] == [1]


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
def test_any_document_gives_passages_inside_it(text):
    for place, each in enumerate(passages_of(text)):
        assert each.under is None or each.under < place
        assert 0 <= each.start < each.end <= len(text)
        assert each.text.encode()


@pytest.mark.parametrize(
    "text", ["word " * 3000, "x" * 9000, "[" * 3000, '{"a":' * 900 + "1" + "}" * 900]
)
def test_long_or_deep_text_is_cut_into_parts_and_none_is_lost(text):
    found = passages_of(text)
    assert all(len(each.text) <= LONGEST + 1 for each in found)
    assert sum(c.isalpha() for each in found for c in each.text) == sum(map(str.isalpha, text))
