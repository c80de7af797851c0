import io
import logging
import sys

import pytest
import tiny
from helpers import GPT2, SMALL, Outcome
from hypothesis import settings

from groundling import Monitor
from groundling.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def small():
    return Monitor.load(SMALL, device="cpu")


@pytest.fixture(scope="session")
def gpt2():
    return Monitor.load(GPT2, device="cpu")


@pytest.fixture
def monitor(tmp_path):
    """A tiny random base model, fresh for each test."""
    return tiny.monitor(tmp_path)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of a tiny random chat model, which also holds a probe for it."""
    folder = tmp_path_factory.mktemp("tiny-chat")
    module, words = tiny.model(), tiny.tokenizer(tiny.CHATML)
    module.save_pretrained(folder)
    words.save_pretrained(folder)
    tiny.probe(module, words, folder / "probe.safetensors")
    return folder


@pytest.fixture
def on_tiny(saved):
    return ["--model", saved, "--probe", saved / "probe.safetensors"]


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process. Any traceback would fail the test."""
    logger = logging.getLogger("groundling")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run(*arguments, stdin=""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["groundling", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    return run
