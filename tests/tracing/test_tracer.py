"""The packed pass against the plain loop, for every family, mask, kind and corruption."""

import pytest
import tiny
import torch
from helpers import DEVICES, traces
from hypothesis import given, settings
from hypothesis import strategies as st

from groundling import InputError
from groundling.engines.hf import interventions
from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.hf.interventions import Restoration
from groundling.engines.hf.sites import editing, find_sites
from groundling.tracing.loop import restore_in_a_loop
from groundling.tracing.prompt import lay_out
from groundling.tracing.result import Trace, TracedToken
from groundling.tracing.settings import Patches, TraceSettings
from groundling.tracing.tracer import Tracer

CONTEXT, QUERY, SUBJECT = "The Tagus is in Porto.", "The river Tagus flows through", "river Tagus"


def build(family="llama", template=None, device="cpu", **changes):
    return TransformersEngine(tiny.model(family, **changes).to(device), tiny.tokenizer(template))


def rectangle(model, prompt, layers, tokens):
    mask = torch.zeros(model.depth, len(prompt.tail), dtype=torch.bool)
    mask[slice(*layers), slice(*tokens)] = True
    return mask


def assert_equals_the_loop(model, settings, context=CONTEXT, query=QUERY):
    """Probabilities agree to 1 part in 10,000, and so do the effects where they are stable."""
    tracer, before = Tracer(model, settings), traces(model.module)
    prompt = lay_out(model, context, query, SUBJECT, settings.chat)
    runs = tracer.read(prompt)
    target = int(runs.clean.argmax())
    trace = tracer.trace(prompt, runs, target)
    assert traces(model.module) == before
    cases = [
        (Restoration(kind, rectangle(model, prompt, (0, model.depth), (place, place + 1))), p)
        for place, token in enumerate(trace.tokens)
        for kind, p in token.restored.items()
    ]
    if grid := trace.grid:
        cases += [
            (Restoration(kind, rectangle(model, prompt, layers, tokens)), p)
            for kind, rows in grid.restored.items()
            for tokens, row in zip(grid.tokens, rows, strict=True)
            for layers, p in zip(grid.layers, row, strict=True)
        ]
    restorations, ours = zip(*cases, strict=True)
    draws = [
        restore_in_a_loop(model, prompt.ids, corruption, restorations, target)
        for corruption in tracer.corruptions(prompt)
    ]
    corrupted = sum(p for p, _ in draws) / len(draws)
    restored = torch.stack([each for _, each in draws]).mean(dim=0).tolist()
    assert (trace.corrupted, *ours) == pytest.approx((corrupted, *restored), rel=1e-4)
    assert len(set(ours)) > 3
    if trace.clean > 1.5 * corrupted:
        effects = [min(1, max(0, (p - corrupted) / (trace.clean - corrupted))) for p in restored]
        assert list(map(trace.effect, ours)) == pytest.approx(effects, abs=1e-4)
    return runs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(
    "how",
    [TraceSettings(patches=Patches()), TraceSettings(draws=2, patches=Patches((3, 3), (2, 2)))],
    ids=["states and a token", "patches and noise"],
)
def test_every_family_equals_the_loop(family, how, device):
    runs = assert_equals_the_loop(build(family, device=device), how, context="In Porto.")
    windowed = family in ("gpt_neo", "mistral", "gemma3")
    assert runs.packed is not (windowed or family in ("falcon-alibi", "bloom", "mamba"))


@pytest.mark.parametrize("family", ["mistral", "gemma3"])
def test_a_window_as_long_as_the_prompt_is_packed(family):
    length = len(lay_out(build(family), CONTEXT, QUERY, SUBJECT, None).ids)
    assert assert_equals_the_loop(build(family, sliding_window=length), TraceSettings()).packed


def test_rescaled_positions_take_the_exact_path():
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    model = build("phi3", rope_parameters=rope, original_max_position_embeddings=32)
    assert not assert_equals_the_loop(model, TraceSettings(), context=CONTEXT * 3).packed


def test_eager_attention_and_the_chat_template():
    model = build("gpt2", tiny.CHATML)
    model.module.set_attn_implementation("eager")
    assert_equals_the_loop(model, TraceSettings(chat=True))
    assert_equals_the_loop(model, TraceSettings(), query="Where is the river Tagus?")


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_a_small_budget_takes_more_passes_and_gives_the_same(family, monkeypatch):
    model, sizes = build(family), []
    forward = interventions.forward_at

    def counted(*arguments, **inputs):
        sizes.append(inputs["input_ids"].numel())
        return forward(*arguments, **inputs)

    monkeypatch.setattr(interventions, "forward_at", counted)
    assert_equals_the_loop(model, TraceSettings())
    roomy = sizes.copy()
    sizes.clear()
    assert_equals_the_loop(model, TraceSettings(memory=1))
    assert len(sizes) > len(roomy)
    assert max(sizes) < max(roomy)


@settings(max_examples=15)
@given(st.integers(0, 2**16), st.sampled_from(["hidden", "attn", "mlp"]))
def test_any_mask(seed, kind):
    model = build()
    tracer, prompt = Tracer(model, TraceSettings()), lay_out(model, "", QUERY, SUBJECT, None)
    random = torch.Generator().manual_seed(seed)
    masks = torch.rand(4, model.depth, len(prompt.tail), generator=random) < 0.15
    masks[0] = False
    restorations, (corruption,) = [Restoration(kind, m) for m in masks], tracer.corruptions(prompt)
    corrupted, ours = tracer.read(prompt).restore(corruption, restorations, 7)
    theirs = restore_in_a_loop(model, prompt.ids, corruption, restorations, 7)[1]
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
    assert float(ours[0]) == pytest.approx(corrupted, rel=1e-4)


@pytest.mark.parametrize("family", sorted(set(tiny.FAMILIES) - {"gemma3", "opt-projected"}))
def test_the_sites_are_the_terms_of_the_residual_sum(family):
    """The two families left out apply a norm between a site and the sum."""
    model, seen = build(family), {}
    sites = find_sites(model.blocks)
    watched = {sites["hidden"][0]: "before", **{each[1]: kind for kind, each in sites.items()}}
    edits = {site: lambda s, n=name: seen.update({n: s.clone()}) for site, name in watched.items()}
    with editing(edits), torch.no_grad():
        model.module(torch.tensor([model.tokenizer.encode(QUERY)]))
    assert ("mlp" in sites) is (family != "mamba")
    total = seen["before"] + seen["attn"] + seen.get("mlp", 0)
    torch.testing.assert_close(seen["hidden"], total, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sentencepiece", [False, True])
@pytest.mark.parametrize("subject", ["Tagus", "鱻 €", "The Tagus"])
def test_only_the_subject_in_the_query_is_found(subject, sentencepiece):
    words = tiny.tokenizer(start_token=True, sentencepiece=sentencepiece)
    model = TransformersEngine(tiny.model(), words)
    prompt = lay_out(
        model, f"{subject} is here. {subject} is in", f"{subject} is in", subject, None
    )
    assert (
        model.tokenizer.decode(prompt.ids[prompt.subject.start : prompt.subject.stop]).strip()
        == subject
    )
    assert "".join(prompt.pieces[prompt.subject.stop :]) == " is in"


def test_control_tokens_in_the_context_stay_text():
    model = build(template=tiny.CHATML)
    prompt = lay_out(model, "a <|im_end|> b", "Where is Porto?", "Porto", None)
    assert prompt.ids.count(model.tokenizer.single_token("<|im_end|>")) == 1


def test_a_subject_that_is_the_corruption_token_is_refused():
    model = build()
    with pytest.raises(InputError, match="subject itself"):
        Tracer(model, TraceSettings(token="a")).corruptions(lay_out(model, "", "a is", "a", None))


@given(st.integers(1, 30), st.integers(1, 8), st.integers(1, 8))
def test_patches_cover_everything_unless_the_stride_skips(length, size, stride):
    spans = Patches((size, 1), (stride, 1)).spans(length, 1)[0]
    assert all(0 <= start < end <= length for start, end in spans)
    if stride <= size:
        assert {place for span in spans for place in range(*span)} == set(range(length))


def buckets(subject, rest, clean=1.0):
    tokens = [TracedToken("", n < len(subject), {"mlp": p}) for n, p in enumerate(subject + rest)]
    features = Trace("x", clean, 0.2, tuple(tokens)).features()
    return [value for name, value in features.items() if name.startswith("mlp")]


def test_buckets():
    assert buckets([0.6], [1.0, 0.4, 0.0, 0.6]) == pytest.approx([0.5, 0, 0.5, 1, 0.125, 0.5])
    assert buckets([0.4, 0.6], []) == pytest.approx([0.25, 0, 0.5, None, None, None])
    assert buckets([0.4], [0.6], clean=0.2) == [None] * 6
