"""A real Ray head, and a worker node that has all the cores, on loopback."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

RAY = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
COMMON = ["--object-store-memory=200000000"]
HEAD, WORKER = "127.0.0.2", "127.0.0.3"  # for 127.0.0.1, Ray would put the outside address
LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@contextmanager
def precaution():
    """The environment under which a head stays on this machine.

    Even with its statistics off, a head asks the clouds' metadata services unless it finds this
    file, and reports that they are off. That report goes to a port that takes no calls.
    """
    with TemporaryDirectory() as home, socket.socket() as deaf:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        deaf.bind(("127.0.0.1", 0))
        report = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        yield {"HOME": home, "RAY_USAGE_STATS_REPORT_URL": report}


@contextmanager
def cluster(cores=1, gpus=0):
    """Yields the head's address, and the worker node's process. Its GPUs are only declared."""
    with ExitStack() as stack:
        private = stack.enter_context(precaution())
        home = private["HOME"]
        with socket.create_server((HEAD, 0)) as free:
            port = free.getsockname()[1]
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={home}"]
        stack.enter_context(_node(HEAD, [*head, "--num-cpus=0", "--num-gpus=0"], private))
        address = f"{HEAD}:{port}"
        worker = [f"--address={address}", f"--num-cpus={cores}", f"--num-gpus={gpus}"]
        yield address, stack.enter_context(_node(WORKER, worker))


@contextmanager
def _node(host, flags, more=None):
    with subprocess.Popen(
        [*RAY, *COMMON, f"--node-ip-address={host}", *flags],
        env={**os.environ, **LOCAL, "PYTHONUNBUFFERED": "1", **(more or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            said = []
            while "Ray runtime started" not in (line := process.stdout.readline()):
                said.append(line)
                assert line, "".join(said)
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)
