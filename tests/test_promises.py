"""What later releases must keep: the public names, and files stored by this one.

Add to these lists and to `stored/`. Never change what is there.
"""

import inspect
from dataclasses import fields
from pathlib import Path

import pytest
import torch
import typer

import groundling
from groundling import Answer, Monitor
from groundling.cli import app
from groundling.fit.examples import read_shard
from groundling.probe.file import load_probe
from groundling.runs import read_run

STORED = Path(__file__).parent / "stored"
FIELDS = {
    "Answer": "id text risk flagged model observer calibration sentences tokens reasoning",
    "Sentence": "text start end risk flagged grounding evidence",
    "Token": "text start end risk grounding",
    "Evidence": "document start end",
    "Reasoning": "text",
}
ARGUMENTS = {
    "__init__": "model tokenizer probe threshold",
    "load": "model probe threshold device dtype",
    "ask": "prompt context system max_new_tokens sampling",
    "stream": "prompt context system max_new_tokens sampling",
    "check": "prompt text context system writer",
    "watch": "context",
}
FLAGS = {
    "ask": "context system model probe device dtype max-new-tokens temperature top-k top-p "
    "repetition-penalty seed threshold fail-above json out",
    "check": "model probe writer device dtype limit threshold fail-above json out",
    "fit": "out corpus text-from recipe limit questions minutes tagger seed pooling layers head "
    "false-alarm-rate device dtype json",
}


def test_public_names():
    errors = ["GroundlingError", "InputError", "ModelError", "ProbeError"]
    assert {"Monitor", *FIELDS, *errors} <= set(groundling.__all__)
    for name, expected in FIELDS.items():
        assert set(expected.split()) <= {field.name for field in fields(getattr(groundling, name))}
    for name, expected in ARGUMENTS.items():
        assert set(expected.split()) <= set(inspect.signature(getattr(Monitor, name)).parameters)


@pytest.mark.parametrize("name", FLAGS)
def test_flags(name):
    found = {flag for p in typer.main.get_command(app).commands[name].params for flag in p.opts}
    assert {f"--{flag}" for flag in FLAGS[name].split()} <= found


def test_a_version_1_probe_opens_and_gives_the_same_risk():
    probe = load_probe(STORED / "probe-1.safetensors")
    assert (probe.model.architecture, probe.features.pooling) == ("llama", "claims")
    features = torch.linspace(-0.1, 0.1, probe.features.size(probe.model.width))
    assert probe.calibration.risk(float(probe.head(features))) == pytest.approx(0.0231, abs=1e-4)
    assert probe.validation["sets"]


def test_a_version_1_fit_run_opens():
    run = read_run(STORED / "fit-1", "fit")
    labelled = read_shard(run, "continuations-00000")
    assert [example.wrong for example, _ in labelled] == [True, False]
    for example, readings in labelled:
        assert readings.states.shape == (len(example.pieces) + 1, len(run.settings["layers"]), 32)


def test_a_version_1_check_run_opens():
    scored, failed = read_run(STORED / "check-1", "check").read("rows-0000000")
    assert Answer.from_dict(scored).text == " It is on the Tagus."
    assert failed["line"] == 2
