"""Jobs that were killed under the first release resume, and keep what they had done."""

import json
import shutil

import pytest
import towns
from helpers import GPT2, STORED, read_rows, write_rows
from huggingface_hub import constants

from groundling import Monitor


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return towns.on_the_hub(tmp_path / "hub")


def revision(run):
    return json.loads((run / "manifest.json").read_bytes())["settings"]["model"]["revision"]


def resume(cli, command, stored, out, afresh=()):
    """Run it afresh, and from the stored folder. Returns the fresh run's file."""
    run = shutil.copytree(STORED / stored, out.with_name(f"{out.name}.run"))
    shards = {path: path.stat().st_mtime_ns for path in run.glob("*.jsonl")}
    for target, more in (out, ()), (fresh := out.with_stem("fresh"), afresh):
        done = cli(*command, *more, "--out", target)
        assert done.status == 0, done.err
    assert shards == {path: path.stat().st_mtime_ns for path in shards}
    assert 0 < len(shards) < len(list(run.glob("*.jsonl")))
    assert (revision(run), revision(fresh.with_name(f"{fresh.name}.run"))) == (None, towns.REVISION)
    return fresh


def test_a_killed_check_resumes(cli, model, tmp_path):
    log, out = write_rows(tmp_path / "log.jsonl", towns.LOG), tmp_path / "scored.jsonl"
    command = "check", log, "--model", model, "--probe", STORED / "probe-3.safetensors"
    fresh, resumed = read_rows(resume(cli, command, "killed-check-1", out)), read_rows(out)
    assert [row["id"] for row in resumed] == list(range(len(towns.LOG)))
    assert [row["risk"] for row in resumed] == pytest.approx([r["risk"] for r in fresh], abs=1e-3)


@pytest.mark.slow
def test_a_killed_fit_resumes(cli, model, tmp_path):
    corpus, out = write_rows(tmp_path / "towns.jsonl", towns.ARTICLES), tmp_path / "p.safetensors"
    text = ["--corpus", corpus, "--tagger", "rules", "--questions", 0, "--contexts", 0]
    fresh = resume(cli, ["fit", model, *text], "killed-fit-1", out, ["--recipe", "entities"])
    ours, theirs = (Monitor.load(model, probe=probe) for probe in (out, fresh))
    assert ours._probe.training == theirs._probe.training | {"recipe": "default"}
    assert ours.threshold == pytest.approx(theirs.threshold, abs=0.01)


@pytest.mark.model
def test_a_check_that_began_with_a_released_probe_goes_on_with_it(cli, tmp_path):
    log, out = write_rows(tmp_path / "log.jsonl", towns.LOG[:2]), tmp_path / "scored.jsonl"
    command = "check", log, "--model", GPT2, "--out", out, "--json"
    began, resumed = cli(*command, "--probe", "gpt2", "--limit", 1), cli(*command)
    assert (resumed.status, resumed.rows[0]["risk"]) == (
        0,
        pytest.approx(began.rows[0]["risk"], abs=1e-3),
    )
    assert {row["calibration"] for row in resumed.rows} == {began.rows[0]["calibration"]}


def test_another_revision_is_another_run(cli, model, tmp_path):
    log, out = write_rows(tmp_path / "log.jsonl", towns.LOG[:2]), tmp_path / "scored.jsonl"
    command = "check", log, "--model", model, "--probe", STORED / "probe-3.safetensors"
    assert cli(*command, "--out", out).status == 0
    manifest = tmp_path / "scored.jsonl.run" / "manifest.json"
    manifest.write_text(manifest.read_text().replace(towns.REVISION, "0" * 40))
    assert "other settings (model)" in cli(*command, "--out", out).err
