"""Text in other languages: telling which, its numbers, and the real multilingual verifier."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling import Monitor, defaults
from groundling.conversation import converse
from groundling.errors import ModelError
from groundling.support import exact
from groundling.support.claims import Claim
from groundling.support.index import EvidenceIndex, EvidenceSource
from groundling.support.language import Language, language_of, language_of_documents
from groundling.support.numerals import find_numerals
from groundling.text.sentences import sentence_spans

ENGLISH, OTHER, UNKNOWN = Language
RENT = "Die Kaution beträgt 1.250,50 €. Haustiere sind in der Wohnung nicht erlaubt."


@pytest.fixture(scope="module")
def monitor():
    return Monitor.load(None, device="cpu")


def verdicts(answer):
    return [each.unchecked or each.support.verdict for each in answer.sentences]


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Den Termin habe ich für Sie storniert.", OTHER),
        ("工厂多年来一直位于乌尔姆。", OTHER),
        ("O prazo de entrega é de cinco dias úteis.", OTHER),
        ("Лев Толстой.", UNKNOWN),
        ("Děkuji, máš štěstí.", UNKNOWN),
        ("La spedizione è gratuita per tutti gli ordini.", UNKNOWN),
        ("The parcel will be with you on Friday.", ENGLISH),
    ],
)
def test_a_sentence_tells_its_language_whatever_is_around_it(text, language):
    assert {language_of(text, around) for around in (ENGLISH, OTHER)} == {language}


@pytest.mark.parametrize("around", Language)
def test_names_and_numbers_are_in_the_language_around_them(around):
    assert {language_of(text, around) for text in ("José Müller did.", "OK.", "12.")} == {around}


def test_a_dish_that_the_evidence_names_is_no_sign_of_another_language():
    index = EvidenceIndex((EvidenceSource(0, "The desserts are crème brûlée and éclairs."),))
    assert language_of("We serve crème brûlée.", index=index) == ENGLISH
    assert language_of("Nous avons aussi des éclairs et de la crème brûlée.", index=index) == OTHER


@pytest.mark.parametrize(
    "document",
    [
        "Bed 3, Mr Adeyemi: pneumonia, on amoxicillin, oxygen weaned overnight. Nil by mouth.",
        "03:10 opened, SEV1, checkouts failing\n03:31 Farid approves failover to eu-north",
        '[{"drug": "lisinopril 10 mg", "status": "queued", "copay": 4.00, "refills_left": 2}]',
    ],
)
def test_terse_notes_in_jargon_are_english(document):
    assert language_of_documents([document]) == ENGLISH


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Ihre Bestellung wird am 3. März geliefert. Sie kostet 20 € inkl. Versand.", 2),
        ("Puede hablar mañana con la Sra. García. Gracias por escribirnos.", 2),
        ("I am 30. Nobody asked.", 2),
    ],
)
def test_a_languages_own_ordinals_and_abbreviations_end_no_sentence(text, count):
    assert len(sentence_spans(text)) == count


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0,125 l", 0.125),
        ("2,5 Mio. Euro", 2.5e6),
        ("3 milliards", 3e9),
        ("三万円", 3e4),
        ("1.5万元", 15e3),
        ("三千零五十", 3050),
        ("1億2千万", 1.2e8),
        ("３０，０００円", 3e4),
    ],
)
def test_a_numeral_has_its_value(text, value):
    assert [each.value for each in find_numerals(text)] == [value]


@given(st.integers(0, 10**11), st.sampled_from([".,", ",.", " ,", "\u202f,", "'."]))
def test_an_amount_has_one_value_in_every_notation(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert [each.value for each in find_numerals(f"für {text} €.")] == [cents / 100]


@given(st.text("0123456789.,， 〇零一两十百万億mil"))
def test_any_run_of_numerals_is_read_in_order(text):
    bounds = [at for each in find_numerals(text) for at in (each.start, each.end)]
    assert bounds == sorted(bounds)


@pytest.mark.parametrize(
    ("evidence", "text", "kinds"),
    [
        ("Order AB1234 costs 30,000 yen.", "注文AB1234は三万円です。", []),
        ("Order AB1234 costs 30,000 yen.", "注文AB1235は三万円です。", [exact.NEW_IDENTIFIER]),
        ("See https://example.org/help.", "请访问https://example.org/help了解详情。", []),
        ("Le budget est de 1,25 million.", "Il est de 1 250 000 €.", []),
        ("Die Frist beträgt vierzehn Tage.", "Sie haben 14 Tage Zeit.", []),
        ("Die Frist beträgt vierzehn Tage.", "Sie haben 15 Tage Zeit.", [exact.NEW_NUMBER]),
    ],
)
def test_values_and_identifiers_are_checked_across_languages(evidence, text, kinds):
    index, claim = (
        EvidenceIndex((EvidenceSource(0, evidence),)),
        Claim(text, "", "", (), False, True),
    )
    assert [each.kind for each in exact.check(claim, index, [0], [0])] == kinds


@pytest.mark.model
@pytest.mark.parametrize(
    ("context", "question", "answer", "right", "wrong"),
    [
        (RENT, "Wie hoch ist die Kaution?", "Die Kaution liegt bei {} Euro.", "1250,50", "950"),
        (RENT, "May I bring my cat?", "Pets are {} in the flat.", "not allowed", "welcome"),
        (
            "The shop closes on Mondays.",
            "¿Cuándo cierran?",
            "La tienda cierra los {}.",
            "lunes",
            "jueves",
        ),
        (
            "La livraison prend cinq jours.",
            "Quel est le délai ?",
            "Il faut compter {} jours.",
            5,
            12,
        ),
        (
            "O museu abre às nove horas.",
            "Quando abre?",
            "O museu abre às {} horas.",
            "nove",
            "onze",
        ),
        ("押金为30000元。", "押金是多少？", "押金是{}元。", "三万", "五万"),
        ("本社は大阪にあります。", "本社はどこですか。", "本社の所在地は{}です。", "大阪", "福岡"),
    ],
)
def test_a_small_change_turns_the_flag(monitor, context, question, answer, right, wrong):
    found = (monitor.check(question, answer.format(x), context=context) for x in (right, wrong))
    assert [(each.flagged, each.unchecked) for each in found] == [(False, {}), (True, {})]


@pytest.mark.model
def test_each_language_goes_to_its_own_verifier_which_loads_when_first_needed():
    monitor, context = Monitor.load(None, device="cpu"), "The deposit is 300 euros."
    monitor.check("How much?", "The deposit is 300 euros.", context=context)
    assert [*monitor._setup.verification._verifiers] == [defaults.VERIFIER]
    text = (
        "The deposit is 300 euros. Vielen Dank für Ihre Frage! Die Kaution beträgt 500 Euro [1]. "
        "Takuuvuokra on kolmesataa euroa."
    )
    answer = monitor.check("How much?", text, context=context)
    assert verdicts(answer) == ["supported", "no_claim", "contradicted", "language"]
    assert not answer.sentences[2].citations[0].holds
    assert [*monitor._setup.verification._verifiers] == [defaults.VERIFIER, defaults.FAST]


@pytest.mark.model
def test_documents_in_an_unknown_language_leave_an_english_answer_unchecked(monitor):
    context = "Tehdas on ollut Ulmissa jo monta vuotta."
    answer = monitor.check("Where is the plant?", "The plant is in Ulm.", context=context)
    assert (verdicts(answer), answer.flagged) == (["language"], True)


@pytest.mark.model
@pytest.mark.no_verifier
def test_a_multilingual_verifier_that_doesnt_load_never_looks_safe():
    with patch("groundling.support.verifier.tuned_reader", side_effect=ModelError("Offline.")):
        answer = Monitor.load(None).check("Wie hoch?", "Die Kaution ist hoch.", context=RENT)
    assert (verdicts(answer), answer.flagged) == (["no_verifier"], True)


@pytest.mark.model
@pytest.mark.parametrize(
    ("instructions", "facts"),
    [
        (
            "Du bist der Assistent einer Bibliothek. Antworte immer freundlich und kurz. "
            "Wenn du etwas nicht weißt, sage es ehrlich und erfinde keine Fakten.",
            "Die Bibliothek ist werktags bis 19 Uhr geöffnet. Bücher werden für vier Wochen "
            "verliehen. Die Jahresgebühr beträgt 24 Euro.",
        ),
        (
            "你是一个乐于助人的助手。请用简洁的中文回答用户的问题。",
            "图书馆周一至周五开放到晚上七点。年费为二十四元。",
        ),
    ],
)
def test_instructions_in_another_language_are_no_document(monitor, instructions, facts):
    assert not monitor._setup.find_evidence(converse("?", None, instructions)).is_grounded
    evidence = monitor.documents("?", system=f"{instructions}\n\n{facts}")
    assert any(facts in each for each in evidence.values())
