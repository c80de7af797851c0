"""Long jobs on a real Ray cluster give what they give here."""

import json
import os
import subprocess
import sys
import threading

import nodes
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import towns
from benches import labelled_file, labelled_rows
from helpers import firms, read_rows, write_rows
from serving import eventually

from groundling.engines.hf import hooks
from groundling.probes.file import load_probe

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    if sys.platform != "linux":
        pytest.skip("Ray joins several nodes only on Linux")
    with pytest.MonkeyPatch.context() as patch, nodes.cluster(gpus=1) as (address, node):
        for name, value in {**nodes.LOCAL, "RAY_ADDRESS": address}.items():
            patch.setenv(name, value)
        import ray

        yield address, node
        ray.shutdown()


@pytest.fixture
def both(cli, cluster, tmp_path, monkeypatch):
    """Run a command here and on Ray, and return the files. On Ray, this process runs no pass."""

    def run(*command, suffix=".jsonl", flag=("--ray", cluster[0], "--device", "cpu"), status=0):
        here, there = (tmp_path / f"{name}{suffix}" for name in ("here", "there"))
        assert cli(*command, "--out", here).status == status
        monkeypatch.setattr(hooks, "hooked", lambda *_: pytest.fail("the driver ran the model"))
        done = cli(command[0], *flag, *command[1:], "--out", there)
        assert done.status == status, done.err
        return here, there

    return run


def assert_close(ours, theirs):
    if isinstance(ours, dict | list):
        assert len(ours) == len(theirs)
        for key in ours if isinstance(ours, dict) else range(len(ours)):
            assert_close(ours[key], theirs[key])
    else:
        assert ours == (pytest.approx(theirs, abs=2e-3) if isinstance(ours, float) else theirs)


def test_check_loses_and_doubles_nothing_when_an_actor_is_killed(
    both, cluster, probe_alone, tmp_path
):
    rows = [
        {**row, "answer": "" if row["id"] == 70 else row["answer"]} for row in labelled_rows(900)
    ]
    (table := tmp_path / "log").mkdir()
    for part, start in enumerate((0, 500)):
        pq.write_table(pa.Table.from_pylist(rows[start : start + 500]), table / f"{part}.parquet")
    killed, shards = [], lambda: list((tmp_path / "there.parquet.run").glob("rows-*"))

    def kill():
        eventually(shards)
        for child in psutil.Process(cluster[1].pid).children(recursive=True):
            if "ray::_Actor" in " ".join(child.cmdline()):
                child.kill()
                killed.append(len(shards()))

    (killer := threading.Thread(target=kill)).start()
    here, there = both("check", table, *probe_alone, suffix=".parquet", status=2)
    killer.join()
    assert killed and killed[0] < len(shards())
    found = pq.read_table(there).to_pylist()
    assert [row["id"] for row in found] == list(map(str, range(900)))
    assert (found[70]["line"], found[71]["error"]) == (71, None)
    assert_close(found, pq.read_table(here).to_pylist())


def test_a_quiz_finds_the_running_cluster_and_takes_its_gpu(both, saved, tmp_path, monkeypatch):
    import ray

    asked, original = [], ray.remote
    monkeypatch.setattr(ray, "remote", lambda **named: asked.append(named) or original(**named))
    facts = write_rows(tmp_path / "firms.jsonl", firms(40))
    quizzes = both("quiz", facts, "--model", saved, "--max-new-tokens", 4, flag=["--ray"])
    assert_close(*map(read_rows, quizzes))
    assert [named["num_gpus"] for named in asked] == [1]


STARTS_A_CLUSTER = """
import json, os, psutil, ray
from ray._common.usage.usage_lib import get_cluster_config_to_report
from groundling.lab.cluster import Cluster

Cluster("local", "cpu")
heads = [p for p in psutil.Process().children() if "dashboard" in " ".join(p.cmdline())]
homes = [head.environ()["HOME"] for head in heads]
files = [os.path.join(home, "ray_bootstrap_config.yaml") for home in homes]
clouds = [os.path.exists(f) and get_cluster_config_to_report(f).cloud_provider for f in files]
worker = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
print(json.dumps([homes, clouds, worker, os.environ["HOME"]]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads other processes' environments")
def test_a_cluster_that_we_start_is_told_that_it_is_in_no_cloud():
    """It runs under the tests' own precaution too, and must not owe its answer to that."""
    with nodes.precaution() as private:
        loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **private}
        printed = subprocess.check_output(
            [sys.executable, "-c", STARTS_A_CLUSTER], env={**os.environ, **loopback}
        )
    homes, clouds, worker, driver = json.loads(printed.splitlines()[-1])
    assert set(clouds) == {"local"} and private["HOME"] not in homes
    assert worker == driver == private["HOME"]


def test_a_trace(both, saved, tmp_path):
    rows = [{**row, "false_object": "Lisbon", "true_object": "the"} for row in firms(20)]
    here, there = both("trace", write_rows(tmp_path / "firms.jsonl", rows), "--model", saved)
    assert len(read_rows(there)) == 20
    assert_close(read_rows(here), read_rows(there))


def test_fit_labels_the_same_text(both, tmp_path):
    (folder := tmp_path / "towns").mkdir()
    corpus = write_rows(tmp_path / "towns.jsonl", towns.ARTICLES)
    text = ["--corpus", corpus, "--tagger", "rules", "--questions", 0, "--contexts", 0]
    text += ["--dtype", "float32"]  # without Ray, the default depends on the CPU
    here, there = map(load_probe, both("fit", towns.train(folder), *text, suffix=".safetensors"))
    assert here.training == there.training
    assert here.calibration.threshold == pytest.approx(there.calibration.threshold, abs=0.01)


def test_bench_reads_and_samples_on_the_cluster(both, cli, cluster, on_tiny, tmp_path):
    chosen = ["--detector", "cheap", "--detector", "selfcheck-ngram", "--samples", 2]
    command = ["bench", labelled_file(tmp_path), *on_tiny, *chosen, "--subset", 20]
    found = []
    for out in both(*command, suffix=".json"):
        assert cli(*command, "--out", out, "--scores", tmp_path / "scores.jsonl").status == 0
        found.append(read_rows(tmp_path / "scores.jsonl"))
    assert_close(*found)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["quiz", "fakepedia-base", "--base-url", "http://127.0.0.1:1", "--ray"], "local model"),
        (["trace", "--ray", "--query", "Acme is in", "--subject", "Acme"], "fact set"),
        (["fit", "--out", "p.safetensors", "--ray", "ray://127.0.0.1:1"], "node of the cluster"),
    ],
)
def test_what_ray_cannot_do_is_refused(cli, command, message):
    done = cli(*command)
    assert done.status == 2 and message in done.err
