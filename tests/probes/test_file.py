"""The probe file, and which model it belongs to."""

import json
import shutil

import pytest
import safetensors.torch
import tiny
import torch
from helpers import STORED
from safetensors import safe_open

from groundling import Monitor, ProbeError
from groundling.probes.file import load_probe


@pytest.fixture
def path(monitor, tmp_path):
    return tmp_path / "p.safetensors"


def description(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["groundling"])


def rewrite(path, **changes):
    metadata = {"groundling": json.dumps(description(path) | changes)}
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), metadata))


def rewrite_head(path, name, **changes):
    heads = description(path)["heads"]
    rewrite(path, heads=heads | {name: heads[name] | changes})


def released(path):
    return shutil.copy(STORED / "probe-3.safetensors", path)


def test_the_file_states_its_version_and_its_side_of_the_final_norm(path):
    assert description(path)["version"] == 4
    assert description(path)["last_layer"] == "after the final norm"


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes()[:-9] + b"\1" * 9),
        lambda path: torch.save({"weight": torch.ones(2)}, path),
        lambda path: safetensors.torch.save_file({"weight": torch.ones(2)}, path),
        lambda path: rewrite_head(path, "risk", features=["states-last@1"]),
        lambda path: rewrite_head(path, "risk", layer=99),
        lambda path: rewrite_head(path, "risk", calibration=None),
        lambda path: rewrite_head(path, "with_context", calibration=None),
        lambda path: rewrite_head(path, "grounding", layer=99),
        lambda path: rewrite(path, heads={}),
        lambda path: rewrite(path, grounding="memory"),
        lambda path: rewrite(released(path), features={"pooling": "last", "layer": 3}),
        lambda path: rewrite(released(path), features={"pooling": "claims", "layer": 99}),
        lambda path: rewrite(released(path), calibration=None),
        lambda path: rewrite(released(path), variants={"with_context": None}),
        lambda path: rewrite(
            released(path), variants={"smalltalk": description(path)["calibration"]}
        ),
        lambda path: rewrite(released(path), grounding={"layer": 99}),
    ],
)
def test_a_damaged_probe_is_refused(path, damage):
    damage(path)
    with pytest.raises(ProbeError, match=r"damaged.*groundling fit"):
        load_probe(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, version=5)
    with pytest.raises(ProbeError, match="Upgrade"):
        load_probe(path)


def test_a_later_version_of_a_feature_group_asks_for_an_upgrade(path):
    rewrite_head(path, "with_context", features=["claims@1", "overlap@99"])
    with pytest.raises(ProbeError, match="Upgrade"):
        load_probe(path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_copy_in_any_dtype_is_the_same_model(path, dtype, caplog):
    assert Monitor(tiny.model().to(dtype), tiny.tokenizer(), probe=path).threshold == 0.6
    assert not caplog.text


def test_other_weights_of_the_same_shape_work_with_a_warning(path, caplog):
    assert Monitor(tiny.model(seed=1), tiny.tokenizer(), probe=path).check("a", "b").tokens
    assert "other weights" in caplog.text


@pytest.mark.parametrize(
    ("module", "words", "message"),
    [
        (tiny.model(num_hidden_layers=3), tiny.tokenizer(), "3 blocks"),
        (tiny.model("qwen3"), tiny.tokenizer(), "qwen3"),
        (tiny.model(), tiny.tokenizer(sentencepiece=True), "another tokenizer"),
    ],
)
def test_another_shape_is_refused(path, module, words, message):
    with pytest.raises(ProbeError, match=f"{message}.*groundling fit"):
        Monitor(module, words, probe=path)
