"""`ask`, `stream` and `check`, on tiny models."""

import dataclasses
import json
import logging
import threading

import pytest
import tiny
import torch
from helpers import assert_same, assert_tiles, traces

from groundling import Answer, GroundlingError, InputError, Monitor, Reasoning, Sentence, Token
from groundling.probes.features import POOLINGS

PROMPT = "Tell me something."
THREE = " It flows through Lisbon. He said so!\n\nMaybe Porto?"
THINKING = tiny.CHATML.replace("assistant\n", "assistant\n<think>\n")


def scripted(monitor, text, prompt=PROMPT, **options):
    tiny.script(monitor.model, monitor.tokenizer, text)
    return monitor.stream(prompt, max_new_tokens=100, **options)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_every_pooling_scores_alike_live_and_checked(tmp_path, pooling):
    monitor = tiny.monitor(tmp_path, pooling=pooling)
    answer = scripted(monitor, THREE).answer
    assert len(answer.sentences) == 3
    assert len({token.risk for token in answer.tokens}) > 5
    assert_same(answer, monitor.check(PROMPT, THREE))


def test_each_sentence_follows_its_own_tokens(monitor):
    stream = scripted(monitor, THREE)
    events = list(stream)
    assert [e for e in events if isinstance(e, Token)] == list(stream.answer.tokens)
    assert [e for e in events if isinstance(e, Sentence)] == list(stream.answer.sentences)
    since = ""
    for event in events:
        if isinstance(event, Sentence):
            assert since.strip() == event.text
        since = "" if isinstance(event, Sentence) else since + event.text


def test_a_sentence_is_given_out_before_the_answer_ends(monitor):
    passes = []
    monitor.model.register_forward_hook(lambda *_: passes.append(1))
    stream = scripted(monitor, THREE)
    next(event for event in stream if isinstance(event, Sentence))
    early = len(passes)
    assert early < len(stream.answer.tokens) - 4


def test_an_answers_risk_is_that_of_any_sentence_being_wrong(monitor):
    answer = monitor.check(PROMPT, THREE)
    first, second, third = (1 - sentence.risk for sentence in answer.sentences)
    assert answer.risk == pytest.approx(1 - first * second * third, abs=1e-4)


def test_the_result_is_frozen_and_survives_json(monitor):
    answer = monitor.check(PROMPT, THREE, context=["A note."])
    record = json.loads(json.dumps(answer.to_dict()))
    assert Answer.from_dict(record) == answer
    assert list(record) == [
        *("id", "text", "risk", "flagged", "model", "observer", "calibration"),
        *("sentences", "tokens", "reasoning", "actions", "signals", "documents"),
    ]
    assert list(record["tokens"][0]) == ["text", "start", "end", "risk", "grounding"]
    sentence = record["sentences"][0]
    assert list(sentence) == [
        *("text", "start", "end", "risk", "flagged", "grounding", "evidence"),
        *("support", "citations", "path", "unchecked", "untested"),
    ]
    assert 0 <= sentence["grounding"] <= 1
    assert sentence["evidence"] is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        answer.risk = 0


@pytest.mark.parametrize(("threshold", "flagged"), [(0.0, True), (1.0, False)])
def test_a_threshold_replaces_the_probes_levels(monitor, tmp_path, threshold, flagged):
    probe = tmp_path / "p.safetensors"
    answer = Monitor(monitor.model, monitor.tokenizer, probe=probe, threshold=threshold).check(
        "a", THREE
    )
    assert {piece.flagged for piece in (answer, *answer.sentences)} == {flagged}


def test_a_seed_repeats_an_answer_and_leaves_the_global_generator_alone(monitor):
    state = torch.get_rng_state()
    texts = [monitor.ask(PROMPT, max_new_tokens=12, temperature=1, seed=s).text for s in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert torch.equal(state, torch.get_rng_state())


def test_the_writer_decides_whether_the_model_is_an_observer(saved):
    monitor = Monitor.load(saved, probe=saved)
    writers = None, "another/model", str(saved), saved.name
    assert [monitor.check("a", "b", writer=w).observer for w in writers] == [
        True,
        True,
        False,
        False,
    ]
    assert not monitor.ask("a", max_new_tokens=1).observer


def test_one_token_over_the_window_is_refused_with_both_lengths(monitor):
    assert len(monitor.check("#" * 250, "#" * 6).tokens) == 6
    with pytest.raises(InputError, match=r"250 tokens and the answer 7.*at most 256"):
        monitor.check("#" * 250, "#" * 7)


def test_a_prompt_is_never_cut_and_an_answer_stops_at_the_window(tmp_path, caplog):
    monitor = tiny.monitor(tmp_path, tiny.model("gpt2"))
    with pytest.raises(InputError, match=r"256 tokens.*Shorten"):
        monitor.stream("#" * 256)
    assert len(scripted(monitor, "#" * 20, "#" * 250).answer.tokens) == 6
    assert "window is full" in caplog.text


@pytest.mark.parametrize("sentencepiece", [False, True])
@pytest.mark.parametrize(
    "text", ["Well , it is n't  here .", "鱻 costs 5 € 🧑‍🚀", "Tagus", " Tagus\r\n", "你好。世界！"]
)
def test_text_comes_back_unchanged_and_tiled(tmp_path, text, sentencepiece):
    words = tiny.tokenizer(sentencepiece=sentencepiece)
    monitor = tiny.monitor(tmp_path, words=words)
    checked = monitor.check("The river is the ", text)
    assert checked.text == text
    assert_tiles(checked)
    stream = scripted(monitor, monitor._model.tokenizer.encode_answer(text)[0], "The river is the ")
    assert not any("\ufffd" in event.text for event in stream)
    assert_same(stream.answer, checked)


def test_an_answer_cut_inside_a_character_holds_no_replacement_character(monitor):
    tiny.script(monitor.model, monitor.tokenizer, "#鱻")
    answer = monitor.ask(PROMPT, max_new_tokens=3)
    assert [token.text for token in answer.tokens] == ["#", "", ""]


def test_the_only_token_has_its_own_score(monitor):
    tiny.script(monitor.model, monitor.tokenizer, " the river")
    assert_same(monitor.ask(PROMPT, max_new_tokens=1), monitor.check(PROMPT, " the"))


def test_a_quote_that_closes_late_withdraws_no_sentence(monitor):
    text = 'He said "Go. Now. Run." We ran.'
    streamed = [event for event in scripted(monitor, text) if isinstance(event, Sentence)]
    assert [s.text for s in streamed] == ['He said "Go. Now. Run."', "We ran."]
    assert [s.text for s in monitor.check(PROMPT, text).sentences] == [s.text for s in streamed]


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (THINKING, "Maybe Porto.</think>Lisbon."),
        (tiny.CHATML, "<think>\nMaybe Porto.</think>\n\nLisbon."),
    ],
)
def test_thinking_is_kept_apart_from_the_answer(tmp_path, template, written):
    monitor = tiny.monitor(tmp_path, words=tiny.tokenizer(template))
    stream = scripted(monitor, written)
    assert "".join(e.text for e in stream if isinstance(e, Reasoning)).strip() == "Maybe Porto."
    answer = stream.answer
    assert (answer.text, answer.reasoning) == ("Lisbon.", "Maybe Porto.")
    assert [(s.text, s.risk) for s in answer.sentences] == [("Lisbon.", answer.risk)]
    assert_same(answer, monitor.check(PROMPT, written))


def test_a_logged_answer_without_its_thinking_is_still_the_answer(tmp_path):
    answer = tiny.monitor(tmp_path, words=tiny.tokenizer(THINKING)).check(PROMPT, "Lisbon.")
    assert (answer.text, answer.reasoning) == ("Lisbon.", None)


def test_either_end_token_ends_an_answer(monitor):
    monitor.model.generation_config.eos_token_id = [1, 3]
    assert scripted(monitor, "The river<|im_end|> is long").answer.text == "The river"


def test_an_answer_of_no_tokens_is_empty(monitor):
    answer = scripted(monitor, "").answer
    assert (answer.text, answer.risk, answer.sentences, answer.tokens) == ("", 0, (), ())


@pytest.mark.parametrize("block", [0, 3])
def test_overflow_is_an_error_that_names_the_cure(monitor, block):
    """In a block below the probe's and in one above it."""
    monitor.model.half().model.layers[block].register_forward_hook(lambda _m, _i, out: out * 1e30)
    for attempt in (
        lambda: monitor.ask(PROMPT, temperature=1),
        lambda: monitor.check(PROMPT, THREE),
    ):
        with pytest.raises(GroundlingError, match="bfloat16 or float32"):
            attempt()
    with pytest.raises(GroundlingError, match="bfloat16 or float32"), monitor.watch():
        monitor.model.generate(torch.tensor([[5, 6]]), max_new_tokens=3)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("route", ["ask", "check", "watch"])
def test_hooks_are_gone_after_an_exception(monitor, error, route):
    def fail(*_):
        raise error

    def watch():
        with monitor.watch():
            monitor.model.generate(torch.tensor([[5, 6]]), max_new_tokens=3)

    monitor.model.model.layers[-1].register_forward_hook(fail)
    before = traces(monitor.model)
    routes = {
        "ask": lambda: monitor.ask("a"),
        "check": lambda: monitor.check("a", "b"),
        "watch": watch,
    }
    with pytest.raises(error):
        routes[route]()
    assert traces(monitor.model) == before


def test_an_abandoned_stream_leaves_nothing_behind(monitor):
    before, threads = traces(monitor.model), threading.active_count()
    stream = monitor.stream(PROMPT)
    next(stream)
    assert (traces(monitor.model), threading.active_count()) == (before, threads)
    assert torch.is_grad_enabled()
    stream.close()
    with pytest.raises(GroundlingError, match="closed"):
        _ = stream.answer


def test_streams_can_take_turns(monitor):
    alone = [monitor.ask(prompt, max_new_tokens=12) for prompt in ("Hi", PROMPT)]
    streams = [monitor.stream(prompt, max_new_tokens=12) for prompt in ("Hi", PROMPT)]
    list(zip(*streams, strict=False))
    assert [stream.answer for stream in streams] == alone


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": " \n"}, "prompt is empty"),
        ({"prompt": []}, "prompt is empty"),
        ({"prompt": 7}, "text or a list"),
        ({"prompt": "\ud800"}, "Unicode"),
        ({"context": [7]}, "must be text"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 0}, "top_p"),
    ],
)
def test_bad_arguments_are_refused_before_any_token(monitor, options, message):
    with pytest.raises(InputError, match=message):
        monitor.stream(**{"prompt": PROMPT, **options})


def test_a_cut_answer_is_reported(monitor, caplog):
    with caplog.at_level(logging.INFO, "groundling"):
        monitor.ask(PROMPT, max_new_tokens=2)
    assert "stopped at 2 tokens" in caplog.text
