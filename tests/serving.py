"""Real servers on loopback: in this process around a monitor, or as the command."""

import re
import subprocess
import threading
import time
from contextlib import contextmanager

import uvicorn
from helpers import COMMAND

from groundling.serve.app import build_app
from groundling.serve.running import bind
from groundling.serve.service import Service
from groundling.serve.settings import Access, Limits


@contextmanager
def serving(monitor, access=None, search=None, thinking=None, **limits):
    """Yields its address."""
    service = Service(monitor._setup, "tiny", Limits(**limits), search, thinking)
    app = build_app(service, access or Access())
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with bind("127.0.0.1", 0) as bound:
        bound.listen()
        thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{bound.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def command(*flags):
    """Yields the process and its address."""
    arguments = [*COMMAND, "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "Serving" in line)
            yield process, re.search(r"http://[\d.:]+", line)[0]
        finally:
            process.kill()


@contextmanager
def paused(monitor):
    """The model waits before each pass, until the block ends."""
    go = threading.Event()
    with monitor.model.register_forward_pre_hook(lambda *_: go.wait() and None):
        try:
            yield
        finally:
            go.set()


def eventually(holds):
    for _ in range(3000):
        if holds():
            return True
        time.sleep(0.02)
    return False
