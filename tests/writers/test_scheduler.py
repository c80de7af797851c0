"""Sequences that join, fork and go back get what each would get alone."""

from random import Random

import pytest
import tiny
import torch
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st

from groundling.conversation import converse
from groundling.engines import base
from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.hf.hooks import forward_at
from groundling.serve import exchange
from groundling.text.stops import before_stop
from groundling.writers.local.request import Request
from groundling.writers.local.sampler import Sampling
from groundling.writers.local.scheduler import Scheduler
from groundling.writers.local.sequence import ForwardRequest, fill

LAYERS = [2, 4]


def assert_as_alone(model, read):
    ids = torch.tensor([read.ids])
    last = torch.arange(ids.shape[1])[None] == ids.shape[1] - 1
    states, logits, _ = forward_at(model, LAYERS, last, input_ids=ids, use_cache=False)
    torch.testing.assert_close(read.state, states[0], atol=2e-3, rtol=2e-3)
    torch.testing.assert_close(read.logits, logits[0], atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_any_history_of_reads_equals_a_fresh_pass(family, monkeypatch):
    monkeypatch.setattr(base, "_CPU_BUDGET", 7)
    model, draw = TransformersEngine(tiny.model(family), tiny.tokenizer()), Random(0)

    def tokens(count):
        return [draw.randrange(4, 300) for _ in range(count)]

    reads = [ForwardRequest(tokens(count)) for count in (1, 5, 23)]
    for turn in range(8):
        fill(model, LAYERS, reads)
        for read in reads:
            assert_as_alone(model, read)
        one, reads = reads[-1], [ForwardRequest(read.ids + tokens(1), read.cache) for read in reads]
        if turn in (2, 5):
            back = ForwardRequest(one.ids[: len(one.ids) // 2] + tokens(turn - 1), one.cache)
            reads = [*reads[1:], ForwardRequest(one.ids + tokens(1), one.cache), back]


def job_for(monitor, prompt, answers, *, context=None, **sampling):
    conversation = converse(prompt, context)
    encoded = monitor._model.tokenizer.encode_prompt(conversation)
    request = Request(monitor._setup, conversation, encoded, Sampling(12, **sampling))

    def listen(update):
        if update.end:
            answers[prompt] = update.end.answer

    return exchange.job_for(
        [[request]], None, listen, lambda error: answers.update({prompt: error})
    )


def scheduler_for(monitor, slots=8, chunk=8):
    return Scheduler(monitor._model, monitor._probe.layers, slots, chunk)


def test_answers_written_together_are_those_written_alone(monitor):
    asked = {
        "Hi": {},
        "The river is the Tagus. " * 6: {"temperature": 1.0, "seed": 3},
        "Where is the firm?": {"context": "It is in Porto.", "top_k": 5, "seed": 4},
    }
    scheduler, answers = scheduler_for(monitor), {}
    for prompt, options in asked.items():
        scheduler.waiting.append(job_for(monitor, prompt, answers, **options))
        scheduler.step()
    while not scheduler.is_idle:
        scheduler.step()
    for prompt, options in asked.items():
        assert_same(answers[prompt], monitor.ask(prompt, max_new_tokens=12, **options))


def test_a_long_prompt_holds_nobody_up(monitor):
    scheduler, answers = scheduler_for(monitor), {}
    long = job_for(monitor, "xyz" * 70, answers)
    scheduler.waiting += [long, job_for(monitor, "Hi", answers)]
    while not answers:
        scheduler.step()
    assert list(answers) == ["Hi"]
    assert len(long.reads[0].ids) - len(long.reads[0].cache.ids) > 50


def test_a_cancelled_job_frees_its_slot(monitor):
    scheduler, answers = scheduler_for(monitor, slots=1), {}
    first, second = (job_for(monitor, prompt, answers) for prompt in ("Hi", "Ho"))
    scheduler.waiting += [first, second]
    scheduler.step()
    assert scheduler.running == [first]
    first.cancelled = True
    while not scheduler.is_idle:
        scheduler.step()
    assert list(answers) == ["Ho"]


def test_a_failed_pass_fails_its_jobs_and_no_later_one(monitor):
    scheduler, answers = scheduler_for(monitor), {}
    scheduler.waiting.append(job_for(monitor, "Hi", answers))
    with monitor.model.register_forward_pre_hook(lambda *_: 1 / 0):
        scheduler.step()
    scheduler.waiting.append(job_for(monitor, "Ho", answers))
    while not scheduler.is_idle:
        scheduler.step()
    assert isinstance(answers["Hi"], ZeroDivisionError)
    assert answers["Ho"].tokens


@given(
    st.lists(st.text("abc", max_size=3), max_size=10),
    st.lists(st.text("abc", min_size=1, max_size=3), max_size=3),
)
def test_no_part_of_a_stop_string_is_ever_shown(pieces, stops):
    shown, held, text = "", [], ""
    for piece in pieces:
        text, held = text + piece, [*held, piece]
        free, stopped = before_stop(held, stops)
        shown, held = shown + "".join(free), held[len(free) :]
        if stopped:
            assert shown == text[: min(text.find(stop) for stop in stops if stop in text)]
            return
    assert shown + "".join(held) == text
    assert not any(stop in text for stop in stops)


def test_small_jobs_pass_a_large_one_but_cannot_starve_it(monitor):
    conversation = converse("Hi")
    prompt = monitor._model.tokenizer.encode_prompt(conversation)
    scheduler = Scheduler(monitor._model, monitor._probe.layers, 8, 64)

    def add(choices, tokens):
        requests = [Request(monitor._setup, conversation, prompt, Sampling(tokens))] * choices
        scheduler.waiting.append(
            job := exchange.job_for([requests], None, lambda *_: None, pytest.fail)
        )
        return job

    first, large, small = add(2, 6), add(8, 30), add(1, 30)
    scheduler.step()
    assert (scheduler.running, list(scheduler.waiting)) == ([first, small], [large])
    while first in scheduler.running:
        add(1, 30)
        scheduler.step()
    scheduler.step()
    assert {large, small} <= set(scheduler.running)
