"""The bench's pass and its samples, against plain transformers."""

import pytest
import tiny
import torch
from benches import harness_of, text_of
from helpers import DEVICES, traces

from groundling import ModelError
from groundling.engines import base
from groundling.lab.benches.passes import read_texts
from groundling.lab.benches.writing import SampleRequest, write
from groundling.writers.local.completion import continue_prompts
from groundling.writers.replay import replay

LONG = "The river is the Tagus. It flows through Lisbon, and it is long! "


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_shared_prefix_changes_neither_readings_nor_attention(family, device, monkeypatch):
    monkeypatch.setattr(base, "_CPU_BUDGET", 7)
    with harness_of(tiny.model(family).to(device)) as harness:
        model, before = harness.model, traces(harness.model.module)
        pairs = [(LONG + "Where?", " Porto."), (LONG + "Where?", " In Lisbon."), (LONG, "He said")]
        texts = [text_of(harness, answer, prompt) for prompt, answer in [*pairs, ("Hi", " so")]]
        implementation = model.config._attn_implementation
        read_texts(harness.inspector, texts, [2, "mean"], family != "mamba", None)
    assert (traces(model.module), model.config._attn_implementation) == (before, implementation)
    for text in texts:
        ((_, expected),) = replay(model, [(text.prompt, text.ids)], [2, "mean"])
        assert torch.allclose(text.read.readings.uncertainty, expected.uncertainty, atol=2e-3)
        assert torch.allclose(text.read.at([2, "mean"]).states, expected.states, 0.01, 1e-3)
    if family == "mamba":
        return
    plain = type(model.module)._from_config(model.module.config, attn_implementation="eager")
    plain.load_state_dict(model.module.state_dict())
    for text in texts:
        output = plain.eval()(torch.tensor([text.prompt + text.ids]), output_attentions=True)
        weights, last = torch.cat(output.attentions).detach(), len(text.prompt) - 1
        for token, at in enumerate(range(last, last + len(text.ids))):
            found = {name: each[token].float() for name, each in text.read.attention.items()}
            assert torch.allclose(found["previous"], weights[:, :, at, at], atol=2e-3)
            old, new = weights[:, :, at, :last].mean(-1), weights[:, :, at, last : at + 1].mean(-1)
            assert torch.allclose(found["lookback"], old / (old + new), atol=2e-3)


def test_a_second_answer_to_a_prompt_reads_only_itself():
    with harness_of() as harness:
        lengths, embedding = [], harness.model.module.get_input_embeddings()
        embedding.register_forward_pre_hook(lambda _, ids: lengths.append(ids[0].shape[1]))
        texts = [text_of(harness, answer, LONG) for answer in (" Porto.", " Lisbon.")]
        read_texts(harness.inspector, texts, [], False, None)
    assert lengths == [len(texts[0].prompt + texts[0].ids), 1 + len(texts[1].ids)]


def test_a_model_without_attention_says_so():
    with harness_of(tiny.model("mamba")) as harness, pytest.raises(ModelError, match="attention"):
        harness.inspector.read([5, 6], [7], [], lambda _: None)


def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    requests = [SampleRequest([10 + n % 2, 20, 30], 12, False, str(n)) for n in range(6)]
    with harness_of() as together, harness_of() as alone:
        texts = [each.value.text for each in write(together.model, together.cache, requests)]
        assert texts == [write(alone.model, alone.cache, [o])[0].value.text for o in requests]
    assert len(set(texts)) == 6


def test_samples_follow_the_models_distribution():
    with harness_of(tiny.model(initializer_range=0.6)) as harness:
        odds = harness.model.module(torch.tensor([[10, 20]])).logits[0, -1].softmax(dim=-1).detach()
        seeds = list(map(str, range(800)))
        drawn = continue_prompts(harness.model, [[10, 20]] * 800, [], 1, lambda _: False, seeds)
    tokens = torch.tensor([branch.steps[0].token if branch.steps else 1 for branch in drawn])
    assert odds.max() < 0.9
    assert torch.allclose(tokens.bincount(minlength=len(odds)) / 800, odds, atol=0.05)
