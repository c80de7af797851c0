"""Files that may hold users' text are for their owner alone."""

import os
from stat import S_IMODE

import pytest
from helpers import write_rows

from groundling.files.saving import PRIVATE, SHARED, atomic_write


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("name", ["s.jsonl", "s.jsonl.gz", "s.csv", "s.parquet"])
def test_check_writes_nothing_that_others_can_read(cli, on_tiny, tmp_path, name):
    log = write_rows(tmp_path / "log.jsonl", [{"prompt": "Hi", "answer": "The river."}])
    (out := tmp_path / "out").mkdir()
    assert cli("check", log, *on_tiny, "--out", out / name, "--html", out / "s.html").status == 0
    written = {p.name: mode_of(p) for p in out.rglob("*") if p.is_file() and p.stat().st_size}
    expected = name, "s.html", "manifest.json", "rows-0000000.jsonl"
    assert written == dict.fromkeys(expected, 0o600)


@pytest.mark.parametrize(
    ("before", "asked", "after"),
    [
        (None, PRIVATE, 0o600),
        (0o644, PRIVATE, 0o600),
        (0o400, PRIVATE, 0o400),
        (None, SHARED, 0o644),
        (0o640, SHARED, 0o640),
    ],
)
def test_a_mode_holds_from_the_first_byte_and_never_widens(tmp_path, before, asked, after):
    path = tmp_path / "a"
    if before:
        path.touch(before)
    with atomic_write(path, asked) as file:
        assert S_IMODE(os.fstat(file.fileno()).st_mode) == after
        file.write(b"new")
    assert (path.read_bytes(), mode_of(path)) == (b"new", after)
