"""An earlier commit and this checkout, each in a process of its own, to take turns."""

import io
import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub.constants import HF_HOME

ROOT, RELEASE = Path(__file__).parents[1], "b9e4150"


@dataclass(frozen=True)
class Version:
    environment: dict[str, str]  # in which `groundling` is this version
    worker: subprocess.Popen[str]

    def run(self, job: str, *arguments: object) -> Any:
        print(json.dumps([job, *arguments]), file=self.worker.stdin, flush=True)
        return json.loads(self.worker.stdout.readline())


@contextmanager
def versions(script: str, commit: str) -> Iterator[list[Version]]:
    """The earlier one, then this. `script` calls `work`."""
    with ExitStack() as stack:
        old, found = Path(stack.enter_context(TemporaryDirectory())), []
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(old, filter="data")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        # In one cache, each version would replace the other's converted models.
        own_cache = {"XDG_CACHE_HOME": str(old / "cache"), "HF_HOME": HF_HOME}
        for root, caches in (old, own_cache), (ROOT, {}):
            environment = {**os.environ, **caches, "PYTHONPATH": str(root / "src")}
            worker = subprocess.Popen([sys.executable, script, "work"], env=environment, **pipes)
            found.append(Version(environment, stack.enter_context(worker)))
        yield found


def work(jobs: Mapping[str, Callable[..., object]]) -> bool:
    """If this process is a worker, do the jobs that it is sent. Each also gets an empty folder."""
    if sys.argv[1:] != ["work"]:
        return False
    for line in sys.stdin:
        job, *arguments = json.loads(line)
        with TemporaryDirectory() as folder:
            print(json.dumps(jobs[job](*arguments, Path(folder))), flush=True)
    return True
