"""JSON and tool calls, as they arrive in pieces."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundling.text.calls import HERMES, CallFilter, ToolCall
from groundling.text.sentences import SentenceSplitter
from groundling.text.values import AnswerSplitter
from groundling.writers.server.steps import StepAligner

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a "\\{],é\n', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", min_size=1), inner),
    max_leaves=8,
)
CUTS = st.lists(st.integers(0, 80), max_size=8)


def pieces(text, cuts):
    return [text[a:b] for a, b in pairwise([0, *sorted(cuts), None])]


def values(text, cuts=(), calls=None):
    splitter = AnswerSplitter(0, calls)
    ends = [end for piece in pieces(text, cuts) for end in splitter.feed(piece)]
    found = [splitter.value_before(end) for end in ends + splitter.feed("", final=True)]
    return list({value.start: value for value in found if value}.values())


def leaves(value, path):
    if isinstance(value, dict):
        return [leaf for key in value for leaf in leaves(value[key], f"{path}.{key}")]
    if isinstance(value, list):
        return [leaf for n, each in enumerate(value) for leaf in leaves(each, f"{path}[{n}]")]
    text = json.dumps(value).removeprefix('"').removesuffix('"')
    return [(path, text)] if value is not None and text.strip() else []


@given(JSON, CUTS, st.sampled_from([None, 2]), st.sampled_from(["{}", "```json\n{}\n```"]))
def test_every_value_is_found_however_the_text_is_cut(value, cuts, indent, frame):
    text = frame.format(json.dumps({"top": value}, indent=indent))
    assert [(v.path, text[v.start : v.end]) for v in values(text, cuts)] == leaves(value, "top")


@given(st.text("Ab. \n[1]`<t", max_size=30), CUTS)
def test_prose_is_split_as_ever(text, cuts):
    splitter = AnswerSplitter(0, HERMES)
    starts = [start for piece in pieces(text, cuts) for start in splitter.feed(piece)]
    assert starts + splitter.feed("", final=True) == SentenceSplitter().feed(text, final=True)


def test_a_value_is_put_into_words():
    text = '[{"plan": "Basic", "monthlyPrice": 12, "has_backup": false}, {"note": "It is cut'
    assert [v.claim(text[v.start : v.end]) for v in values(text)] == [
        "The plan is Basic.",
        "Basic: the monthly price is 12.",
        "Basic: has backup: no.",
        "The note is It is cut.",
    ]


@given(CUTS)
def test_calls_are_kept_from_the_text_and_scored_by_their_arguments(cuts):
    calls = [ToolCall("find", '{"q": "a <tool_call>"}'), ToolCall("pay", '{"sum": 5}')]
    text, held = "One moment.\n" + "\n".join(map(HERMES.written, calls)), CallFilter(HERMES)
    assert "".join(map(held.push, pieces(text, cuts))) == "One moment."
    assert held.finish() == ("", calls)
    assert [v.path for v in values(text, cuts, HERMES)] == ["tool_calls[0].q", "tool_calls[1].sum"]


@pytest.mark.parametrize("call", ['"other", "arguments": {}}', '"find", "arguments": {"q": '])
def test_what_is_no_whole_call_of_a_known_tool_stays_text(call):
    text, held = f'<tool_call>{{"name": {call}', CallFilter(HERMES, ["find"])
    assert (held.push(text), held.finish()) == ("", (text, []))


def test_scores_of_json_are_its_values_alone(monitor):
    text = '{"city": "Porto", "years": [1984, 1998]} That is all.'
    answer = monitor.check("Where is the firm?", text)
    found = [(each.path, text[each.start : each.end]) for each in answer.sentences]
    assert found == [
        ("city", "Porto"),
        ("years[0]", "1984"),
        ("years[1]", "1998"),
        (None, "That is all."),
    ]
    assert all(each.risk > 0 for each in answer.sentences)
    assert [token.risk for token in answer.tokens if token.end <= text.index("Porto")][:5] == [
        0
    ] * 5


def entry(token, raw=None):
    top = [{"token": token, "logprob": -0.1}, {"token": "x", "logprob": -3.0}]
    return {**top[0], "bytes": raw and list(raw), "top_logprobs": top}


@given(
    st.lists(st.text("ab é", min_size=1, max_size=3), max_size=8),
    st.text("ab é", max_size=12),
    CUTS,
)
def test_steps_tile_the_text_whatever_the_tokens(tokens, text, cuts):
    (aligner := StepAligner()).add(list(map(entry, tokens)))
    assert "".join(s.text for piece in pieces(text, cuts) for s in aligner.steps(piece)) == text


def test_probabilities_find_their_text():
    aligner, halves = StepAligner(), [entry("?", b"\xc3"), entry("?", b"\xa9")]
    aligner.add([*map(entry, ["Hm", " Oslo", "?", " Caf"]), *halves, entry("."), entry("<end>")])
    steps = aligner.steps("Café 🧑.")
    assert [(s.text, bool(s.top_logprobs)) for s in steps] == [
        ("Caf", True),
        ("é", True),
        (" 🧑", False),
        (".", True),
    ]
    certain = entry("Oslo") | {
        "top_logprobs": [{"token": "Oslo", "logprob": 0}, {"token": "x", "logprob": -9999}]
    }
    aligner.add([certain])
    assert not aligner.steps("Oslo")[0].top_logprobs
