import hashlib
import io
import logging
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pooch
import pytest
import tiny
import torch
from endpoint import MockEndpoint
from helpers import GPT2, SMALL, Outcome
from huggingface_hub import constants
from hypothesis import settings
from platformdirs import user_cache_path

from groundling import Monitor
from groundling.cli import main
from groundling.support.loading import VerifierLoader

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.register_profile("long", deadline=None, database=None, max_examples=10_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

USER_CACHE = user_cache_path("groundling")

if "PYTEST_XDIST_WORKER" in os.environ:  # a core for each worker, and for what it starts
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    has_data = Path(os.environ.get("GROUNDLING_DATA", ""), "pararel").is_dir()
    for item in items:
        if {"small", "gpt2", "real"} & {*item.fixturenames}:
            item.add_marker("model")
        if item.get_closest_marker("data") and not has_data:
            item.add_marker(pytest.mark.skip("GROUNDLING_DATA names no copy of the public data"))


@pytest.fixture(autouse=True)
def only_what_is_marked(request, monkeypatch, tmp_path_factory):
    """Whatever this machine has, a test gets the models and the data only if it says so."""
    nowhere, retrieve = tmp_path_factory.mktemp("cache"), pooch.retrieve
    monkeypatch.setenv("HF_HOME", constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(nowhere))
    if request.node.get_closest_marker("model"):  # converting it for each test would be slow
        (nowhere / "groundling").mkdir()
        for made in "int8", "kernels":
            (USER_CACHE / made).mkdir(parents=True, exist_ok=True)
            (nowhere / "groundling" / made).symlink_to(USER_CACHE / made)

    def from_loopback(url, *arguments, **options):
        if not url.startswith("http://127.0.0.1:"):
            pytest.fail(f"{url} would be downloaded. Mark the test with `data`.")
        return retrieve(url, *arguments, **options)

    monkeypatch.setattr(pooch, "retrieve", from_loopback)
    if not request.node.get_closest_marker("data"):
        monkeypatch.delenv("GROUNDLING_DATA", raising=False)
    if not request.node.get_closest_marker("model"):
        for name, value in ("HF_HUB_CACHE", str(nowhere)), ("HF_HUB_OFFLINE", True):
            monkeypatch.setattr(constants, name, value)
            monkeypatch.setenv(name, str(value))


@pytest.fixture(autouse=True)
def the_verifier_is_not_missed(request, monkeypatch):
    """Unchecked sentences all have a risk of 1, so a comparison of their scores proves nothing."""
    missed, real = [], VerifierLoader._for

    def noted(*given):
        found = real(*given)
        missed.append(found if isinstance(found, str) else None)
        return found

    monkeypatch.setattr(VerifierLoader, "_for", noted)
    yield
    is_meant = request.node.get_closest_marker("no_verifier")
    assert is_meant or "no_verifier" not in missed, 'Pass verifier="none", or mark it `model`.'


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
def probe_alone(on_tiny):
    """For commands that take a verifier, and answers with a context."""
    return [*on_tiny, "--verifier", "none"]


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


@pytest.fixture
def endpoint(monkeypatch):
    """A mock OpenAI endpoint on loopback. Set its `respond` to change what it does."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with MockEndpoint() as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def server():
    """A web server on loopback that offers `server.files` as the model hub would."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = served.files.get(self.path)
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(len(body or b"")))
            if body is None:
                self.send_header("X-Error-Code", served.refusal)
            else:
                self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
                self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(served.files.get(self.path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.refusal = "RepoNotFound"
        served.files, served.url = {}, f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()
