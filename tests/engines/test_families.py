"""Every family: the same tokens as `generate`, and the same readings by every route."""

import pytest
import tiny
import torch
from helpers import assert_same, assert_tiles, traces

from groundling.conversation import converse
from groundling.engines import base
from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.readings import Readings
from groundling.engines.tokenizer import EncodedPrompt
from groundling.guards.generation import Generation
from groundling.writers.local.candidate import Candidate
from groundling.writers.local.completion import continue_prompts
from groundling.writers.local.request import Request
from groundling.writers.local.sampler import Sampling
from groundling.writers.local.sequence import run
from groundling.writers.replay import replay

LAYERS = [1, 3, 4, "mean"]
PROMPTS = ["Hi", "The river is the Tagus. It flows through Lisbon, and", "The river is long"]
ANSWERS = [" He said so. It is long!", " Porto.", " in 1984. Where is the firm? Maybe Porto"]


@pytest.fixture(params=tiny.FAMILIES)
def model(request):
    module = tiny.model(request.param)
    module.generation_config.eos_token_id = None  # a random model might end at once
    return TransformersEngine(module, tiny.tokenizer())


def assert_close(first, second):
    assert first.tokens == second.tokens
    torch.testing.assert_close(first.states, second.states, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(first.uncertainty, second.uncertainty, atol=1e-3, rtol=1e-3)


def plain(model, ids, **options):
    ids = torch.tensor([ids])
    written = model.module.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return written[0, ids.shape[1] :].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.9, "top_p": 0.8, "repetition_penalty": 1.3},
        {"top_k": 2, "temperature": 0.3},
    ],
)
def test_live_decoding_matches_generate_and_replay(model, options, tmp_path):
    """The last token is read, and doubt comes from the raw logits."""
    ids = model.tokenizer.encode(PROMPTS[1])
    setup = tiny.monitor(tmp_path, model.module)._setup
    request = Request(
        setup, converse(PROMPTS[1]), EncodedPrompt(ids), Sampling(16, seed=5, **options)
    )
    layers = list(dict.fromkeys([*setup.probe.layers, *LAYERS]))
    list(run(model, layers, generation := Generation(Candidate.first(request))))
    live = Readings.join(generation.draft.steps)
    torch.manual_seed(5)
    assert live.tokens == plain(model, ids, max_new_tokens=16, do_sample=bool(options), **options)
    assert live.uncertainty.isfinite().all()
    assert_close(live, dict(replay(model, [(ids, live.tokens)], layers))[0])


def test_readings_are_the_models_own_states_and_logits(model):
    """Each row of a batch has its own states, the last block's after the norm."""
    pairs = [
        (model.tokenizer.encode(p), model.tokenizer.encode(a))
        for p, a in zip(PROMPTS, ANSWERS, strict=True)
    ]
    for index, readings in replay(model, pairs, [2, 4]):
        prompt, answer = pairs[index]
        with torch.no_grad():
            output = model.module(torch.tensor([prompt + answer]), output_hidden_states=True)
        at = slice(len(prompt) - 1, None)
        inner = output.hidden_states[1 if model.is_recurrent else 2]  # Mamba omits the embedding
        torch.testing.assert_close(readings.states[:, 0], inner[0, at], atol=1e-3, rtol=1e-3)
        if output.hidden_states[-1].shape[-1] == model.width:
            last = output.hidden_states[-1][0, at]
            torch.testing.assert_close(readings.states[:, 1], last, atol=1e-3, rtol=1e-3)
        expected = torch.distributions.Categorical(logits=output.logits[0, at][:-1])
        uncertainty = torch.stack(
            [-expected.log_prob(torch.tensor(answer)), expected.entropy()], dim=1
        )
        torch.testing.assert_close(readings.uncertainty, uncertainty, atol=1e-3, rtol=1e-3)


def test_a_long_text_read_in_chunks_equals_one_pass(model, monkeypatch):
    pair = model.tokenizer.encode(PROMPTS[1] * 2), model.tokenizer.encode(ANSWERS[2] * 2)
    whole = dict(replay(model, [pair], LAYERS))[0]
    monkeypatch.setattr(base, "_CPU_BUDGET", 7)
    assert_close(whole, dict(replay(model, [pair], LAYERS))[0])


def test_branches_equal_one_generate_call_each(model):
    article = model.tokenizer.encode(tiny.TEXT[0])
    prompts = [article[:9], article[:3], article, model.tokenizer.encode("Hi"), article[:9]]
    lengths = [12, 2, 5, 12, 7]
    branches = continue_prompts(
        model, prompts, LAYERS, 12, lambda b: len(b.steps) == lengths[b.index]
    )
    for prompt, length, branch in zip(prompts, lengths, branches, strict=True):
        readings = Readings.join(branch.steps)
        assert readings.tokens == plain(model, prompt, max_new_tokens=length)
        assert_close(readings, dict(replay(model, [(prompt, readings.tokens)], LAYERS))[0])


@pytest.mark.parametrize(
    ("family", "length", "packs"),
    [("llama", 200, True), ("mistral", 8, True), ("mistral", 9, False), ("falcon-alibi", 5, False)],
)
def test_packing_is_used_only_where_it_is_exact(family, length, packs):
    assert TransformersEngine(tiny.model(family), tiny.tokenizer()).can_pack(length) is packs


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_watched_batch_scores_as_check_does(family, tmp_path):
    monitor = tiny.monitor(tmp_path, tiny.model(family), layer=4)
    tiny.script(monitor.model, monitor.tokenizer, *ANSWERS)
    before, longest = traces(monitor.model), len(monitor.tokenizer.encode(ANSWERS[2]))
    inputs = monitor.tokenizer(PROMPTS, padding=True, return_tensors="pt")
    with monitor.watch() as watched:
        monitor.model.generate(**inputs, max_new_tokens=longest)
    assert traces(monitor.model) == before
    for prompt, text, answer in zip(PROMPTS, ANSWERS, watched.answers, strict=True):
        assert_tiles(answer)
        assert_same(answer, monitor.check(prompt, text))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gives_nearly_the_same_scores(monitor, dtype):
    full = monitor.check(PROMPTS[1], ANSWERS[0])
    monitor.model.to(dtype)
    assert monitor.check(PROMPTS[1], ANSWERS[0]).risk == pytest.approx(full.risk, abs=0.03)
    assert_tiles(monitor.ask(PROMPTS[1], max_new_tokens=5))
