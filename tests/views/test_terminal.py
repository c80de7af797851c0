"""What an answer looks like, with colour and without."""

import io
import re

import pytest
from rich.console import Console

from groundling import Reasoning, Sentence, Token
from groundling.lab.traces.tables import print_trace
from groundling.tracing.result import Trace, TracedToken
from groundling.views.terminal import AnswerView

EVENTS = [
    *(
        Token(text, 0, 0, risk)
        for text, risk in [("By", 0.1), (" Ann", 0.9), (" Le", 0.8), ("e", 0.1)]
    ),
    *(Token(text, 0, 0, 0.1) for text in (".", "\n")),
    Sentence("By Ann Lee.", 0, 0, 0.9, True),
    Token("So", 0, 0, 0.4),
    Sentence("So", 0, 0, 0.4, False),
]


def shown(events, **options):
    console = Console(file=io.StringIO(), **options)
    AnswerView(console, threshold=0.7).stream(events)
    return console.file.getvalue()


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


def test_a_pipe_gets_marks():
    assert shown(EVENTS) == "By [[Ann Lee]]. (0.90 !)\nSo (0.40)\n"


def test_no_color_gets_the_same_marks(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert shown(EVENTS, force_terminal=True) == shown(EVENTS)


def test_a_terminal_gets_colour():
    text = shown(EVENTS, force_terminal=True)
    assert "\x1b[1;4;31mAnn" in text
    assert "\x1b[33mSo" in text
    assert re.sub(r"\x1b\[[\d;]*m", "", text) == "By Ann Lee. (0.90 !)\nSo (0.40)\n"


def test_thinking_is_set_apart():
    assert shown([Reasoning("Hm."), *EVENTS[-2:]]) == "Thinking (not scored): Hm.\n\nSo (0.40)\n"


@pytest.mark.parametrize("terminal", [False, True])
def test_escapes_and_markup_stay_text(terminal):
    text = shown([Token("\x1b[2J\x9b\u202e[bold]:smile:\x07", 0, 0, 0)], force_terminal=terminal)
    assert text == "\\x1b[2J\\x9b\\u202e[bold]:smile:\\x07\n"


def test_a_number_is_marked_whole_and_cjk_is_not_held_back():
    digits = [Token(text, 0, 0, risk) for text, risk in [("1", 0.1), ("8", 0.9), ("1", 0.1)]]
    assert shown([*digits, Token("年", 0, 0, 0.1), Token("是", 0, 0, 0.9)]) == "[[181]]年[[是]]\n"


def test_a_word_that_hardly_depends_on_the_subject_gets_no_effects():
    trace = Trace(" Porto", 0.9957, 0.9955, (TracedToken("it", True, {"hidden": 0.9957}),))
    print_trace(console := Console(file=io.StringIO(), width=200), trace)
    for shown in console.file.getvalue(), trace._repr_html_().replace("&#x27;", "'"):
        assert "doesn't depend on the subject" in shown
        assert "█" not in shown and "hsl(" not in shown
