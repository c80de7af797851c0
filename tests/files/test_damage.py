"""Whatever is done to one value of a record, a command goes on or names the fault."""

import json
from copy import deepcopy

import pytest
from benches import labelled_rows
from helpers import STORED, firms, read_rows, write_rows
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

GONE = object()
VALUES = [GONE, None, True, 0, -1, 2, 0.5, 1e308, 10**30, "", " ", "n/a", "\ud800", "\0", "[X]"]
VALUES += [[], {}, [None], [[]], ["a"], [0, 1], {"a": 1}, [{"role": "user"}]]
CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]},
    {"role": "tool", "content": "Porto", "tool_call_id": "1"},
]
LOG = [{"id": 1, "messages": CHAT, "answer": "So.", "context": ["A"], "system": "S", "model": "m"}]
TRIPLES = [
    {"subject": name, "relation": "seat", "object": town, "template": "[X] is in [Y]."}
    for name, town in [("A", "Porto"), ("B", "Faro")]
]
FACTS = [
    fact | {"link": "[X] is by [Y].", "other_true_objects": ["Faro"], "plausibility": 0.1}
    for fact in firms(2)
]
MODEL, PROBE, OUT = object(), object(), object()
JOBS = {
    "check": (LOG, ["check", MODEL, PROBE, "--verifier", "none", "--html", OUT]),
    "bench": (labelled_rows(3), ["bench", MODEL, PROBE, "--detector", "probe"]),
    "quiz": (FACTS, ["quiz", MODEL, "--mode", "next-token"]),
    "passages": (FACTS, ["facts", "passages", "--out", OUT]),
    "multihop": (FACTS, ["facts", "multihop", "--out", OUT]),
    "counterfactuals": (TRIPLES, ["facts", "counterfactuals", MODEL, "--out", OUT]),
    "replies": ("replies-1.jsonl", ["quiz", "--replies"]),
    "traces": ("traces-1.jsonl", ["trace"]),
    "predict": ("traces-1.jsonl", ["detector", "predict", STORED / "detector-1.json", "--json"]),
    "export": ("scored-1.jsonl", ["label", "export", "--out", OUT]),
}


def rows_of(job):
    rows = JOBS[job][0]
    return read_rows(STORED / rows) if isinstance(rows, str) else rows


def command_of(job, on_tiny, folder):
    out = folder / ("out.csv" if job == "export" else "out")
    filled = {MODEL: on_tiny[:2], PROBE: on_tiny[2:], OUT: [out]}
    return [each for word in JOBS[job][1] for each in filled.get(word, [word])]


def places(value):
    """Each container within `value`, with one of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("job", JOBS)
def test_a_damaged_value_gives_no_traceback(cli, on_tiny, tmp_path_factory, job):
    rows = rows_of(job)

    @settings(max_examples=settings().max_examples // 20, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, len(list(places(rows[0]))) - 1), st.sampled_from(VALUES))
    def check(place, value):
        damaged, folder = deepcopy(rows), tmp_path_factory.mktemp(job)
        container, key = list(places(damaged[0]))[place]
        if value is GONE:
            del container[key]
        else:
            container[key] = value
        done = cli(*command_of(job, on_tiny, folder), write_rows(folder / "rows.jsonl", damaged))
        assert done.status == 0 or (done.status == 2 and done.err), json.dumps(damaged[0])

    check()


@pytest.mark.parametrize(
    ("job", "old", "new"),
    [
        ("export", '"risk": ', '"risk": null, "was": '),
        ("export", '"text": ', '"text": null, "was": '),
        ("replies", '"model": ', '"model": null, "was": '),
        ("replies", '"grounded_option": "A"', '"grounded_option": 1'),
        ("replies", '"version": 1', '"version": "2"'),
        ("replies", '"rank": 1', '"rank": "1"'),
        ("quiz", '["Faro"]', '["\\ud800"]'),
    ],
)
def test_damage_that_the_fuzzer_found(cli, on_tiny, tmp_path, job, old, new):
    text = "".join(f"{json.dumps(row)}\n" for row in rows_of(job))
    (path := tmp_path / "rows.jsonl").write_text(text.replace(old, new, 1))
    done = cli(*command_of(job, on_tiny, tmp_path), path)
    assert done.status == 2 and "line 1" in done.err
