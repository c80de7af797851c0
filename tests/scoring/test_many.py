"""`check_many`, the async calls, and steps without states."""

import asyncio
import threading
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
import torch
from helpers import assert_same

from groundling import GroundlingError, InputError
from groundling.conversation import converse
from groundling.engines.readings import Step
from groundling.engines.tokenizer import EncodedPrompt
from groundling.probes.features import Features, claims
from groundling.probes.heads import Head, Network
from groundling.scoring.setup import Setup


def test_many_rows_give_answers_and_errors_in_order(monitor):
    rows = [
        {"id": 1, "prompt": "Where?", "answer": " In Porto.", "context": np.array(["In Faro."])},
        {"id": 2, "prompt": "Where?"},
        "no row",
        {"id": 4, "question": "Who?", "answer": " He said so.", "context": float("nan")},
    ]
    first, second, third, fourth = monitor.check_many(rows)
    assert_same(first, monitor.check("Where?", " In Porto.", context="In Faro."))
    assert_same(fourth, monitor.check("Who?", " He said so."))
    assert (first.id, fourth.id) == (1, 4)
    assert isinstance(second, InputError) and "answer" in str(second)
    assert isinstance(third, InputError) and "dictionary" in str(third)


def test_many_rows_are_read_as_they_are_asked_for_and_share_passes(monitor):
    passes, rows = [], ({"id": n, "prompt": "Hi", "answer": f" {n}."} for n in count())
    monitor.model.register_forward_hook(lambda *_: passes.append(1))
    assert [answer.id for answer in islice(monitor.check_many(rows), 70)] == list(range(70))
    assert len(passes) < 7


def test_one_row_is_no_list_of_rows(monitor):
    with pytest.raises(InputError, match="list of rows"):
        monitor.check_many({"prompt": "Hi", "answer": "So."})


def test_async_calls_at_once_give_what_plain_ones_do(monitor):
    options = {"context": "It is long.", "max_new_tokens": 8, "temperature": 0.9}

    async def both():
        asks = [monitor.aask("Where?", seed=seed, **options) for seed in range(3)]
        return await asyncio.gather(*asks, monitor.acheck("Hi", " So.", writer="other"))

    *asked, checked = asyncio.run(both())
    for seed, answer in enumerate(asked):
        assert_same(answer, monitor.ask("Where?", seed=seed, **options))
    assert_same(checked, monitor.check("Hi", " So.", writer="other"))
    with pytest.raises(InputError, match="empty"):
        asyncio.run(monitor.acheck("Hi", " "))


def test_a_cancelled_call_stops_the_model(monitor):
    passes, begun, cancelled = [], threading.Event(), threading.Event()

    def hold(*_):
        passes.append(1)
        begun.set()
        cancelled.wait()

    async def cancel():
        task = asyncio.create_task(monitor.aask("Hi", max_new_tokens=200))
        await asyncio.to_thread(begun.wait)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()
        return task.cancelled()

    assert len(monitor.ask("Hi", max_new_tokens=200).tokens) > 20
    monitor.model.register_forward_hook(hold)
    assert asyncio.run(cancel())
    assert len(passes) < 10


def test_a_head_that_reads_no_states_scores_steps_without_them(monitor):
    probe, features = monitor._probe, Features((claims.NAME,), 1)
    network = Network([(torch.full((1, features.size(32)), 0.02), torch.zeros(1))])
    stateless = replace(probe, heads={"risk": Head(features, network, probe.calibration)})

    def score(probe, uncertainty):
        setup = Setup(monitor._model, replace(probe, grounding=None), None, "auto")
        scorer = setup.scorer(EncodedPrompt([5]), converse("Hi"))
        for index, piece in enumerate(["It", " is", " Porto", ".", " So", "."]):
            scorer.push(Step(index, piece, uncertainty, uncertainty))
        scorer.finish()
        return scorer.answer("remote")

    sure, unsure = score(stateless, 0.01), score(stateless, 3.0)
    assert [sentence.text for sentence in sure.sentences] == ["It is Porto.", "So."]
    assert sure.sentences[0].risk < unsure.sentences[0].risk
    with pytest.raises(GroundlingError, match="states, and there are none"):
        score(probe, 1.0)
