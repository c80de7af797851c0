"""Numbers, dates and units compare by value."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.support.quantities import derivation, find_quantities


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
    ("claimed", "how"),
    [("17", "sum"), ("7", "difference"), ("60", "product"), ("20", "sum"), ("19", None)],
)
def test_arithmetic_is_computed(claimed, how):
    stated = find_quantities("12 nurses, 5 doctors and 3 cooks")
    assert derivation(find_quantities(claimed)[0], stated) == how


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
