"""A monitor's connection to an upstream: closing it, and using it after a fork."""

import multiprocessing
import threading

import pytest
from endpoint import writing
from serving import eventually

from groundling import GroundlingError, Monitor

TEXT = "It makes pumps."


@pytest.fixture
def options(endpoint):
    endpoint.respond = writing(TEXT)
    return {"upstream": endpoint.url, "writer": "mock", "verifier": "none"}


def test_closing_frees_every_thread_and_a_later_call_reconnects(options):
    before = set(threading.enumerate())
    with Monitor.load(**options) as monitor:
        assert monitor.ask("What?").text == TEXT
        assert set(threading.enumerate()) > before
    assert eventually(lambda: set(threading.enumerate()) <= before)
    assert monitor.ask("What?").text == TEXT
    monitor.close()


def test_a_connection_that_closes_before_any_reply_is_tried_once_more(options, endpoint):
    def hang_up(request):
        if len(endpoint.requests) != 2:
            raise ConnectionAbortedError
        return writing(TEXT)(request)

    endpoint.respond = hang_up
    with Monitor.load(**options) as monitor:
        assert monitor.ask("What?").text == TEXT
        with pytest.raises(GroundlingError, match="broke off"):
            monitor.ask("What?")
    assert len(endpoint.requests) == 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_ask_and_so_can_its_parent(options):
    forking = multiprocessing.get_context("fork")
    with Monitor.load(**options) as monitor:
        monitor.ask("What?")
        texts = forking.Queue()
        child = forking.Process(target=lambda: texts.put(monitor.ask("What?").text), daemon=True)
        child.start()
        assert texts.get(timeout=60) == monitor.ask("What?").text == TEXT
        child.join()
