"""Threads share a model, and neither see each other's passes nor change it for each other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import tiny
import torch
from helpers import assert_same

from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.hf.hooks import hooked
from groundling.writers.replay import Inspector


def elsewhere(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_watch_is_blind_to_what_another_thread_writes_in_mid_step(monitor):
    inputs = {**monitor.tokenizer("The river is", return_tensors="pt"), "max_new_tokens": 6}
    alone, asked = monitor.ask("Where?", max_new_tokens=3), []

    def interrupt(_ids, scores):
        asked.append(elsewhere(lambda: monitor.ask("Where?", max_new_tokens=3)))
        plain = type(monitor.model).generate
        elsewhere(lambda: plain(monitor.model, torch.tensor([[7, 8]]), max_new_tokens=2))
        return scores

    with monitor.watch() as watched:
        monitor.model.generate(**inputs)
        monitor.model.generate(**inputs, logits_processor=[interrupt])
    assert_same(*watched.answers)
    assert len(asked) == 6
    for answer in asked:
        assert_same(answer, alone)


def test_reading_attention_leaves_the_model_as_it_is_for_other_threads():
    model, seen = TransformersEngine(tiny.model(), tiny.tokenizer()), []
    ids = torch.tensor([[5, 6, 7]])
    expected = model.module(ids).logits

    def show(_weights):
        logits = elsewhere(lambda: model.module(ids).logits)
        seen.append((model.module.config._attn_implementation, torch.equal(logits, expected)))

    Inspector(model).read([5, 6], [7], [2], show)
    assert seen == [("sdpa", True)] * model.depth


def test_compiling_is_back_once_overlapping_threads_have_ended():
    model, graphs = TransformersEngine(tiny.model(), tiny.tokenizer()), []
    entered, left = threading.Event(), threading.Event()

    def second():
        with hooked(model, [2]):
            entered.set()
            left.wait()

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda x: x + 1, backend=backend)
    with hooked(model, [2]):  # the first in is also the first out
        (thread := threading.Thread(target=second)).start()
        entered.wait()
    compiled(torch.ones(1))
    while_hooked = len(graphs)
    left.set()
    thread.join()
    compiled(torch.ones(1))
    assert (while_hooked, len(graphs)) == (0, 1)
