"""The package installs, and runs away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COMMAND, GPT2

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.model
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_answers_with_its_own_probe(source, tmp_path):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(tmp_path)], check=True)
    for name in ("groundling/py.typed", "groundling/lab/data/catalogue.json", "bin/groundling"):
        assert (site / name).exists()

    def output(*command):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(site) in output(sys.executable, "-c", "import groundling as g; print(g.__file__)")
    flags = ["--model", GPT2, "--max-new-tokens", "3", "--json"]
    assert len(json.loads(output(*COMMAND, "ask", "The river is", *flags))["tokens"]) == 3
