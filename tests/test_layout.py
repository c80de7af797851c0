"""What the import contracts can't hold."""

import ast
import subprocess
import sys
from collections import Counter
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
import towns
from helpers import STORED, write_rows
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import groundling

BASE_INSTALL = """
import sys
from groundling.cli import main

sys.modules.update(dict.fromkeys(set({absent}) - set(sys.modules)))
for sys.argv in {commands}:
    try:
        main()
    except SystemExit as end:
        assert not end.code, sys.argv
"""


def test_a_class_name_means_one_thing():
    trees = (ast.parse(path.read_bytes()) for path in Path(groundling.__path__[0]).rglob("*.py"))
    names = Counter(node.name for t in trees for node in t.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def brought_by(package, found):
    found.add(canonicalize_name(package))
    for needed in map(Requirement, requires(package) or ()):
        is_needed = not needed.marker or needed.marker.evaluate({"extra": ""})
        if is_needed and canonicalize_name(needed.name) not in found:
            brought_by(needed.name, found)
    return found


@pytest.mark.slow
def test_ask_check_and_fit_need_no_extra(tmp_path):
    base = brought_by("groundling", set())
    absent = [
        module
        for module, packages in packages_distributions().items()
        if base.isdisjoint(map(canonicalize_name, packages))
    ]
    assert {"sklearn", "scipy", "pyarrow", "matplotlib", "fastapi"} <= set(absent)
    write_rows(tmp_path / "towns.jsonl", towns.ARTICLES)
    write_rows(tmp_path / "log.jsonl", towns.LOG[:2])
    model, fitted = str(STORED / "towns"), ["--probe", "p.safetensors"]
    text = ["--corpus", "towns.jsonl", "--tagger", "rules", "--questions", "0", "--contexts", "20"]
    commands = [
        ["", "fit", model, *text, "--out", "p.safetensors"],
        ["", "ask", "It is", "--model", model, *fitted, "--max-new-tokens", "4"],
        ["", "check", "log.jsonl", "--model", model, *fitted, "--out", "scored.csv"],
    ]
    program = BASE_INSTALL.format(absent=absent, commands=commands)
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "2 scored" in done.stderr
