"""`Monitor.trace`, with named masks and the user's own."""

import numpy as np
import pytest
import torch

from groundling import InputError
from groundling.engines.hf.interventions import Restoration
from groundling.tracing.loop import restore_in_a_loop
from groundling.tracing.prompt import lay_out
from groundling.tracing.settings import TraceSettings
from groundling.tracing.tracer import Tracer

CONTEXT, QUERY, SUBJECT = "The Tagus is in Porto.", "The river Tagus flows through", "river Tagus"


@pytest.fixture
def trace(monitor):
    return lambda mask: monitor.trace(QUERY, SUBJECT, context=CONTEXT, mask=mask)


def test_any_mask_gives_what_the_plain_loop_does(monitor, trace):
    model, tokens = monitor._model, len(trace("columns").tokens)
    masks = np.random.default_rng(0).random((3, model.depth, tokens)) < 0.3
    found, prompt = trace(masks), lay_out(model, CONTEXT, QUERY, SUBJECT, None)
    tracer = Tracer(model, TraceSettings())
    (corruption,), target = tracer.corruptions(prompt), int(tracer.read(prompt).clean.argmax())
    for mask, restored in zip(masks, found.masks, strict=True):
        wanted = [Restoration(kind, torch.tensor(mask)) for kind in restored]
        _, expected = restore_in_a_loop(model, prompt.ids, corruption, wanted, target)
        assert list(restored.values()) == pytest.approx(expected.tolist(), rel=1e-4)
    assert len(found.to_dict()["masks"]) == 3


def test_an_empty_mask_restores_nothing_and_a_full_one_everything(trace):
    shape = 4, len(trace("columns").tokens)
    empty, full = trace(torch.zeros(shape)), trace(np.ones(shape).tolist())
    assert empty.masks[0]["hidden"] == pytest.approx(empty.corrupted, rel=1e-4)
    assert full.masks[0]["hidden"] == pytest.approx(full.clean, rel=1e-4)


def test_a_named_mask_gives_a_grid(trace):
    assert trace("columns").grid is None
    assert trace("states").grid.layers == [(0, 1), (1, 2), (2, 3), (3, 4)]


def test_a_bad_mask_is_refused_with_the_shape_that_is_needed(trace):
    tokens = len(trace("columns").tokens)
    for mask, message in [
        (np.ones((tokens, 5)), rf"needs \(4, {tokens}\)"),
        (np.full((4, tokens), 0.5), "only 0 and 1"),
        ([[1], [1, 0]], "an array"),
        ("rows", "columns, states, patches"),
    ]:
        with pytest.raises(InputError, match=message):
            trace(mask)
