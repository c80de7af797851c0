"""Live grounding on tiny models: every route gives the same scores, at the stated cost."""

import pytest
import tiny
import torch
from helpers import DEVICES, assert_same, write_rows
from hypothesis import given
from hypothesis import strategies as st

from groundling import Evidence, InputError, Monitor, ProbeError
from groundling.conversation import converse
from groundling.engines.hf.engine import TransformersEngine
from groundling.probes.features.grounding import contrast
from groundling.text.words import ECHO, FILLER, Sources, Words, token_words
from groundling.writers.replay import replay, surprisals

PROMPT, DOCUMENT = "Where is the firm?", "The firm is in Lisbon. It is long!"
ANSWER = " It is in Lisbon. Maybe Porto in 1984."


def with_method(monitor, folder, grounding):
    probe = folder / "p.safetensors"
    return Monitor(
        monitor.model, monitor.tokenizer, probe=probe, grounding=grounding, verifier="none"
    )


def passes(model):
    shapes = []
    model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: shapes.append(ids[0].shape)
    )
    return shapes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("method", ["head", "contrast"])
def test_ask_and_check_agree(family, method, device, tmp_path):
    monitor = with_method(tiny.monitor(tmp_path, tiny.model(family).to(device)), tmp_path, method)
    checked = monitor.check(PROMPT, ANSWER, context=DOCUMENT)
    tiny.script(monitor.model, monitor.tokenizer, ANSWER)
    asked = monitor.ask(PROMPT, context=DOCUMENT)
    assert_same(asked, checked)
    assert all(0 <= piece.grounding <= 1 for piece in asked.tokens + asked.sentences)
    assert len({token.grounding for token in asked.tokens}) > 3


def test_the_head_takes_no_pass_and_the_contrast_one_row(monitor, tmp_path):
    shapes, options = passes(monitor.model), {"context": DOCUMENT, "temperature": 1, "seed": 3}
    monitor.model.generation_config.eos_token_id = None
    by_head = monitor.ask(PROMPT, max_new_tokens=6, **options)
    by_contrast = with_method(monitor, tmp_path, "contrast").ask(
        PROMPT, max_new_tokens=6, **options
    )
    tokens = [rows * length for rows, length in shapes]
    assert (len(tokens), tokens[1:7], tokens[8:]) == (14, [1] * 6, [2] * 6)
    assert by_head.text == by_contrast.text
    assert by_head.risk == pytest.approx(by_contrast.risk, abs=1e-3)


def test_each_watched_row_gets_the_documents_that_it_holds(monitor, caplog):
    documents = [DOCUMENT, "The firm is in Porto."]
    prompts = [*(f"{document} {PROMPT}" for document in documents), PROMPT]
    tiny.script(monitor.model, monitor.tokenizer, *[ANSWER] * 3)
    with monitor.watch(context=documents) as watched:
        inputs = monitor.tokenizer(prompts, padding=True, return_tensors="pt")
        monitor.model.generate(**inputs, max_new_tokens=40)
    for prompt, context, answer in zip(prompts, [*documents, None], watched.answers, strict=True):
        assert_same(answer, monitor.check(prompt, ANSWER, context=context))
    assert "holds none of the context" in caplog.text


def test_a_tool_result_is_a_context_and_thinking_is_not_scored(tmp_path):
    monitor = tiny.monitor(tmp_path, words=tiny.tokenizer(tiny.CHATML))
    messages = [{"role": "user", "content": PROMPT}, {"role": "tool", "content": "In Lisbon."}]
    for method in "head", "contrast":
        scoring = with_method(monitor, tmp_path, method)
        answer = scoring.check(messages, "<think>Porto?</think>Lisbon.", evidence=True)
        assert answer.text == "Lisbon."
        assert None not in (answer.sentences[0].grounding, answer.sentences[0].evidence)


def test_a_prompt_that_is_all_context(monitor, tmp_path):
    scoring = with_method(monitor, tmp_path, "contrast")
    answer = scoring.ask(DOCUMENT, context=DOCUMENT, max_new_tokens=4, evidence=True)
    assert answer.tokens[0].grounding is not None


def test_a_probe_without_the_head(tmp_path, caplog):
    monitor = tiny.monitor(tmp_path, grounding=None)
    for _ in range(2):
        assert monitor.check(PROMPT, ANSWER, context=DOCUMENT).sentences[0].grounding is None
    assert caplog.text.count("no grounding head") == 1
    scoring = with_method(monitor, tmp_path, "contrast")
    assert scoring.check(PROMPT, ANSWER, context=DOCUMENT).sentences[0].grounding is not None
    with pytest.raises(ProbeError, match="--risk-from"):
        with_method(monitor, tmp_path, "head")
    with pytest.raises(InputError, match="auto, head, contrast"):
        with_method(monitor, tmp_path, "best")


def test_evidence_is_null_unless_asked_for_and_empty_without_a_context(monitor):
    assert monitor.check(PROMPT, ANSWER, context=DOCUMENT).sentences[0].evidence is None
    assert monitor.check(PROMPT, ANSWER, evidence=True).sentences[0].evidence == ()


def test_the_commands(cli, probe_alone, tmp_path):
    rows = write_rows(
        tmp_path / "a.jsonl", [{"prompt": PROMPT, "answer": ANSWER, "context": DOCUMENT}]
    )
    shown = cli("check", rows, *probe_alone, "--evidence", "--grounding", "contrast")
    assert "(risk 0." in shown.out
    assert "Evidence for sentence 2" in shown.out
    assert "context or memory" in shown.err
    out = ["--out", tmp_path / "scored.jsonl"]
    assert cli("check", rows, *probe_alone, *out).status == 0
    assert "other settings (evidence)" in cli("check", rows, *probe_alone, *out, "--evidence").err
    done = cli("ask", PROMPT, *probe_alone, "--evidence")
    assert (done.status, "Add --context" in done.err) == (2, True)


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_shared_prefixes_give_the_same_surprisal(family):
    model = TransformersEngine(tiny.model(family), tiny.tokenizer())
    texts = [(DOCUMENT, ANSWER), ("Hi", " a"), (DOCUMENT, " It is long"), (DOCUMENT, ANSWER)]
    pairs = [tuple(map(model.tokenizer.encode, pair)) for pair in texts]
    expected = dict(replay(model, pairs, [1]))
    for index, found in enumerate(surprisals(model, pairs)):
        torch.testing.assert_close(found, expected[index].uncertainty[:, 0], atol=1e-3, rtol=1e-3)


def test_documents_are_taken_out_wherever_they_are():
    conversation = converse("Read: One. Two. Why?", ["", "One. Two.", "Three. Four."])
    assert conversation.numbered == {1: "One. Two.", 2: "Three. Four."}
    assert conversation.keeping([]).for_completion() == "Read:  Why?"
    kept = conversation.keeping([Evidence(0, 5, 9), Evidence(1, 0, 6)])
    assert kept.for_completion() == "Context:\nThree.\n\nRead: Two. Why?"


def test_new_names_and_numbers_carry_the_claim():
    sources = Sources([DOCUMENT], f"{DOCUMENT} Where did Acme start?")
    pieces = ["1", ".", " Acme", " started", " in", " Lis", "bon", " slowly", " ", "7", "."]
    expected = [FILLER, 0, ECHO, ECHO, FILLER, 1, 1, 0.3, 0, 1, 0]
    assert [word.claim(sources) if word else 0 for word in token_words(pieces)] == expected


def test_the_contrast():
    assert contrast(0.1, 9, in_context=True) > 3  # copied
    assert contrast(0.02, 0.05, in_context=True) > 0  # stated, and known anyway
    assert contrast(0.02, 0.05, in_context=False) < -3  # only known
    assert contrast(2.0, 1.0, in_context=True) < -2  # given in spite of the context


@given(st.lists(st.text("ab1 .,\n鱻é", max_size=4), max_size=12))
def test_words_do_not_depend_on_how_the_text_is_cut(pieces):
    cut, whole = Words(), Words()
    for piece in pieces:
        cut.push(piece)
    whole.push("".join(pieces))
    assert [word.text for word in cut.words] == [word.text for word in whole.words]
    assert all(word.tokens for word in cut.words)
