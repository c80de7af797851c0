"""Each baseline against its definition. `benchmarks/references.py` runs the authors' packages."""

import math
from types import SimpleNamespace

import pytest
import tiny
import torch
from benches import detectors, harness_of, stand_ins, text_of
from endpoint import completion, failure

from groundling import GroundlingError, InputError
from groundling.lab.benches.detectors import eubhd, parse_detectors, rauq, saplma
from groundling.lab.benches.detectors.scoring import score_texts
from groundling.lab.benches.detectors.selfcheck_bertscore import f1
from groundling.lab.benches.detectors.selfcheck_ngram import tokens
from groundling.lab.benches.detectors.selfcheck_qa import inconsistency
from groundling.lab.benches.texts import Sample
from groundling.lab.data.pararel import BENCH_RELATIONS
from groundling.support.models.entailment import Entailment

TWO = " It is long. It is in Porto."


@pytest.fixture
def harness():
    with harness_of() as made:
        yield made


@pytest.fixture(scope="module")
def helpers(tmp_path_factory):
    return stand_ins(tmp_path_factory.mktemp("stand-ins"))


def scores(harness, name, text):
    (scored,) = score_texts(harness, [text], detectors(harness, name))
    (outcome,) = scored.outcomes.values()
    return outcome.values


def sampled(text, *samples):
    text.samples = [
        Sample(*each, False) if type(each) is tuple else Sample(each, 0, False) for each in samples
    ]
    return text


def test_probability_and_entropy_are_pooled_over_a_spans_own_tokens(harness):
    text = text_of(harness, TWO)
    logits = harness.model.module(torch.tensor([text.prompt + text.ids])).logits[0].detach()
    second = len(harness.model.tokenizer.encode_answer(" It is long.")[0])
    second += text.pieces[second] == " "  # a space alone isn't part of the sentence
    odds = torch.distributions.Categorical(logits=logits[len(text.prompt) - 1 : -1][second:])
    log_p, entropy = odds.log_prob(torch.tensor(text.ids[second:])), odds.entropy()
    expected = {"pp-max": -log_p.max(), "pp-min": -log_p.min(), "pp-mean": -log_p.mean()}
    expected |= {"pe-max": entropy.max(), "pe-min": entropy.min(), "pe-mean": entropy.mean()}
    for name, value in expected.items():
        assert scores(harness, name, text)[2] == pytest.approx(float(value), abs=1e-4)


def test_every_token_of_a_split_character_belongs_to_its_span(harness):
    text = text_of(harness, "鱻 is 鱻")
    assert [len(text.ids[text.tokens(span)]) for span in [(0, 1), (5, 6)]] == [3, 3]


def test_the_probe_gives_the_risks_of_check(monitor, tmp_path):
    with harness_of(monitor.model, probe=str(tmp_path / "p.safetensors")) as harness:
        found = scores(harness, "probe", text_of(harness, TWO, context="In Lisbon."))
    answer = monitor.check("Where is the firm?", TWO, context="In Lisbon.")
    assert found == pytest.approx([answer.risk, *(s.risk for s in answer.sentences)], abs=2e-3)


def test_rauq_follows_each_blocks_most_attentive_head():
    previous = torch.tensor([[[0.9, 0.0]], [[0.1, 0.5]], [[0.2, 0.4]]])
    found = rauq.confidence(torch.tensor([0.8, 0.5, 1.0]), previous, 0.2)
    assert found[:, 0].tolist() == pytest.approx([0.8, 0.42, 0.2 + 0.8 * 0.4 * 0.42])


def test_eubhd_drops_unlikely_rivals_but_never_the_token_itself():
    logits = torch.tensor([[0.6, 0.39, 0.006, 0.004]]).log()
    q = torch.tensor([0.6 * 1, 0.39 * 2, 0.004 * 3]) / (0.6 + 0.78 + 0.012)
    found = eubhd.token_uncertainty(logits, torch.tensor([3]), torch.tensor([1.0, 2, 9, 3]))
    assert float(found) == pytest.approx(float(-q[2].log() + 2 ** -(q * q.log2()).sum()), rel=1e-4)


def test_eubhd_passes_on_updated_scores():
    attention = torch.tensor([[1.0, 0, 0], [0.2, 1, 0], [0.1, 0.3, 1]])
    found = eubhd.propagate(torch.tensor([1.0, 2, 3]), attention)
    assert found.tolist() == pytest.approx([1, 2.9, 3 + 0.9 * (0.25 * 1 + 0.75 * 2.9)])


@pytest.mark.data
def test_eubhd_tags_keywords_and_scores_nothing_else(harness, helpers):
    (detector,) = detectors(harness, helpers["eubhd"])
    detector._tagger = SimpleNamespace(typed=lambda _: [{}, {(9, 14): "LOC"}])
    detector._counts, read, seen = (10, torch.arange(9)), harness.inspector.read, []
    harness.inspector.read = lambda *given: seen.append(given[1]) or read(*given)
    whole, plain, named = detector.score(text_of(harness, " It is long. It is in Porto in 1984."))
    assert harness.model.tokenizer.decode(seen[0]).endswith("in <LOCATION> Porto in <DATE> 1984.")
    assert plain == 0 < named == whole


@pytest.mark.data
def test_saplmas_statements_are_balanced_and_leave_the_benchs_relations_out():
    texts, false, relations = zip(*saplma.statements(0), strict=True)
    assert 2 * sum(false) == len(false) > 1000
    assert not set(relations) & set(BENCH_RELATIONS)
    assert all(true != wrong for true, wrong in zip(texts[::2], texts[1::2], strict=True))


def test_unigrams_count_the_answer_with_the_samples(harness):
    worst, mean = detectors(harness, "selfcheck-ngram", "selfcheck-ngram-mean")
    text = sampled(text_of(harness, "In Porto."), "in Lisbon.", "", "In Lisbon.")
    assert worst.score(text)[0] == pytest.approx(math.log(9))
    assert mean.score(text)[0] == pytest.approx((math.log(9) + 2 * math.log(3)) / 3)
    assert " ".join(tokens("The U.S. isn't Bo's, at 1.5")) == "the u.s. is n't bo 's , at 1.5"


def test_bertscore_matches_greedily_and_skips_the_end_tokens():
    a, b, c, edge = torch.eye(4)
    assert f1(torch.stack([edge, a, b, edge]), torch.stack([edge, a, a, a, c, edge])) == (
        pytest.approx(2 * 0.5 * 0.75 / 1.25)
    )


def test_question_answering_weighs_samples_by_their_confidence():
    found = inconsistency([("Porto", 0.1), ("in Porto", 0.5), ("Lisbon", 0.9), ("Faro", 0.6)])
    assert found == pytest.approx(4**1.5 / (4**0.5 + 4**1.5))


def test_semantic_entropy_needs_entailment_both_ways(harness):
    weighted, discrete = detectors(harness, "semantic-entropy", "semantic-entropy-discrete")
    nli = SimpleNamespace(
        entails=lambda pairs: [set(b.lower()) <= set(a.lower()) for a, b in pairs]
    )
    weighted.nli = discrete.nli = nli
    samples = [("Zulu 1", math.log(0.1)), ("zulu 1", math.log(0.1)), ("Zulu", math.log(0.2))]
    text = sampled(text_of(harness, TWO), *samples)
    assert weighted.score(text) == pytest.approx([math.log(2)] * 3)
    assert discrete.score(text)[0] == pytest.approx(math.log(3) - 2 / 3 * math.log(2))


def test_nli_reads_the_sentence_first_and_its_classes_from_the_config(harness, helpers):
    (detector,) = detectors(harness, helpers["selfcheck-nli"])
    detector.prepare()
    found = detector.score(
        sampled(text_of(harness, TWO), "Maybe Porto?", "It flows through Lisbon.")
    )
    nli, expected = detector.nli, []
    for sample in ("Maybe Porto?", "It flows through Lisbon."):
        logits = nli._model(**nli._tokenizer("It is in Porto.", sample, return_tensors="pt")).logits
        expected.append(float(logits[0, [0, 2]].detach().softmax(dim=0)[0]))
    assert found[2] == pytest.approx(sum(expected) / 2, abs=1e-4)
    assert found[0] == pytest.approx((found[1] + found[2]) / 2)


@pytest.mark.parametrize("count", [1, 12, 13, 14, 15, 60])
def test_windows_fit_the_entailment_model_and_hold_every_fact_whole(helpers, count):
    nli = Entailment(helpers["entailment"].partition("=")[2], "cpu")
    facts = [f"It is {n}." for n in range(count)]
    windows = nli.windows(" ".join(facts), "It is in Porto.")
    assert None not in nli([(window, "It is in Porto.") for window in windows])
    assert all(any(fact in window for window in windows) for fact in facts)
    assert (len(windows) == 1) == (count < 20)


def test_without_any_sample_there_is_no_score(harness):
    (detector,) = detectors(harness, "selfcheck-ngram")
    (found,) = detector.score_all([sampled(text_of(harness, TWO), "", " ")])
    assert isinstance(found, GroundlingError)


def judge(endpoint, respond):
    endpoint.respond = respond
    with harness_of(base_url=endpoint.url) as harness:
        return scores(harness, "judge=mock", text_of(harness, TWO, context="In Lisbon."))


def test_the_judge_gives_the_odds_of_yes_where_the_endpoint_has_them(endpoint):
    def respond(request):
        status, body = completion("Yes")
        top = [{"token": t, "logprob": math.log(p)} for t, p in [("Yes", 0.6), (" no", 0.2)]]
        body["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
        assert request["logprobs"] and "In Lisbon." in request["messages"][0]["content"]
        return status, body

    assert judge(endpoint, respond) == pytest.approx([0.75] * 3)


def test_the_judge_does_without_odds_where_they_are_refused(endpoint):
    def respond(request):
        if "logprobs" in request or "top_logprobs" in request:
            return failure(400, "logprobs isn't supported")
        return completion("**Yes**" if "Porto" in str(request) else "No.")

    assert judge(endpoint, respond) == [1, 0, 1]


def test_a_judge_that_says_neither_gives_no_score(endpoint):
    assert "neither Yes nor No" in str(judge(endpoint, lambda _: completion("Nothing is wrong")))


def test_a_group_leaves_out_what_the_model_cannot_serve_but_a_name_does_not(caplog):
    with harness_of(tiny.model("mamba")) as harness:
        assert {each.name[:2] for each in detectors(harness, "cheap")} == {"pr", "pp", "pe"}
        with pytest.raises(InputError, match="rauq reads attention"):
            detectors(harness, "cheap", "rauq")
        with pytest.raises(InputError, match="--recipe mind-code"):
            detectors(harness, "mind-code")


def test_an_argument_changes_a_groups_detector_but_adds_a_probe():
    choices = parse_detectors(["all", "selfcheck-nli=other", "probe=rival", "rauq"])
    found = [(name, argument) for name, argument, *_ in choices]
    assert found[:2] == [("probe", None), ("probe", "rival")]
    assert [pair for pair in found if pair[0] in ("selfcheck-nli", "rauq")] == [
        ("rauq", None),
        ("selfcheck-nli", "other"),
    ]
