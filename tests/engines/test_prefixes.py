"""What a model has read for one call serves the next."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
from helpers import assert_same

from groundling import InputError, Monitor
from groundling.serve.running import service_for
from groundling.serve.settings import Limits
from groundling.support.models.batching import Batcher

DOCUMENT, OTHER = "The river is the Tagus. " * 30, "He said so in 1984. " * 30


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.convertible(tmp_path_factory.mktemp("wide"))


def load(folder, **options):
    """A monitor, and a function that gives how many tokens a call of it has to read first."""
    probe = folder / "probe.safetensors"
    monitor = Monitor.load(folder, probe=probe, device="cpu", verifier="none", **options)
    forward, new = monitor._model.forward, []

    def counting(queries, layers):
        new.append(len(queries[0].ids) - queries[0].cached)
        return forward(queries, layers)

    def cost(prompt, context=DOCUMENT):
        new.clear()
        monitor.ask(prompt, context=context, max_new_tokens=3)
        return new[0]

    monitor._model.forward = counting
    return monitor, cost


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_document_is_read_once_and_the_answers_stay(folder, dtype):
    (monitor, cost), (fresh, _) = (load(folder, dtype=dtype, prefix_cache=n) for n in (64, 0))
    assert cost("Where?") > 150 and cost("Who?", OTHER) > 150 and cost("When?") < 30
    for each in "Where?", "Why?":
        ours, theirs = (m.ask(each, context=DOCUMENT, max_new_tokens=9) for m in (monitor, fresh))
        assert_same(ours, theirs)
        assert_same(*(m.check(each, "It is long.", context=OTHER) for m in (monitor, fresh)))


@pytest.mark.parametrize(("dtype", "megabytes"), [("int8", 0.9), ("float32", 2.3)])
def test_the_oldest_gives_way_within_the_budget(folder, dtype, megabytes):
    monitor, cost = load(folder, dtype=dtype, prefix_cache=megabytes)
    assert cost("Where?") > 150 > cost("When?")
    assert cost("Who?", OTHER) > 150 and cost("Why?") > 150
    held = {
        part: n for cache in monitor._setup.prefixes._caches for part, n in cache.memory.items()
    }
    assert 0 < sum(held.values()) <= megabytes * 2**20
    with pytest.raises(InputError, match="0 or more megabytes"):
        load(folder, prefix_cache=-1)


def test_a_model_that_the_user_holds_keeps_nothing(folder):
    monitor, cost = load(folder, dtype="float32")
    assert cost("Where?") > 150 and monitor.model and cost("When?") > 150


def test_each_server_has_a_cache_of_its_own_and_forwarded_keys_share_none(folder):
    monitor, _ = load(folder)
    first, second = (service_for(monitor, None, Limits(), None, None, False) for _ in "ab")
    assert first.setup.prefixes is not second.setup.prefixes and first.setup.prefixes.megabytes
    gateway = Monitor.load(folder, upstream="http://127.0.0.1:1/v1", verifier="none")
    for forwards in True, False:
        served = service_for(gateway, None, Limits(), None, None, forwards)
        assert bool(served.setup.prefixes.megabytes) is not forwards


def test_threads_share_batches_and_one_that_fails_fails_alone():
    batches, began, go = [], threading.Event(), threading.Event()

    def work(items):
        began.set()
        go.wait()
        batches.append(items)
        return [10 // item for item in items]

    batcher = Batcher(work, 3)
    with ThreadPoolExecutor(2) as pool:
        long = pool.submit(batcher.run, range(1, 10), lambda _: 1)
        began.wait()
        short = pool.submit(batcher.run, [-1], lambda _: 1)
        while len(batcher._calls) < 2:
            pass
        go.set()
    assert long.result() == {n: 10 // n for n in range(1, 10)} and short.result() == {-1: -10}
    assert batches[:2] == [[1, 2, 3], [-1, 4, 5]]
    with pytest.raises(ZeroDivisionError):
        batcher.run([1, 0], lambda _: 1)
    assert batcher.run([2], lambda _: 1) == {2: 5}
