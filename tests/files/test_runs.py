"""A full disk, a kill or a second run loses nothing that was finished."""

import errno
import os
import signal
import subprocess
from itertools import count

import pytest
from benches import labelled_rows
from helpers import COMMAND, write_rows
from serving import eventually

from groundling import InputError
from groundling.files.runs import Run
from groundling.files.saving import atomic_write


@pytest.fixture
def command(probe_alone, tmp_path):
    return ["check", write_rows(tmp_path / "log.jsonl", labelled_rows(130)), *probe_alone, "--out"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.slow
def test_the_disk_may_fill_at_any_write(cli, command, tmp_path, monkeypatch, suffix):
    """Each attempt gets one file further than the last."""
    whole, out = tmp_path / f"whole.{suffix}", tmp_path / f"out.{suffix}"
    assert cli(*command, whole).status == 0
    out.write_text("An earlier result.")
    for attempt in range(4):
        writes = count()

        def sync(_, writes=writes, room=1 + (attempt == 0)):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", sync)
        if (done := cli(*command, out)).status:
            assert done.status == 1 and "No space left" in done.err and str(tmp_path) in done.err
            assert out.read_text() == "An earlier result."
        assert not list(tmp_path.rglob("*.partial"))
    assert attempt == 3 and done.status == 0
    assert out.read_bytes() == whole.read_bytes()


@pytest.mark.slow
def test_a_second_run_is_refused_and_a_killed_one_resumes(cli, command, tmp_path):
    write_rows(tmp_path / "log.jsonl", labelled_rows(700))
    whole, out = tmp_path / "whole.jsonl", tmp_path / "out.jsonl"
    with subprocess.Popen([*COMMAND, *map(str, command), out], stderr=subprocess.DEVNULL) as first:
        assert eventually((tmp_path / "out.jsonl.run" / "rows-0000000.jsonl").exists)
        first.send_signal(signal.SIGSTOP)
        second = cli(*command, out)
        first.kill()
    assert second.status == 2 and "Another process" in second.err
    assert not out.exists()
    assert cli(*command, out).status == cli(*command, whole).status == 0
    assert out.read_bytes() == whole.read_bytes()


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with pytest.raises(InputError, match="Another process"), atomic_write(tmp_path / "a") as first:
        first.write(b"the first, and longer")
        with atomic_write(tmp_path / "a") as second:
            second.write(b"the second")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "the second")]


def test_filling_ahead_reads_no_finished_shard_twice(tmp_path, monkeypatch):
    class Here:
        def fill(self, run, work, tasks):
            yield from (work(run, task) or done for done, task in enumerate(tasks, 1))

    def work(shard):
        return [{"n": n} for n in shard]

    run, read, original = Run(tmp_path, {}), [], Run.read
    list(run.map(work, range(9), 2))  # whose last shard is short
    monkeypatch.setattr(Run, "read", lambda self, name: read.append(name) or original(self, name))
    run.map_ahead(Here(), work, range(9), 2, lambda *_: None)
    assert list(run.map(pytest.fail, range(9), 2)) == work(range(9)) and len(read) == 5
    run.map_ahead(Here(), work, range(13), 2, lambda *_: None)
    assert list(run.map(pytest.fail, range(13), 2)) == work(range(13))
