"""Reach an upstream from code that isn't asynchronous."""

import asyncio
import os
import threading
import weakref
from collections.abc import Coroutine
from typing import Any, TypeVar

from groundling.defaults import UPSTREAM_KEY
from groundling.writers.server.client import Upstream

T = TypeVar("T")


class Connection:
    """A client with an event loop in a thread of its own, as the caller's may be running already.

    Threads don't survive a fork, so it serves only the process that made it.
    """

    def __init__(self, url: str, key_variable: str = UPSTREAM_KEY) -> None:
        self.upstream, self._process = Upstream(url, key_variable), os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=_serve, args=(self._loop, self.upstream), name="groundling-upstream", daemon=True
        )
        self._thread.start()
        self._stop = weakref.finalize(self, _stop, self._loop, self._process)

    @property
    def is_open(self) -> bool:
        return self._stop.alive and self._process == os.getpid()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def start(self, work: Coroutine[Any, Any, object]) -> None:
        """Run the work without waiting for it. A closed connection has ended all work already."""
        if self.is_open:
            asyncio.run_coroutine_threadsafe(work, self._loop)
        else:
            work.close()

    def close(self) -> None:
        if self.is_open:
            self._stop()
            self._thread.join()


def _serve(loop: asyncio.AbstractEventLoop, upstream: Upstream) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
        runner.run(upstream.close())


def _stop(loop: asyncio.AbstractEventLoop, process: int) -> None:
    if process == os.getpid():
        loop.call_soon_threadsafe(loop.stop)
