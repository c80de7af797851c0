"""Recent families, saved as their makers lay them out; and what is said when loading fails."""

import json

import pytest
import tiny
import torch
from helpers import assert_same
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from groundling import GroundlingError, ModelError, Monitor
from groundling.engines.loading import load_model

TEXT = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4, "head_dim": 8}
TEXT |= {"num_key_value_heads": 2, "intermediate_size": 64, "initializer_range": 0.2}
TEXT |= {"vocab_size": 400, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
VISION = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
GEMMA = {
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 8,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": 400,
    "hidden_size_per_layer_input": 8,
}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2}
CONFIGS = {
    "qwen3_5": {
        "text_config": TEXT | LINEAR | {"linear_num_value_heads": 4},
        "vision_config": {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32},
    },
    "mistral3": {
        "text_config": TEXT | {"model_type": "ministral3"},
        "vision_config": VISION | {"model_type": "pixtral", "num_hidden_layers": 4},
        "image_token_index": 399,
    },
    "gemma3n_text": TEXT | GEMMA | {"laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 4},
    "gemma4": {"text_config": TEXT | GEMMA | {"global_head_dim": 8}},
    "gpt_oss": TEXT | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8},
}
PROMPT = "Where is the firm? The river is the Tagus."


def checkpoint(folder, kind):
    """Without a generation config, so that only the tokenizer knows the end of a turn."""
    config, words = AutoConfig.for_model(kind, **CONFIGS[kind]), tiny.tokenizer(tiny.CHATML)
    words.eos_token = "<|im_end|>"
    words.add_tokens([f"<unused{n}>" for n in range(400 - len(words))])
    torch.manual_seed(0)
    sees = "text_config" in CONFIGS[kind]
    module = (AutoModelForImageTextToText if sees else AutoModelForCausalLM).from_config(config)
    module.save_pretrained(folder)
    words.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    loaded = load_model(folder, "cpu")
    return tiny.monitor(folder, loaded.use_model(), loaded.use_tokenizer())


@pytest.mark.parametrize("kind", CONFIGS)
def test_it_writes_as_generate_does_and_scores_alike_by_every_way(tmp_path, kind):
    monitor, messages = checkpoint(tmp_path, kind), [{"role": "user", "content": PROMPT}]
    words = monitor.tokenizer
    inputs = words.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    with monitor.watch() as watched:
        monitor.model.generate(**inputs, max_new_tokens=8)
    assert_same(monitor.ask(PROMPT, max_new_tokens=8), watched.answers[0])

    tiny.script(monitor.model, words, "It is in Porto.<|im_end|> The river")
    with monitor.watch() as watched:
        monitor.model.generate(**inputs, max_new_tokens=30)
    rows = [{"prompt": prompt, "answer": "It is in Porto."} for prompt in (PROMPT, "Hi")]
    checked, _ = monitor.check_many(rows)
    assert_same(monitor.ask(PROMPT), checked)
    assert_same(watched.answers[0], checked)


@pytest.mark.parametrize("kind", CONFIGS)
def test_restoring_the_last_token_restores_the_answer(tmp_path, kind):
    trace = checkpoint(tmp_path, kind).trace("The river is the", "river")
    assert trace.tokens[-1].restored["hidden"] == pytest.approx(trace.clean, rel=1e-4)
    assert trace.corrupted != pytest.approx(trace.clean, rel=1e-2)


def test_a_path_may_begin_with_a_tilde(saved, monkeypatch):
    monkeypatch.setenv("HOME", str(saved.parent))
    assert load_model(f"~/{saved.name}").name == str(saved)


def test_a_missing_quantisation_package_is_named(tmp_path):
    tiny.model().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    config = json.loads((path := tmp_path / "config.json").read_text())
    path.write_text(json.dumps(config | {"quantization_config": {"quant_method": "awq"}}))
    with pytest.raises(ModelError, match=r"needs a package that isn't installed.*pip install"):
        load_model(tmp_path)


@pytest.mark.parametrize("method", ["to", "forward"])
def test_a_full_gpu_is_named(saved, monkeypatch, method):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(type(tiny.model()), method, full)
    with pytest.raises(GroundlingError, match="The GPU ran out of memory"):
        Monitor.load(saved, probe=saved / "probe.safetensors").check("Where?", "In Porto.")
