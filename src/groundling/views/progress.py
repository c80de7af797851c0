"""Progress on standard error: bars in a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

Update = Callable[[str, int, int | None], None]  # the task, how much is done, and of how much
_SECONDS_A_LINE = 30


@contextmanager
def progress_display(quiet: bool = False) -> Iterator[Update]:
    console = Console(stderr=True)
    if quiet:
        yield lambda *_: None
    elif console.is_terminal:
        with _bars(console) as update:
            yield update
    else:
        yield _lines()


@contextmanager
def _bars(console: Console) -> Iterator[Update]:
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=600,  # a shard can take a minute
    ) as bars:

        def update(name: str, done: int, total: int | None) -> None:
            if name not in tasks:
                tasks[name] = bars.add_task(name, total=total)
            bars.update(tasks[name], completed=done)

        yield update


def _lines() -> Update:
    printed: dict[str, float] = {}

    def update(name: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if now - printed.setdefault(name, now) >= _SECONDS_A_LINE or done == total:
            printed[name] = now
            print(f"{name}: {done}" + (f" of {total}" if total else ""), file=sys.stderr)

    return update
