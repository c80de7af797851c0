"""What risk is read from: the role of each word, where the context has it, and which head."""

import math

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from groundling import Monitor
from groundling.probes.features import claims, overlap
from groundling.probes.features.claims import Claims, Role
from groundling.probes.features.overlap import Overlap
from groundling.text.places import WordPlaces, stem
from groundling.text.words import Sources

MILL = (
    "The mill was built by Ada Korn in 1832. It ground rye for the whole valley. "
    "Much later, a storm wrecked the old bridge, which Tom Vale had designed in 1790."
)


def follow(pieces, prompt="Who built the mill?", documents=(), uncertainty=(0.5, 1.0)):
    """The claims after each token, and its signals."""
    found = Claims(Sources(documents, prompt))
    for piece in pieces:
        yield found, found.push(piece, *uncertainty)


def backing(answer, prompt="Who built the mill?"):
    """The context head's own signals at each word."""
    sources = Sources([MILL], prompt)
    found = Claims(sources)
    backed, signals = Overlap(sources, found), {}
    for piece in [f" {word}" for word in answer.split()]:
        found.push(piece, 0.1, 0.5)
        signals[piece.strip()] = backed._word(found.claim, 0.0, False) if found.claim else None
    return signals


def test_each_word_has_a_role():
    pieces = ["Well", ",", " Reports", " say", " Ad", "a", " built", " it", " in", " 18", "32", "."]
    filler, name, number = Role.FILLER, Role.NAME, Role.NUMBER
    assert [found.role for found, _ in follow(pieces)] == [
        *(filler, filler, name, Role.WORD, name, name, Role.ECHO),
        *(filler, filler, number, number, Role.STOP),
    ]


@pytest.mark.parametrize("pieces", [["By", " J", "."], ["1", "."]])
def test_an_initial_or_an_items_number_ends_no_sentence(pieces):
    *_, (found, _) = follow(pieces)
    assert found.role is Role.FILLER


def test_a_names_doubt_adds_up_over_its_tokens():
    *_, (found, _) = follow(["It", " was", " Quen", "nel", "by"])
    assert (found.claim.word.text, found.claim.surprisal, found.claim.entropy) == (
        "Quennelby",
        1.5,
        1.0,
    )


def test_an_unlikely_word_is_taken_for_wording_and_an_unlikely_name_is_not():
    word, name = (
        [*follow(["It", " was", piece], uncertainty=(4, 1))][-1][0].claim
        for piece in (" tall", " Ada")
    )
    assert (word.surprisal, name.surprisal) == (1, 4)


@pytest.mark.parametrize(
    ("pieces", "asks"),
    [(["Which", " mill", "?"], True), (["Was", " it", " Ada", "?"], False), (["It", "."], False)],
)
def test_only_a_question_without_details_claims_nothing(pieces, asks):
    *_, (found, _) = follow(pieces)
    assert found.is_question is asks


def test_a_name_is_placed_by_its_distance_from_the_questions_words():
    near, far, absent = (backing(f"It was {name}")[name] for name in ("Ada", "Vale", "Zora"))
    assert near.far_from_question < 0.2 < 0.6 < far.far_from_question
    assert (near.absent, far.absent, absent.absent) == (0, 0, 1)


def test_a_name_put_together_from_two_is_noticed():
    assert [backing(f"By Ada {last}")[last].splits for last in ("Korn", "Vale")] == [0, 1]


def test_a_number_must_be_there_whole_and_a_word_in_any_form():
    context = WordPlaces([MILL, "There were four wheels."])
    found = lambda word, whole=True: len(context.find(word, whole=whole))  # noqa: E731
    assert (found("1832"), found("183"), found("183", whole=False)) == (1, 0, 1)
    assert (found("designs"), found("4"), stem("wrecking")) == (1, 1, stem("wrecked"))


@given(
    st.lists(st.text(max_size=30), min_size=1, max_size=3),
    st.text(max_size=20),
    st.lists(st.text(max_size=4) | st.sampled_from([" Ada", " 18", ".", "?", "\n1"]), max_size=12),
)
def test_any_text_gives_finite_signals_of_a_fixed_size(documents, prompt, pieces):
    sources = Sources(documents, prompt)
    found = Claims(sources)
    backed = Overlap(sources, found)
    for piece in pieces:
        signals = found.push(piece, 0.5, 1.0)
        assert len(signals) == claims.SIGNALS
        signals += backed.signals(0.0)
        assert len(signals) == claims.SIGNALS + overlap.SIGNALS
        assert all(map(math.isfinite, signals))


def test_the_head_and_its_threshold_follow_the_context_and_the_writer(monitor):
    setup, text = monitor._setup, ("Where is the firm?", " It is in Porto.")
    assert [setup.level(), setup.level(True), setup.level(False, True)] == [0.6, 0.55, 0.65]
    assert setup.level(True, True) == 0.55
    unknown, other = (monitor.check(*text, writer=writer) for writer in (None, "another/model"))
    assert unknown.observer and other.observer
    assert unknown.risk == monitor.check(*text, writer=unknown.model).risk != other.risk


def test_a_probe_with_one_head_uses_it_for_everything(tmp_path):
    module, words = tiny.model(), tiny.tokenizer()
    path = tiny.probe(module, words, tmp_path / "p.safetensors", pooling="claims")
    monitor = Monitor(module, words, probe=path, verifier="none")
    answer = monitor.check("Where?", " It is in Porto.", writer="another/model")
    assert answer.risk == monitor.check("Where?", " It is in Porto.").risk
    assert answer.sentences[0].risk == max(token.risk for token in answer.tokens)
    assert monitor._setup.level(True, True) == 0.6
