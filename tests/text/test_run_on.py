"""A sentence that never ends costs the same for each character, and is split as a short one is."""

import re
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from groundling.engines.readings import Step
from groundling.probes.finding import open_probe
from groundling.scoring.grounding import GroundingScorer
from groundling.scoring.risk import RiskScorer
from groundling.text.calls import HERMES
from groundling.text.sentences import SentenceSplitter, sentence_spans
from groundling.text.values import AnswerSplitter
from groundling.text.words import Sources

RUN_ON = "and so on, " * 100
FRAGMENTS = [*'."()` \n。', ". He", "```", "```\n", RUN_ON, *(mark * 300 for mark in " .`")]


def assert_linear(work, size):
    """One long text may take three times as long as ten of a tenth; a square would take ten."""

    def seconds(length):
        start = time.thread_time()
        work(length)
        return time.thread_time() - start

    assert seconds(size) < 3 * sum(seconds(size // 10) for _ in range(10))


@pytest.mark.parametrize(
    ("opening", "piece"),
    [
        *(("It", piece) for piece in (" and", "....", "    ", "\n\n\n\n", " Dr.", "。。")),
        ("```\n", "x = 1\n"),
        ("", "    "),
        (HERMES.trigger, " and"),
    ],
)
def test_splitting_takes_linear_time(opening, piece):
    def split(pieces):
        splitter = AnswerSplitter(0, HERMES)
        for each in [opening, *[piece] * pieces]:
            splitter.feed(each)
        splitter.feed("", final=True)

    assert_linear(split, 20_000)


@pytest.mark.parametrize("name", ["portable", "smollm2-135m-instruct"])
@pytest.mark.parametrize("phrase", [" and the mill of Ada Korn ground 12 sacks,", "abcd"])
def test_scoring_takes_linear_time(name, phrase):
    probe, sources = open_probe(name), Sources(["Ada Korn built the mill in 1832."], "Who?")
    states, pieces = torch.ones(len(probe.layers), 576), re.findall(r" ?\w+|,", phrase)

    def score(tokens):
        scorers = [RiskScorer(probe, sources)]
        if not probe.is_portable:
            scorers.append(GroundingScorer(probe, "head", sources))
        for index, piece in enumerate(pieces * (tokens // len(pieces))):
            top = [(piece, -0.3), (" Bo", -2.0)]
            step = Step(index, piece, 0.3, 0.5, 0, states, states, 1.0, top_logprobs=top)
            for scorer in scorers:
                scorer.push(step)

    assert_linear(score, 4000)


@pytest.mark.parametrize(
    "sentences",
    [
        [f'It said "so" {RUN_ON}and "Stop. Go" too.', "He left."],
        [f'It said "so {RUN_ON}and stop".', "He left."],
        [f"It ran `a {RUN_ON}b`.", "He left."],
        [f"````\n{RUN_ON}\n```\nA. B\n````", "He left."],
    ],
)
def test_marks_that_opened_long_before_still_count(sentences):
    text = "\n".join(sentences) if sentences[0].startswith("`") else " ".join(sentences)
    assert [text[start:end] for start, end in sentence_spans(text)] == sentences


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join), st.integers(1, 400))
def test_boundaries_do_not_depend_on_how_a_long_text_arrives(text, size):
    splitter, starts = SentenceSplitter(), []
    for cut in range(0, len(text), size):
        starts += splitter.feed(text[cut : cut + size])
    assert starts + splitter.feed("", final=True) == SentenceSplitter().feed(text, final=True)
