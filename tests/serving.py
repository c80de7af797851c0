"""Real servers on loopback: in this process around a monitor, or as the command."""

import os
import re
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress

import openai
import uvicorn
from helpers import COMMAND

from groundling.serve.app import build_app
from groundling.serve.running import bind, service_for, sinks_for
from groundling.serve.settings import Access, Limits

_ADDRESS = "--host", "127.0.0.1", "--port", "{}"


@contextmanager
def serving(
    monitor,
    access=None,
    search=None,
    thinking=None,
    log=None,
    forwards_key=False,
    exports_text=False,
    **limits,
):
    """Yields its address. Around a monitor with an upstream, it is a gateway."""
    service = service_for(monitor, "tiny", Limits(**limits), search, thinking, forwards_key)
    sinks = sinks_for(log, exports_text)
    app = build_app(service, access or Access(), sinks, lambda: server.should_exit)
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
def command(*flags, **environment):
    """Yields the process and its address."""
    arguments = [*COMMAND, "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            line = next(line for line in process.stderr if "Serving" in line)
            yield process, re.search(r"page is at (http://[\d.:]+)", line)[1]
        finally:
            process.kill()


def client_of(address, key="unused"):
    return openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@contextmanager
def running(arguments, log, health="health", port=0, flags=_ADDRESS, **environment):
    """Another program's server, on a free port. Yields its URL once it is up."""
    port = port or free_port()
    arguments = [*map(str, arguments), *(each.format(port) for each in flags)]
    with log.open("w") as file:
        process = subprocess.Popen(
            arguments, stdout=file, stderr=file, env=os.environ | environment
        )

    def is_up():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/{health}"):
            return True

    try:
        assert eventually(is_up, 0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


@contextmanager
def paused(monitor):
    """The model waits before each pass, until the block ends."""
    go = threading.Event()
    with monitor.model.register_forward_pre_hook(lambda *_: go.wait() and None):
        try:
            yield
        finally:
            go.set()


def eventually(holds, pause=0.02):
    for _ in range(3000):
        if holds():
            return True
        time.sleep(pause)
    return False
