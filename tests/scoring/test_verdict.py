"""When a whole answer is flagged."""

from hypothesis import given
from hypothesis import strategies as st

from groundling import Sentence, Support
from groundling.probes.heads import ANSWER_LENGTHS, Calibration
from groundling.scoring.verdict import answer_verdict

LAX = Calibration("lax", 1, 0, 0.1, 0.9999, [99.0] * len(ANSWER_LENGTHS))
STRICT = Calibration("strict", 1, 0, 0.1, 0.1, [0.1] * len(ANSWER_LENGTHS))


def sentence(risk, is_judged=False):
    support = Support("supported", 1 - risk, ()) if is_judged else None
    return Sentence("So.", 0, 3, risk, False, support=support)


@given(st.lists(st.builds(sentence, st.floats(0, 1), st.booleans()), max_size=40))
def test_an_answer_that_reads_as_certainly_wrong_is_flagged(sentences):
    risk, flagged = answer_verdict(sentences, LAX, LAX, None)
    assert flagged == (risk >= 0.995)
    assert flagged or f"{risk:.2f}" != "1.00"


def test_an_unchecked_sentence_flags_its_answer_at_any_threshold():
    sentences = [sentence(0.0), sentence(0.0).as_unchecked("language")]
    assert answer_verdict(sentences, LAX, LAX, 1.0)[1]


def test_each_sentence_is_held_against_the_levels_of_what_scored_it():
    sentences = [sentence(0.5, is_judged=True), sentence(0.01)]
    assert answer_verdict(sentences, LAX, STRICT, None)[1]
    assert not answer_verdict(sentences, STRICT, LAX, None)[1]
