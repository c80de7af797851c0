"""`groundling ask` and the command line as a whole."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest
import tiny
import torch
from helpers import COMMAND
from transformers import BertConfig, T5Config

from groundling import Monitor

SHORT = ["--max-new-tokens", 6]


def test_help_imports_no_torch():
    for command in ([], ["ask"], ["check"], ["fit"]):
        run = [sys.executable, "-X", "importtime", "-m", "groundling", *command, "--help"]
        done = subprocess.run(run, capture_output=True, text=True, check=True)
        assert "Usage" in done.stdout
        assert " torch" not in done.stderr


@pytest.mark.slow
def test_ask_imports_nothing_of_fit(on_tiny):
    run = [sys.executable, "-X", "importtime", "-m", "groundling", "ask", "Hi", *on_tiny, *SHORT]
    done = subprocess.run(list(map(str, run)), capture_output=True, text=True, check=True)
    assert "Answer risk" in done.stdout
    assert "groundling.scoring" in done.stderr
    # The signature of `lab.fit`, and its printing, come with the command line.
    assert set(re.findall(r"groundling\.lab\.fitting\.(\w+)", done.stderr)) == {"api", "tables"}


def test_every_flag_reaches_the_monitor(cli, probe_alone, saved, tmp_path):
    (tmp_path / "note.txt").write_text("Café\r\nat nine.", encoding="utf-16", newline="")
    flags = ["--system", "Be brief.", "--context", tmp_path / "note.txt", "--threshold", 0.1]
    flags += ["--temperature", 1.5, "--top-k", 30, "--top-p", 0.9, "--repetition-penalty", 1.2]
    done = cli(
        "ask", "When?", *probe_alone, *SHORT, *flags, "--seed", 4, "--json", "--out", tmp_path / "a"
    )
    expected = Monitor.load(saved, probe=saved, threshold=0.1, verifier="none").ask(
        "When?",
        system="Be brief.",
        context="Café\nat nine.",
        max_new_tokens=6,
        temperature=1.5,
        top_k=30,
        top_p=0.9,
        repetition_penalty=1.2,
        seed=4,
    )
    assert (done.status, done.rows) == (0, [expected.to_dict()])
    assert json.loads((tmp_path / "a").read_bytes()) == expected.to_dict()


@pytest.mark.parametrize(
    "stdin", ["Hi\n", '\ufeff{"messages": [{"role": "user", "content": "Hi"}]}']
)
def test_a_prompt_or_a_conversation_on_standard_input(cli, on_tiny, stdin):
    direct = cli("ask", "Hi", *on_tiny, *SHORT, "--json").rows
    assert direct[0]["tokens"]
    assert cli("ask", *on_tiny, *SHORT, "--json", stdin=stdin).rows == direct


@pytest.mark.parametrize(("limit", "status"), [(0, 3), (1, 0), (1.5, 2), ("nan", 2)])
def test_fail_above(cli, on_tiny, limit, status):
    assert cli("ask", "Hi", *on_tiny, *SHORT, "--fail-above", limit).status == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "prompt is empty"),
        ([], "prompt is empty"),
        (["#" * 300], "at most 256"),
        (["Hi", "--context", "absent.txt"], "absent.txt"),
        (["Hi", "--device", "abacus"], "no device"),
        (["Hi", "--dtype", "int3"], "Unknown dtype"),
        (["Hi", "--probe", "absent.safetensors"], "Can't find the probe"),
        (["Hi", "--probe", "gpt2"], "fitted for openai-community/gpt2"),
        (["Hi", "--out", "absent/answer.json"], "no folder"),
    ],
)
def test_bad_input_gets_a_short_message(cli, on_tiny, arguments, message):
    done = cli("ask", *on_tiny, *arguments)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert done.err.count("\n") == 1


def test_a_model_without_a_probe_is_scored_and_told_how_to_get_one(cli, saved):
    done = cli("ask", "Hi", "--model", saved, "--max-new-tokens", 4, "--json")
    assert (done.status, done.rows[0]["signals"]) == (0, ["probabilities"])
    assert f"groundling fit {saved} --out" in done.err


@pytest.mark.parametrize(
    ("config", "message"), [(BertConfig, "an encoder."), (T5Config, "seq2seq")]
)
def test_models_that_are_not_causal_are_refused(cli, tmp_path, config, message):
    config().save_pretrained(tmp_path)
    done = cli("ask", "Hi", "--model", tmp_path)
    assert done.status == 2
    assert message in done.err


def test_remote_code_is_never_run(cli, tmp_path):
    config = {"model_type": "home-made", "auto_map": {"AutoConfig": "made.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "made.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    done = cli("ask", "Hi", "--model", tmp_path)
    assert done.status == 2
    assert "never runs" in done.err
    assert not (tmp_path / "ran").exists()


def test_pickled_weights_are_never_opened(cli, tmp_path):
    module = tiny.model()
    module.config.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    torch.save(module.state_dict(), tmp_path / "pytorch_model.bin")
    done = cli("ask", "Hi", "--model", tmp_path)
    assert done.status == 2
    assert "pickles" in done.err


def on_hub(endpoint, home, *arguments):
    settings = {"HF_ENDPOINT": endpoint, "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    settings["HF_HUB_OFFLINE"] = "0"
    command = [*COMMAND, "ask", "Hi", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)


@pytest.mark.slow
def test_an_unknown_model_is_named(server, tmp_path):
    done = on_hub(server.url, tmp_path, "--model", "nobody/nothing")
    assert done.returncode == 2
    assert done.stderr.startswith("Error: Can't find the model nobody/nothing")


@pytest.mark.slow
def test_a_gated_model_is_named(server, tmp_path):
    server.refusal = "GatedRepo"
    done = on_hub(server.url, tmp_path, "--model", "someone/gated")
    assert done.returncode == 2
    assert done.stderr.startswith("Error: someone/gated is gated")


@pytest.mark.slow
def test_no_network_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        done = on_hub(f"http://127.0.0.1:{closed.getsockname()[1]}", tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Can't reach the model hub")


@pytest.mark.slow
def test_a_cached_model_needs_no_network(saved, tmp_path):
    cached = tmp_path / "hub" / "models--someone--tiny"
    shutil.copytree(saved, cached / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("0" * 40)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = on_hub(hub, tmp_path, "--model", "someone/tiny", "--probe", saved, "--json", *SHORT)
    assert json.loads(done.stdout)["model"] == "someone/tiny"


def test_a_probe_by_its_hub_name(server, saved, tmp_path):
    server.files["/someone/probes/resolve/main/probe.safetensors"] = (
        saved / "probe.safetensors"
    ).read_bytes()
    done = on_hub(
        server.url, tmp_path, "--model", saved, "--probe", "someone/probes", "--json", *SHORT
    )
    assert json.loads(done.stdout)["calibration"] == "random weights"


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.model
def test_ctrl_c_ends_without_a_traceback():
    command = [*COMMAND, "ask", "The river is", "--model", "openai-community/gpt2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, preexec_fn=heed, **pipes) as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert process.returncode == 130
    assert b"Traceback" not in errors
