"""End another thread's work between two passes of a model, once nobody waits for it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")

_thread = threading.local()


class Interrupted(BaseException):
    """No handler of errors is to take it for one."""


def checkpoint() -> None:
    if (unwanted := getattr(_thread, "unwanted", None)) and unwanted.is_set():
        raise Interrupted


async def interruptibly(pool: Executor, work: Callable[[], T]) -> T:
    """When this is cancelled, the work is dropped, or ends at its next `checkpoint`."""
    unwanted = threading.Event()

    def run() -> T:
        _thread.unwanted = unwanted
        return work()

    try:
        return await asyncio.wrap_future(pool.submit(run))
    finally:
        unwanted.set()
