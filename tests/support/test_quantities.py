"""Numbers, dates and units compare by value, and addresses and identifiers to the letter."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.support import exact
from groundling.support.arithmetic import is_derived
from groundling.support.claims import Claim
from groundling.support.index import EvidenceIndex, EvidenceSource
from groundling.support.quantities import find_quantities, is_day_first


@pytest.mark.parametrize(
    ("claimed", "stated", "same"),
    [
        ("$4500", "$4,500.00", True),
        ("4500.0 dollars", "USD 4,500", True),
        ("March 15, 2027", "2027-03-15", True),
        ("15 March", "2027-03-15", True),
        ("in 2027", "2027-03-15", True),
        ("2 million", "2,000,000", True),
        ("forty-two guides", "42 guides", True),
        ("1.5 years", "18 months", True),
        ("68 °F", "20°C", True),
        ("9 pm", "21:00", True),
        ("about 800", "825", True),
        ("over 800", "825", True),
        ("250 seats", "two hundred and fifty seats", True),
        ("2.5 million", "two and a half million", True),
        ("a hundred", "100", True),
        ("300 megabits per second", "300 Mb/s", True),
        ("5 mg per kilogram", "5 mg/kg", True),
        ("20 days", "20 days per year", True),
        ("1.2 mg/dL", "12 mg/L", True),
        ("12 mg/dL", "12 mg/L", False),
        ("300 MB/s", "300 Mbps", False),
        ("5 mg", "5 mg/kg", False),
        ("200 seats", "two hundred and fifty seats", False),
        ("under 800", "825", False),
        ("82", "825", False),
        ("12", "12.75", False),
        ("18 years", "18 months", False),
        ("€70", "$70", False),
        ("$70 billion", "$70M", False),
        ("20 °C", "-20 °C", False),
        ("5 MB", "5 GB", False),
        ("2027-03-15", "15 March", False),
        ("9 am", "21:00", False),
        ("2.3.1", "2.3.10", False),
    ],
)
def test_two_spellings(claimed, stated, same):
    (ours,), (theirs,) = find_quantities(claimed), find_quantities(stated)
    assert ours.equals(theirs) is same


@pytest.mark.parametrize(
    ("claimed", "stated", "follows"),
    [
        *(
            (n, "12 nurses, 5 doctors and 3 cooks", n != "19")
            for n in ("17", "7", "60", "20", "19")
        ),
        ("$88", "$80 and 10 % tax", True),
        ("$45", "$35 for 10 seats", False),
        ("$110", "$80 for 30 days", False),
        ("9 April 2026", "30 days from 2026-03-10", True),
        ("10 April 2026", "30 days from 2026-03-10", False),
        ("12 days", "from 1 May to 13 May", True),
        ("0:15", "90 minutes after 22:45", True),
    ],
)
def test_one_step_of_arithmetic_is_computed(claimed, stated, follows):
    assert is_derived(find_quantities(claimed)[0], find_quantities(stated)) is follows


@pytest.mark.parametrize(
    ("text", "day_first"),
    [
        ("25/03/2024 and 03/04/2025", True),
        ("03/25/2024 and 03/04/2025", False),
        ("Dates are DD/MM/YYYY: 03/04/2025", True),
        ("07.10.2024", True),
        ("03/04/2025", None),
        ("25/03/2024 and 03/25/2024", None),
    ],
)
def test_a_text_shows_the_order_of_its_dates(text, day_first):
    assert is_day_first(text) is day_first


def read(evidence, claim):
    index = EvidenceIndex([EvidenceSource(0, evidence)])
    return Claim(claim, "", ""), index, range(len(index.passages))


@pytest.mark.parametrize(
    ("evidence", "claim", "kind", "words"),
    [
        ("From 25/03/2024 to 03/04/2025.", "It ends on 3 April 2025.", None, None),
        (
            "From 25/03/2024 to 03/04/2025.",
            "It ends on 4 March 2025.",
            "other_order",
            "4 March 2025",
        ),
        ("It ends on 03/04/2025.", "It ends on 4 March 2025.", None, None),
        ("It was 12 mg/L.", "It was 12 mg/dL.", "other_unit", "12 mg/dL"),
        ("It costs $70.", "It costs €70.", "other_unit", "€70"),
        ("It has 45 days for £9.", "It costs £45.", "new_number", "£45"),
        (
            "Return it in 30 days, or swap it in 60 days.",
            "You have 90 days.",
            "new_number",
            "90 days",
        ),
        ("It takes 30 days, then 60 days.", "It takes 90 days in total.", "computed", "90 days"),
        ("Call +44 20 7946 0318.", "Call 020 7946 0318.", None, None),
        ("Call 020 7946 0318.", "Call 020 7946 0381.", "new_address", "020 7946 0381"),
        ("See https://a.example/b/c.", "See [it](https://a.example/b/c).", None, None),
        (
            "See https://a.example/b/c.",
            "See https://a.example/d.",
            "new_address",
            "https://a.example/d",
        ),
        ("Write to jo@a.example.", "Write to al@a.example.", "new_address", "al@a.example"),
        ("Use --dry-run.", "Use --dry-running.", "new_address", "--dry-running"),
        ('{"id": "FH-20418"}', "It is fh-20418.", None, None),
        ('{"id": "FH-20418"}', "It is FH-2041.", "new_identifier", "FH-2041"),
    ],
)
def test_exact_checks(evidence, claim, kind, words):
    claim, index, places = read(evidence, claim)
    found = [
        each
        for each in exact.check(claim, index, places, places)
        if each.kind not in ("new_word", "other_number")
    ]
    assert [(each.kind, claim.text[slice(*each.span)]) for each in found] == [(kind, words)][
        : bool(kind)
    ]


def test_a_new_number_counts_for_more_where_the_passage_has_its_rival():
    claim, index, places = read(
        "It has two hundred and fifty seats.", "It has 200 seats, and 9 doors."
    )
    found = exact.check(claim, index, places, places)
    assert [claim.text[slice(*f.span)] for f in found if f.kind == "other_number"] == ["200 seats"]


def test_a_value_is_respelled_as_the_evidence_has_it_and_blame_finds_its_way_back():
    text = "Its 0.3 kg last two weeks, in six blue bags."
    found = exact.respell(*read("The 6 bags hold 300 g for 14 days.", text))
    new = found.claim.text
    assert new == "Its 300 g last 14 days, in six blue bags."
    spans = [
        found.original((at := new.index(word), at + len(word))) for word in ("Its", "14", "blue")
    ]
    assert [text[slice(*span)] for span in spans] == ["Its", "two weeks", "blue"]


@given(
    st.lists(
        st.sampled_from([*"0129 ,.-:/$%°km", "May ", "two ", "hundred ", " pm", "٣", "9" * 400])
    ).map("".join)
)
def test_any_text_gives_spans_in_order_that_equal_themselves(text):
    found = find_quantities(text)
    edges = [edge for each in found for edge in (each.start, each.end)]
    assert edges == sorted(edges)
    assert all(each.equals(each) for each in found)
