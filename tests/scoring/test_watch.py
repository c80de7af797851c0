"""`Monitor.watch`, and models that the user has loaded and wrapped."""

import peft
import pytest
import tiny
import torch
from helpers import assert_same, traces
from transformers import AutoModelForCausalLM, GenerationConfig

from groundling import InputError, ModelError, Monitor

PROMPTS = ["Hi", "The river is the Tagus. It flows through"]
TEXTS = [" It is long! He said so.", " Lisbon."]


def batch(monitor):
    return monitor.tokenizer(PROMPTS, padding=True, return_tensors="pt")


def assert_scored_as_checked(monitor, answers, texts=TEXTS):
    for prompt, text, answer in zip(PROMPTS, texts, answers, strict=True):
        assert_same(answer, monitor.check(prompt, text))


def test_sampled_tokens_are_the_same_with_and_without_watching(monitor):
    options = {**batch(monitor), "do_sample": True, "num_return_sequences": 2, "max_new_tokens": 70}
    torch.manual_seed(3)
    plain = monitor.model.generate(**options)
    torch.manual_seed(3)
    with monitor.watch() as watched:
        assert torch.equal(monitor.model.generate(**options), plain)
    written = plain[:, options["input_ids"].shape[1] :]
    assert [len(answer.tokens) for answer in watched.answers] == (written != 1).sum(dim=1).tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_cache": False},
        {"cache_implementation": "static"},
        {"prefill_chunk_size": 3},
        {"return_dict_in_generate": True, "output_scores": True},
    ],
)
def test_other_ways_of_calling_generate(monitor, options):
    texts = [" It is long! He said so." * 5, " Lisbon."]
    tiny.script(monitor.model, monitor.tokenizer, *texts)
    length = len(monitor.tokenizer.encode(texts[0]))
    with monitor.watch() as watched:
        monitor.model.generate(**batch(monitor), max_new_tokens=length, **options)
    assert_scored_as_checked(monitor, watched.answers, texts)


def test_a_returned_cache_is_as_generate_left_it(monitor):
    with monitor.watch():
        output = monitor.model.generate(
            **batch(monitor), max_new_tokens=4, return_dict_in_generate=True
        )
    assert output.cache.get_seq_length() == output.sequences.shape[1] - 1


def test_either_end_token_ends_its_row(monitor):
    """One of the two doubles as padding."""
    tiny.script(
        monitor.model, monitor.tokenizer, TEXTS[0] + "</s> more", TEXTS[1] + "<|im_end|> more"
    )
    with monitor.watch() as watched:
        monitor.model.generate(**batch(monitor), max_new_tokens=40, eos_token_id=[1, 3])
    assert_scored_as_checked(monitor, watched.answers)


def test_padding_after_a_stop_string_is_not_scored(monitor):
    words = monitor.tokenizer
    tiny.script(monitor.model, words, TEXTS[0], TEXTS[1] + " more")
    options = {"stop_strings": "Lisbon.", "tokenizer": words, "pad_token_id": words.encode("!")[0]}
    with monitor.watch() as watched:
        monitor.model.generate(**batch(monitor), max_new_tokens=40, **options)
    assert_scored_as_checked(monitor, watched.answers)


def test_calls_add_up_and_ask_is_not_one_of_them(monitor):
    with monitor.watch(context=["A note."]) as watched:
        monitor.model.generate(**batch(monitor), max_new_tokens=2)
        monitor.ask("Hi", max_new_tokens=2)
        monitor.model.generate(torch.tensor([[5, 6]]), max_new_tokens=1)
    assert [len(answer.tokens) for answer in watched.answers] == [2, 2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "beam search"),
        ({"generation_config": GenerationConfig(num_beams=2, max_new_tokens=2)}, "beam search"),
        ({"assistant_model": tiny.model()}, "assistant_model"),
        ({"prompt_lookup_num_tokens": 2}, "assisted generation"),
        ({"guidance_scale": 2.0}, "guidance"),
    ],
)
def test_decoding_that_cannot_be_followed_is_refused(monitor, options, message):
    before = traces(monitor.model)
    with pytest.raises(InputError, match=message), monitor.watch():
        monitor.model.generate(torch.tensor([[5, 6]]), **options)
    assert traces(monitor.model) == before


def test_blocks_cannot_nest(monitor):
    with monitor.watch(), pytest.raises(InputError, match="already"), monitor.watch():
        pass


def test_an_unreadable_last_token_fails_the_block_but_keeps_the_output(tmp_path):
    monitor = tiny.monitor(tmp_path, tiny.model("gpt2"))
    with pytest.raises(InputError, match="at most 256"), monitor.watch():
        output = monitor.model.generate(torch.full((1, 255), 7), max_new_tokens=2, min_new_tokens=2)
    assert output.shape == (1, 257)


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.slow
def test_a_compiled_model_gives_full_scores(monitor, tmp_path, whole):
    model = monitor.model
    if whole:
        model = torch.compile(model, backend="eager")
    else:
        model.forward = torch.compile(model.forward, backend="eager")
    model(**batch(monitor))
    compiled = Monitor(model, monitor.tokenizer, probe=tmp_path / "p.safetensors")
    tiny.script(monitor.model, monitor.tokenizer, *TEXTS)
    with compiled.watch() as watched:
        model.generate(**batch(monitor), max_new_tokens=30)
    assert_scored_as_checked(compiled, watched.answers)


def test_a_lora_adapter_is_read_with_a_warning(monitor, tmp_path, caplog):
    base, plain = monitor.model, monitor.check(PROMPTS[0], TEXTS[0])
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    adapted = peft.get_peft_model(base, config).eval()
    assert Monitor(adapted, monitor.tokenizer).check(PROMPTS[0], TEXTS[0]).signals[0] != "states"
    monitor = Monitor(adapted, monitor.tokenizer, probe=tmp_path / "p.safetensors")
    assert "other weights" in caplog.text
    assert monitor.ask("Hi", max_new_tokens=3).tokens
    tiny.script(base, monitor.tokenizer, *TEXTS)
    with monitor.watch() as watched:
        adapted.generate(**batch(monitor), max_new_tokens=30)
    assert_scored_as_checked(monitor, watched.answers)
    assert watched.answers[0].tokens != plain.tokens


def test_prompt_tuning_is_refused(monitor):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(ModelError, match="LoRA"):
        Monitor(peft.get_peft_model(monitor.model, config), monitor.tokenizer)


def test_a_model_spread_by_device_map_scores_the_same(saved, tmp_path, caplog):
    places = {f"model.layers.{index}": "disk" if index % 2 == 0 else "cpu" for index in range(4)}
    places |= {
        "model.embed_tokens": "disk",
        "model.norm": "cpu",
        "model.rotary_emb": "cpu",
        "lm_head": "disk",
    }
    spread = AutoModelForCausalLM.from_pretrained(saved, device_map=places, offload_folder=tmp_path)
    assert any(weight.is_meta for weight in spread.parameters())
    whole = Monitor.load(saved, probe=saved, device="cpu")
    monitor = Monitor(spread, whole.tokenizer, probe=saved)
    assert "other weights" not in caplog.text
    assert_same(monitor.ask("Hi", max_new_tokens=8), whole.ask("Hi", max_new_tokens=8))
    assert_same(monitor.check("Hi", TEXTS[0]), whole.check("Hi", TEXTS[0]))


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_an_accelerator_agrees_with_the_cpu(monitor, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    expected = [monitor.check(*pair) for pair in zip(PROMPTS, TEXTS, strict=True)]
    monitor.model.to(device)
    assert monitor.ask("Hi", max_new_tokens=3, temperature=1, seed=0).tokens
    tiny.script(monitor.model, monitor.tokenizer, *TEXTS)
    with monitor.watch() as watched:
        monitor.model.generate(**batch(monitor).to(device), max_new_tokens=30)
    for ours, theirs in zip(watched.answers, expected, strict=True):
        assert_same(ours, theirs)
