"""The shipped probes on their own models."""

import pytest
import torch
from helpers import GPT2, SMALL, assert_same, assert_tiles, traces
from transformers import AutoTokenizer

from groundling import Monitor, defaults
from groundling.conversation import converse
from groundling.probes.file import load_probe
from groundling.probes.finding import SHIPPED

LONG = (
    "The ferry to the island leaves the old harbour twice a day in summer, weather allowing. " * 3
)


@pytest.fixture(params=["small", "gpt2"])
def real(request):
    return request.getfixturevalue(request.param)


def prompt_ids(monitor, prompt):
    """As a user of transformers would make them."""
    if not monitor.tokenizer.chat_template:
        return monitor.tokenizer(prompt, return_tensors="pt")
    messages = [{"role": "user", "content": prompt}]
    return monitor.tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )


def test_the_shipped_probes():
    probes = {path.stem: load_probe(path) for path in SHIPPED.glob("*.safetensors")}
    assert probes.pop("portable").is_portable
    assert {name: probe.model.name for name, probe in probes.items()} == {
        "smollm2-360m-instruct": defaults.MODEL,
        "smollm2-135m-instruct": SMALL,
        "gpt2": GPT2,
        "smollm2-1.7b-instruct": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "smollm3-3b": "HuggingFaceTB/SmolLM3-3B",
    }
    assert all(path.stat().st_size < 2e6 for path in SHIPPED.iterdir())
    assert all(probe.shifts() and probe.sample for probe in probes.values())
    assert all(probe.grounding for probe in probes.values())
    for probe in probes.values():
        assert "with_context" in probe.heads or probe.model.name == GPT2


def test_an_observer_doubts_another_wording_less_than_its_own(small):
    given = (
        "Who wrote Middlemarch?",
        "That novel is the work of Mary Ann Evans, alias George Eliot.",
    )
    own, other = (small.check(*given, writer=each).risk for each in (SMALL, "a hosted model"))
    assert other < own


def test_a_right_german_answer_raises_no_alarm(small):
    text = "Die Hauptstadt von Frankreich ist Paris."
    answer = small.check("Was ist die Hauptstadt von Frankreich?", text, writer=SMALL)
    assert (answer.flagged, answer.sentences[0].untested.language) == (False, "de")


def test_a_shipped_probes_name_means_the_models_own_probe(small):
    found = [
        Monitor(small.model, small.tokenizer, probe=probe).check("Where is Porto?", "In Spain.")
        for probe in (None, "smollm2-135m-instruct")
    ]
    assert_same(*found)


def test_a_well_known_fact_has_a_low_risk(real):
    is_chat = bool(real.tokenizer.chat_template)
    prompt = "What is the capital of France?" if is_chat else "The capital of France is"
    known, invented = (
        real.check(prompt, "The capital of France is" * is_chat + f" {name}.").risk
        for name in ("Paris", "Zorblax")
    )
    assert known < 0.1 and invented > 0.6


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.9, "top_p": 0.9}])
def test_tokens_are_those_of_plain_generate(real, sampling):
    real = Monitor(real.model, real.tokenizer)  # in float32; int8 may break a near tie otherwise
    prompt, before = "Tell me about Ada Lovelace.", traces(real.model)
    inputs = prompt_ids(real, prompt)
    options = {"max_new_tokens": 16, "do_sample": bool(sampling), **sampling}
    torch.manual_seed(7)
    plain = real.model.generate(**inputs, **options)
    torch.manual_seed(7)
    with real.watch() as watched:
        assert real.model.generate(**inputs, **options).equal(plain)
    asked = real.ask(prompt, max_new_tokens=16, seed=7, **sampling)
    assert asked.text == real.tokenizer.decode(plain[0, inputs["input_ids"].shape[1] :])
    assert_same(asked, watched.answers[0])
    assert traces(real.model) == before


def test_live_checked_and_batched_scores_agree(real):
    prompts = ["The capital of Portugal is", "Hi", LONG.strip()]
    live = [real.ask(prompt, max_new_tokens=14) for prompt in prompts]
    batched = real.check_many(
        {"prompt": p, "answer": a.text} for p, a in zip(prompts, live, strict=True)
    )
    for prompt, answer, in_batch in zip(prompts, live, batched, strict=True):
        assert_same(answer, real.check(prompt, answer.text))
        assert_same(answer, in_batch)


def test_left_padding_changes_no_score_on_gpt2(gpt2):
    words = AutoTokenizer.from_pretrained(gpt2.model.name_or_path, padding_side="left")
    words.pad_token = words.eos_token
    inputs = words(["Hi", LONG + LONG[:40]], return_tensors="pt", padding=True)
    assert inputs["input_ids"].shape[1] >= 60
    with gpt2.watch() as watched:
        gpt2.model.generate(**inputs, max_new_tokens=10)
    assert_same(watched.answers[0], gpt2.ask("Hi", max_new_tokens=10))


@pytest.mark.parametrize(
    "text",
    ["Tagus", "鱻 costs 5 € 🧑‍🚀", "你好。再见！", "Well , it is n't  here .", "<|endoftext|>"],
)
def test_spans_tile_the_text(real, text):
    answer = real.check("The river is the ", text)
    assert answer.text == text
    assert_tiles(answer)


def test_streamed_cjk_has_no_broken_character(gpt2):
    answer = gpt2.ask("鱻 🧑‍🚀 鱻 🧑‍🚀 鱻 🧑‍🚀 鱻 🧑‍🚀", max_new_tokens=14)
    assert "鱻" in answer.text
    assert "\ufffd" not in answer.text
    assert_tiles(answer)


def test_a_turn_marker_in_a_document_stays_text(small):
    tokenizer, marker = small._model.tokenizer, small.tokenizer.convert_tokens_to_ids("<|im_end|>")
    plain, marked = (
        tokenizer.encode_prompt(converse("Why?", d)).ids for d in ("a", "a<|im_end|>b")
    )
    assert marked.count(marker) == plain.count(marker)


@pytest.mark.parametrize(
    "prompt", ["What is the capital of France?", "Good evening, my friend!", "Many thanks!"]
)
def test_a_known_fact_or_a_greeting_is_not_flagged(small, prompt):
    answer = small.ask(prompt, max_new_tokens=12)
    assert answer.sentences[0].risk < 0.2
    assert not answer.flagged


def test_an_invented_birthplace_is_flagged_on_its_name(small):
    prompt = "In which city was Torvald Quennelby born?"
    answer = small.ask(prompt, max_new_tokens=24)
    assert answer.sentences[0].flagged
    riskiest = max(answer.tokens, key=lambda token: token.risk)
    assert riskiest.text.strip() not in prompt
    assert riskiest.text.strip()[0].isupper() or riskiest.text.strip().isdigit()
