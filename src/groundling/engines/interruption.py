"""End another thread's work between two passes of a model, once nobody waits for it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")

_thread = threading.local()


class Interrupted(BaseException):
    """Ends cancelled work. It is no `Exception`, so that error handlers let it pass."""


def checkpoint() -> None:
    """Raise `Interrupted` if this thread's work has been cancelled."""
    if (unwanted := getattr(_thread, "unwanted", None)) and unwanted.is_set():
        raise Interrupted


async def interruptibly(pool: Executor, work: Callable[[], T]) -> T:
    """Run `work` in the pool. If this is cancelled, the work ends at its next `checkpoint`."""
    unwanted = threading.Event()

    def run() -> T:
        _thread.unwanted = unwanted
        return work()

    try:
        return await asyncio.wrap_future(pool.submit(run))
    finally:
        unwanted.set()
