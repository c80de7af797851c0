"""Detectors from outside the package."""

import sys
from textwrap import dedent

import pytest
from benches import labelled_file

from groundling import InputError, lab

MODULE = """
    from groundling import lab

    class Porto(lab.Detector):
        def score(self, text):
            return ["Porto" in text.answer[start:end] for start, end in text.spans]
"""


class Uncertainty(lab.Detector):
    layers = (2,)

    def __init__(self, sign=1):
        self.sign = sign

    def score(self, text):
        assert text.states(2).shape == (len(text.surprisal), 32)
        return [self.sign * text.entropy[text.tokens(span)].max() for span in text.spans]


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "my_detectors.py").write_text(dedent(MODULE))
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("my_detectors", None)


def auroc(report, name):
    return report["results"][0]["detectors"][name]["auroc"]["value"]


def test_a_class_reads_the_same_pass_as_the_built_in_detectors(monitor, tmp_path):
    report = lab.bench(labelled_file(tmp_path), model=monitor, detectors=["pe-max", Uncertainty])
    for row in report.scores:
        assert row["scores"]["Uncertainty"] == pytest.approx(row["scores"]["pe-max"], abs=1e-3)


def test_a_changed_detector_is_never_answered_from_the_run_folder(monitor, tmp_path):
    file, out = labelled_file(tmp_path), tmp_path / "report.json"
    first, second = (
        lab.bench(file, model=monitor, detectors=Uncertainty(sign), out=out).scores[0]["scores"][
            "Uncertainty"
        ]
        for sign in (1, -1)
    )
    assert first == -second != 0


def test_the_commands_take_a_module_path(module, cli, on_tiny, tmp_path):
    flags = [labelled_file(tmp_path), *on_tiny, "--detector", "my_detectors:Porto", "--json"]
    assert auroc(cli("bench", *flags).rows[0], "Porto") == 1
    rows = cli("check", *flags, "--verifier", "none", "--limit", 2).rows
    assert [row["detectors"]["Porto"]["sentences"] for row in rows] == [[0, 0], [0, 1]]


def test_an_entry_point_gives_its_name(module, cli, on_tiny, tmp_path, monkeypatch):
    (package := tmp_path / "mine-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[groundling.detectors]\nmine = my_detectors:Porto")
    monkeypatch.syspath_prepend(tmp_path)
    done = cli("bench", labelled_file(tmp_path), *on_tiny, "--detector", "mine", "--json")
    assert auroc(done.rows[0], "mine") == 1


def test_wrong_scores_are_counted_as_failures(monitor, tmp_path):
    class Short(lab.Detector):
        def score(self, text):
            return [1.0]

    report = lab.bench(labelled_file(tmp_path, 6), model=monitor, detectors=Short)
    assert {name for name, _ in report.failures} == {"Short"}
    assert all(
        "Short" not in row["scores"] or row["scores"]["Short"] is None for row in report.scores
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("no_such_module:Name", "Can't import"),
        ("json:JSONDecoder", "is no detector"),
        (lab.Detector, "Can't make"),
        ([Uncertainty, Uncertainty(-1)], "Two detectors"),
        (type("Deep", (Uncertainty,), {"layers": (9,)}), "blocks 1 to 4"),
    ],
)
def test_what_is_no_detector_is_refused(given, message, monitor, tmp_path):
    with pytest.raises(InputError, match=message):
        lab.bench(labelled_file(tmp_path, 4), model=monitor, detectors=given)
