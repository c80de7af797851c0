"""Jobs that were killed under the first release resume, and keep what they had done."""

import json
import shutil

import pytest
import towns
from helpers import STORED, read_rows, write_rows
from huggingface_hub import constants

from groundling import Monitor
from groundling.files.runs import digest, read_run


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return towns.on_the_hub(tmp_path / "hub")


def revision(run):
    return json.loads((run / "manifest.json").read_bytes())["settings"]["model"]["revision"]


def resume(cli, command, stored, out):
    """Run it afresh, and from the stored folder. Returns the fresh run's file."""
    run = shutil.copytree(STORED / stored, out.with_name(f"{out.name}.run"))
    shards = {path: path.stat().st_mtime_ns for path in run.glob("*.jsonl")}
    for target in out, (fresh := out.with_stem("fresh")):
        done = cli(*command, "--out", target)
        assert done.status == 0, done.err
    assert shards == {path: path.stat().st_mtime_ns for path in shards}
    assert 0 < len(shards) < len(list(run.glob("*.jsonl")))
    assert (revision(run), revision(fresh.with_name(f"{fresh.name}.run"))) == (None, towns.REVISION)
    return fresh


def test_a_killed_check_resumes(cli, model, tmp_path):
    log, out = write_rows(tmp_path / "log.jsonl", towns.LOG), tmp_path / "scored.jsonl"
    command = "check", log, "--model", model, "--probe", STORED / "probe-3.safetensors"
    command += "--verifier", "none"
    fresh, resumed = read_rows(resume(cli, command, "killed-check-1", out)), read_rows(out)
    assert [row["id"] for row in resumed] == list(range(len(towns.LOG)))
    assert [row["risk"] for row in resumed] == pytest.approx([r["risk"] for r in fresh], abs=1e-3)


@pytest.mark.slow
def test_a_killed_fit_resumes(cli, model, tmp_path):
    corpus, out = write_rows(tmp_path / "towns.jsonl", towns.ARTICLES), tmp_path / "p.safetensors"
    text = ["--corpus", corpus, "--tagger", "rules", "--questions", 0, "--contexts", 0]
    fresh = resume(cli, ["fit", model, *text, "--recipe", "entities"], "killed-fit-1", out)
    ours, theirs = (Monitor.load(model, probe=probe) for probe in (out, fresh))
    assert ours._probe.training == theirs._probe.training
    assert ours.threshold == pytest.approx(theirs.threshold, abs=0.01)


@pytest.mark.parametrize(
    ("version", "stored", "recipe"),
    [
        (1, "default", "entities"),
        (1, "mixed", "default"),
        (1, "mind-code", "mind-code"),
        (2, "default", "default"),
    ],
)
def test_a_fit_run_names_its_recipe_as_the_flag_does(tmp_path, version, stored, recipe):
    manifest = {"version": version, "job": "fit", "settings": {"recipe": stored}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    run = read_run(tmp_path, "fit")
    assert run.settings == {"recipe": recipe}
    assert run.checksum == digest([{"recipe": stored}]), "a run that borrows its text recorded this"


def test_another_revision_is_another_run(cli, model, tmp_path):
    log, out = write_rows(tmp_path / "log.jsonl", towns.LOG[:2]), tmp_path / "scored.jsonl"
    command = "check", log, "--model", model, "--probe", STORED / "probe-3.safetensors"
    command += "--verifier", "none"
    assert cli(*command, "--out", out).status == 0
    manifest = tmp_path / "scored.jsonl.run" / "manifest.json"
    manifest.write_text(manifest.read_text().replace(towns.REVISION, "0" * 40))
    assert "other settings (model)" in cli(*command, "--out", out).err
