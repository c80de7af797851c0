from random import Random

import pytest
from helpers import read_rows, write_rows

from groundling import lab
from groundling.answer import Answer, Sentence
from groundling.lab.comparisons.difference import difference

SCORING = {"verifier": "default (1)", "calibration": "a", "threshold": None}


def scored(number, flagged, unchecked=None, **more):
    risk, text = 0.9 if flagged else 0.1, f"Answer [red]{number}\x1b."
    sentence = Sentence(text, 0, len(text), risk, flagged, unchecked=unchecked)
    answer = Answer(number, text, risk, flagged, "m", False, "c", (sentence,), ())
    return answer.to_dict() | {"question": f"Question {number}?", "scoring": SCORING} | more


def rows(flagged, count=200, **more):
    return [scored(n, n < flagged, **more) for n in range(count)]


def test_a_clear_rise_fails_the_gate(cli, tmp_path):
    a, b = (write_rows(tmp_path / f"{n}.jsonl", rows(n)) for n in (20, 32))
    done = cli("compare", a, b, "--fail-worse")
    assert (done.status, done.out.splitlines()[0]) == (3, "B is worse than A.")
    assert "Answer [red]20" in done.out and "\x1b" not in done.out
    (found,) = cli("compare", b, a, "--fail-worse", "--json").rows
    assert (found["verdict"], found["paired"], found["b"]["flagged"]["share"]) == (
        "better",
        200,
        0.1,
    )
    assert cli("compare", a, a, "--fail-worse").status == 0


def test_pairs_show_what_independent_answers_would_not(tmp_path):
    a = write_rows(tmp_path / "a.jsonl", rows(20))
    b = write_rows(tmp_path / "b.jsonl", [scored(n + 1000, n < 32) for n in range(200)])
    found = lab.compare(a, b).summary
    assert (found["verdict"], found["paired"]) == ("unclear", 0)


def test_going_unchecked_is_no_way_to_look_better(tmp_path):
    a = write_rows(tmp_path / "a.jsonl", rows(60))
    unchecked = [scored(n, True, "overloaded") for n in range(30)] + [{"error": "No."}] * 30
    found = lab.compare(a, write_rows(tmp_path / "b.jsonl", unchecked + rows(60)[60:])).summary
    assert (found["verdict"], found["b"]["unchecked"]["share"]) == ("worse", 0.3)


@pytest.mark.parametrize(
    ("by", "column", "values"),
    [
        ("model", "writer", ["x", "y"]),
        ("prompt", "metadata", [{"prompt": 1}, {"prompt": 2}]),
        ("team.name", "extra", [{"team": {"name": "x"}}, {"team": {"name": "y"}}]),
        ("week", "time", ["2027-01-03T10:00:00+00:00", "2027-01-04T10:00:00+00:00"]),
    ],
)
def test_one_file_by_a_column(by, column, values, tmp_path):
    both = rows(10, **{column: values[0]}) + rows(50, **{column: values[1]})
    assert lab.compare(write_rows(tmp_path / "a.jsonl", both), by=by).summary["verdict"] == "worse"


def test_a_column_with_more_values_needs_a_choice(cli, tmp_path):
    path = write_rows(
        tmp_path / "a.jsonl", [r for n in (0, 30, 60) for r in rows(n, writer=f"m{n}")]
    )
    assert "m0, m30, m60" in cli("compare", path, "--by", "model").err
    assert "B is better" in cli("compare", path, "--by", "model", "--values", "m60", "m0").out
    assert "has a `colour`" in cli("compare", path, "--by", "colour").err
    assert cli("compare", path).status == 2


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"scoring": SCORING | {"verifier": "fast (2)"}}, "verifiers (default (1); fast (2))"),
        ({"scoring": SCORING | {"threshold": 0.7}}, "thresholds (0.7; the default)"),
        ({"scoring": SCORING | {"calibration": "b"}}, "calibrations"),
        ({"calibration": "d"}, "probes (c; d)"),
    ],
)
def test_other_verifiers_and_levels_are_refused(cli, other, cause, tmp_path):
    a, b = (
        write_rows(tmp_path / "a.jsonl", rows(5)),
        write_rows(tmp_path / "b.jsonl", rows(5, **other)),
    )
    done = cli("compare", a, b)
    assert done.status == 2 and cause in done.err


def test_checks_own_results_are_paired_by_their_questions(cli, probe_alone, tmp_path):
    for name in "ab":
        log = [
            {"prompt": f"Who is {n}?", "system": name, "answer": "Me.", "model": name}
            for n in "xyz"
        ]
        cli(
            "check",
            write_rows(tmp_path / name, log),
            *probe_alone,
            "--out",
            tmp_path / f"{name}.jsonl",
        )
    both = [row for name in "ab" for row in read_rows(tmp_path / f"{name}.jsonl")]
    assert lab.compare(write_rows(tmp_path / "both.jsonl", both), by="model").summary["paired"] == 3


@pytest.mark.parametrize(("questions", "each"), [(300, 1), (10, 30), (1, 300)])
def test_the_same_traffic_seldom_differs(questions, each):
    draw, alarms = Random(0), 0
    for _ in range(300):
        chances = [draw.betavariate(1, 6) for _ in range(questions)]
        a, b = (
            [(draw.random() < p, q) for q, p in enumerate(chances) for _ in range(each)]
            for _ in "ab"
        )
        low, high = difference(a, b)["interval"]
        alarms += not low <= 0 <= high
    assert alarms < 0.05 * 300
