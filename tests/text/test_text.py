"""Sentences, offsets, thinking blocks and stop strings, whole and streamed."""

from itertools import pairwise

import pytest
import tiny
from helpers import assert_tiles
from hypothesis import given, settings
from hypothesis import strategies as st

from groundling.text.reasoning import THINK, ReasoningFilter
from groundling.text.sentences import SentenceSplitter, sentence_spans
from groundling.text.stops import before_stop

SENTENCES = [
    ["The note is B♭ major.", " It is nice."],  # case 21
    ["Dr. Smith paid $3.50 to J. R. R. Tolkien, e.g. on Jan. 5.", " The U.S. Army left."],
    ["He was born in 1950.", " 20 years on, he left."],
    ["Steps:", "\n1. Open it.", "\n2. Shut it", "\n- **Done.**", "\n\n## End"],
    ["Run this:", "\n```python\nx = a.b. C = 2\n\nprint(x)\n```", "\nIt prints `a. B` twice."],
    ["你好。", "世界！", "他说：「走。快跑。」", "是吗？"],
    ['"Why?" she asked.', " (It was late. Very late.)", " Well... maybe not."],
    ["See https://example.com/a.b?c=1 or v1.2.3.", " Fine!"],
    ["A line that was\nwrapped by hand.", "\r\nA new one."],
    ['It is 6" long.', " That is all."],
]
FRAGMENTS = [
    *'.!?"()`。」“” \n',
    "```",
    "Dr",
    "He",
    "it",
    "1",
    "U.S.",
    "🧑‍🚀",
    "♭",
    "\r\n",
    "x" * 13,
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=40).map("".join)


def chunks(text, cuts):
    return [text[a:b] for a, b in pairwise([0, *sorted(cuts), len(text) + max(cuts, default=0)])]


@pytest.mark.parametrize("sentences", SENTENCES)
def test_sentences(sentences):
    text = "".join(sentences)
    assert [text[start:end] for start, end in sentence_spans(text)] == [
        s.strip() for s in sentences
    ]


@given(texts)
def test_sentences_lose_nothing_but_white_space(text):
    found = [text[start:end] for start, end in sentence_spans(text)]
    assert "".join("".join(found).split()) == "".join(text.split())
    assert all(sentence and sentence == sentence.strip() for sentence in found)


@given(texts | st.sampled_from(SENTENCES).map("".join), st.lists(st.integers(0, 80)), st.booleans())
def test_boundaries_are_final_however_the_text_arrives(text, cuts, singly):
    splitter, starts = SentenceSplitter(), []
    for piece in text if singly else chunks(text, cuts):
        settled = splitter.settled
        starts += (new := splitter.feed(piece))
        assert all(start >= settled for start in new)
    assert starts + splitter.feed("", final=True) == SentenceSplitter().feed(text, final=True)


@pytest.mark.parametrize(
    ("opened", "text", "thinking", "answer"),
    [
        (THINK, "a < b</think>\n\nYes. ", "a < b", "Yes. "),
        (None, "\n<think>a</think>b</think>", "a", "b</think>"),
        (None, "[THINK]a</think>[/T[/THINK] b", "a</think>[/T", "b"),
        (None, "<|channel>thought a<channel|>b", " a", "b"),
        (None, "<|channel|>final<|message|>b", "", "b"),
        (None, "[1] says so.", "", "[1] says so."),
        (None, " <thin ice", "", " <thin ice"),
        (None, "<thi", "", "<thi"),
        (None, "Use <think> tags.", "", "Use <think> tags."),
        (THINK, "never done</thi", "never done</thi", ""),
    ],
)
@given(cuts=st.lists(st.integers(0, 30)))
def test_thinking_is_found_however_the_text_arrives(opened, text, thinking, answer, cuts):
    router = ReasoningFilter(opened)
    results = [router.push(piece, None) for piece in chunks(text, cuts)] + [router.finish()]
    assert "".join(thought for thought, _ in results) == thinking
    assert "".join(piece for _, pieces in results for piece, _ in pieces) == answer


@pytest.fixture(scope="module", params=[False, True], ids=["byte-level", "sentencepiece"])
def reader(request, tmp_path_factory):
    words = tiny.tokenizer(sentencepiece=request.param)
    module = tiny.model(max_position_embeddings=2048)
    return tiny.monitor(tmp_path_factory.mktemp("reader"), module, words)


@settings(max_examples=settings().max_examples // 4)
@given(text=texts.filter(str.strip))
def test_any_answer_is_tiled_by_its_tokens_and_sentences(reader, text):
    answer = reader.check("Hi", text, context="Dr He is in the U.S.")
    assert_tiles(answer)
    assert answer.text == text
    assert [(s.start, s.end) for s in answer.sentences] == sentence_spans(text)


@given(text=texts, prompt=st.sampled_from(["Hi", "🧑‍🚀", "♭" * 9]))
def test_written_tokens_give_whole_characters(reader, text, prompt):
    tokenizer = reader._model.tokenizer
    pieces = map(
        tokenizer.detokenizer(tokenizer.encode(prompt)).push, tokenizer.encode_answer(text)[0]
    )
    assert "".join(pieces) == text.rstrip("\ufffd")


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=1, max_size=4)))
def test_no_part_of_a_stop_string_is_shown(pieces, stops):
    shown, held, stopped = "", [], False
    for piece in pieces:
        given, stopped = before_stop(held := [*held, piece], stops)
        shown, held = shown + "".join(given), held[len(given) :]
        if stopped:
            break
    text = "".join(pieces)
    assert text.startswith(shown) and not any(stop in shown for stop in stops)
    if stopped:
        assert text[len(shown) :].startswith(tuple(stops))
    else:
        assert shown + "".join(held) == text and not any(stop in text for stop in stops)
