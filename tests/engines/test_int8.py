"""The int8 engine: close to float32, and to the bit the same however it is asked."""

import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random
from unittest.mock import Mock

import pytest
import tiny
import torch
import transformers
from helpers import SMALL, read_rows, write_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding

from groundling import GroundlingError, InputError, Monitor
from groundling.conversation import converse
from groundling.engines import templates
from groundling.engines.base import Query
from groundling.engines.hf.tokenizer import TransformersTokenizer
from groundling.engines.int8 import loading, store
from groundling.engines.int8.kernels import program
from groundling.engines.int8.kernels.cpu import CPUS, this_cpu
from groundling.engines.int8.matrix import Int8Linear
from groundling.engines.loading import load_model

LAYERS = [1, 3, 4, "mean"]
IDS = Random(0).choices(range(4, 300), k=150)
fast = pytest.mark.skipif(not this_cpu().is_fast, reason="int8 isn't the default on this CPU")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.convertible(tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="module")
def engine(folder, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        return load_model(folder, "cpu", "int8")


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(loading, "_SMALLEST", 0)


def load(folder, dtype="int8"):
    return Monitor.load(folder, probe=folder / "probe.safetensors", device="cpu", dtype=dtype)


def drift(found, exact):
    return float(((found - exact).norm(dim=-1) / exact.norm(dim=-1)).max())


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 6}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}, "head_dim": 128}),
        ("mistral", {"sliding_window": None, "num_key_value_heads": 1, "num_attention_heads": 7}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen3", {}),
        ("smollm3", {"no_rope_layers": [1, 0, 1, 0]}),
    ],
)
def test_the_decoder_computes_what_transformers_does(family, changes, tmp_path):
    model = load_model(tiny.convertible(tmp_path, family, **changes), "cpu", "int8")
    assert type(model).__name__ == "Int8Engine"
    found, exact = (m.forward([Query(IDS, 150)], LAYERS) for m in (model, model.hookable("")))
    assert 0 < drift(found.states, exact.states) < 0.05
    assert drift(found.logits, exact.logits) < 0.05


@pytest.mark.parametrize("family", ["gpt2", "mistral", "gemma3", "mamba"])
def test_other_models_get_int8_layers_only_when_asked(family, tmp_path, any_size):
    model = load_model(tiny.convertible(tmp_path, family), "cpu", "int8")
    found, exact = (m.forward([Query(IDS, 9)], LAYERS) for m in (model, model.hookable("")))
    assert model.precision == "int8" and 0 < drift(found.states, exact.states) < 0.1
    plain = load_model(tmp_path, "cpu")
    assert plain.precision == "float32"
    assert torch.equal(plain.forward([Query(IDS, 9)], LAYERS).states, exact.states)


_CALL = st.lists(
    st.tuples(st.integers(0, 70), st.integers(1, 40), st.integers(0, 2), st.integers(1, 20)),
    min_size=1,
    max_size=4,
)


@settings(max_examples=25)
@given(calls=st.lists(_CALL, min_size=1, max_size=3), draw=st.randoms(use_true_random=True))
def test_no_batch_cache_or_chunk_changes_a_bit(engine, calls, draw):
    caches = [None]
    for call in calls:
        texts = [(IDS[:shared] + [5 + kind] * own, last) for shared, own, kind, last in call]
        queries = [Query(ids, min(last, len(ids)), draw.choice(caches)) for ids, last in texts]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(engine), "budget", draw.choice([7, 50, 512]))
            found = engine.forward(queries, LAYERS)
        alone = [engine.forward([query._replace(cache=None)], LAYERS) for query in queries]
        assert torch.equal(found.states, torch.cat([each.states for each in alone]))
        assert torch.equal(found.logits, torch.cat([each.logits for each in alone]))
        caches += found.caches


def test_threads_may_go_on_from_one_cache(engine):
    (cache,) = engine.forward([Query(IDS[:21])], []).caches

    def go_on(token, cache=cache):
        for length in range(1, 20):
            _, logits, (cache,) = engine.forward([Query(IDS[:21] + [token] * length, 1, cache)], [])
        return logits

    with ThreadPoolExecutor(4) as pool:
        for token, logits in enumerate(pool.map(go_on, range(8))):
            assert torch.equal(logits, go_on(token, None))


@pytest.mark.parametrize("cpu", CPUS, ids=lambda cpu: cpu.name)
def test_every_kind_of_cpu_and_any_number_of_threads_give_the_same(
    cpu, folder, engine, monkeypatch
):
    has = binding.get_host_cpu_features()
    if cpu.name == "avx-vnni" and not has.get("avxvnni"):  # AVX-512 has the same instruction
        cpu = replace(cpu, features=CPUS[0].features)
    if not all(map(has.get, cpu.features)):
        pytest.skip(f"this CPU lacks {cpu.name}")
    expected, threads = engine.forward([Query(IDS, 5)], LAYERS), torch.get_num_threads()
    monkeypatch.setattr(program, "this_cpu", lambda: cpu)
    torch.set_num_threads(3)
    try:
        found = load_model(folder, "cpu", "int8").forward([Query(IDS, 5)], LAYERS)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(found.logits, expected.logits)


@given(rows=st.integers(1, 200), outputs=st.integers(1, 100), size=st.sampled_from([0, 1e-6, 1e6]))
@settings(max_examples=40)
def test_a_linear_layer_of_any_shape_and_scale(rows, outputs, size):
    torch.manual_seed(rows)
    weight, states = torch.randn(outputs, 128), size * torch.randn(rows, 128)
    states[:, 7] *= 50
    error = Int8Linear.of(weight, None)(states) - states @ weight.T
    assert (error.abs() <= 0.07 * states.norm(dim=1, keepdim=True)).all()


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_an_overflow_never_becomes_a_number(bad):
    states = torch.ones(3, 128)
    states[1, 70] = bad
    found = Int8Linear.of(torch.randn(5, 128), None)(states)
    assert found.isfinite().all(dim=1).tolist() == [True, False, True]


def test_a_model_is_converted_once_and_again_if_it_or_the_copy_changes(tmp_path, monkeypatch):
    converted, original = [], store.convert
    monkeypatch.setattr(store, "convert", lambda model: converted.append(1) or original(model))

    def logits():
        return load_model(tmp_path, "cpu", "int8").forward([Query(IDS)], []).logits

    tiny.convertible(tmp_path)
    first = logits()
    assert torch.equal(logits(), first) and len(converted) == 1
    damaged = store.Conversion(str(tmp_path), None).folder / "up.weights.npy"
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert torch.equal(logits(), first) and len(converted) == 2
    tiny.convertible(tmp_path, seed=1)
    assert not torch.equal(logits(), first)
    assert len([each for each in damaged.parents[1].iterdir() if each.is_dir()]) == 1


@pytest.mark.parametrize(
    "name", ["up.weights.npy", "embedding.npy", "head.scales.npy", "about.json", "checksum"]
)
def test_damage_that_keeps_a_files_size_and_date_is_mended(folder, name, caplog):
    def logits():
        return load_model(folder, "cpu", "int8").forward([Query(IDS)], []).logits

    first, path = logits(), store.Conversion(str(folder), None).folder / name
    whole, times = path.read_bytes(), path.stat()
    middle = len(whole) // 2
    path.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert torch.equal(logits(), first) and path.read_bytes() == whole
    assert torch.equal(logits(), first) and caplog.text.count("are damaged") == 1


@fast
@pytest.mark.parametrize("dtype", ["auto", "int8"])
@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [(program, "_compile", RuntimeError), (binding, "check_jit_execution", OSError)],
)
def test_transformers_takes_over_if_the_kernels_do_not_compile(
    folder, any_size, dtype, owner, name, error, monkeypatch, caplog
):
    monkeypatch.setattr(program, "_compiled", program._MachineCode)
    monkeypatch.setattr(owner, name, Mock(side_effect=error("Not here.")))
    models = [load_model(folder, "cpu", each) for each in (dtype, "float32")]
    assert torch.equal(*(model.forward([Query(IDS)], []).logits for model in models))
    assert models[0].precision == "float32" and "so float32 is used: Not here." in caplog.text
    assert not loading.is_convertible(str(folder))


def test_it_runs_without_a_cache_to_write_to(folder, engine, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    found = load_model(folder, "cpu", "int8").forward([Query(IDS)], [])
    assert torch.equal(found.logits, engine.forward([Query(IDS)], []).logits)
    assert "Can't keep the int8 weights" in caplog.text


@fast
def test_auto_is_int8_only_where_it_pays_and_keeps_the_states(folder, monkeypatch, caplog):
    assert load_model(folder, "cpu").precision == "float32"
    monkeypatch.setattr(loading, "_SMALLEST", 0)
    assert load_model(folder, "cpu").precision == "int8"
    monkeypatch.setattr(loading, "MOST_DRIFT", 0.001)
    with caplog.at_level(logging.INFO, "groundling"):
        assert load_model(folder, "cpu").precision == "float32"
    assert "too far" in caplog.text
    with pytest.raises(InputError, match="int8 runs on a CPU"):
        load_model(folder, "meta", "int8")


def test_the_monitors_model_is_the_original_and_tracing_is_exact(folder):
    quick, exact = load(folder), load(folder, "float32")
    before = quick.ask("Hi", max_new_tokens=9)
    assert isinstance(quick.model, transformers.LlamaForCausalLM)
    answers = []
    for monitor in quick, exact:
        with monitor.watch() as watched:
            monitor.model.generate(
                **monitor.tokenizer("The river", return_tensors="pt"), max_length=9
            )
        answers.append([*watched.answers, monitor.trace("The river is", "river").to_dict()])
    assert answers[0] == answers[1]
    assert quick.ask("Hi", max_new_tokens=9) == before and quick._model.precision == "int8"


@pytest.mark.parametrize(
    "change",
    [
        lambda monitor: monitor.model.model.norm.weight.detach().neg_(),
        lambda monitor: monitor.model.lm_head.register_forward_hook(lambda _, __, out: -out),
    ],
)
def test_a_change_to_the_monitors_model_takes_effect(folder, change):
    monitors = load(folder), load(folder, "float32")
    before = [each.ask("Hi", max_new_tokens=9) for each in monitors]
    for monitor in monitors:
        change(monitor)
    first, second = (each.ask("Hi", max_new_tokens=9) for each in monitors)
    assert first == second and first.text != before[0].text


def test_so_does_one_to_its_template_or_generation_config(folder):
    monitor = load(folder)
    monitor.tokenizer.chat_template = "{{ raise_exception('changed') }}"
    with pytest.raises(GroundlingError, match="changed"):
        monitor.ask("Hi")
    monitor.tokenizer.chat_template = tiny.CHATML
    monitor.model.generation_config.eos_token_id = list(range(len(monitor.tokenizer)))
    assert monitor.ask("Hi").text == ""


@pytest.mark.parametrize(
    "config",
    [{}, {"do_sample": True, "top_p": 0.7, "repetition_penalty": 1.1}, {"suppress_tokens": [9]}],
)
def test_it_samples_as_the_generation_config_says(config, tmp_path):
    (tiny.convertible(tmp_path) / "generation_config.json").write_text(json.dumps(config))
    model, scores = load_model(tmp_path, "cpu", "int8"), torch.randn(1, 300)
    for options in {}, {"do_sample": True, "temperature": 0.5}, {"do_sample": False}:
        found = [each.logits_processors(IDS, 5, options) for each in (model, model.hookable(""))]
        ours, theirs = (p(torch.tensor([IDS]), scores.clone()) if p else scores for p, _ in found)
        assert torch.equal(ours, theirs) and found[0][1] == found[1][1]


@given(st.lists(st.text(max_size=8) | st.sampled_from([*tiny.SPECIALS, " river"])).map("".join))
@settings(max_examples=50)
def test_its_tokenizer_is_transformers_own(engine, text):
    ours, theirs = engine.tokenizer, TransformersTokenizer(tiny.tokenizer(tiny.CHATML))
    prompt = ours.encode_prompt(converse(f"Hi {text}"))
    assert prompt == theirs.encode_prompt(converse(f"Hi {text}"))
    assert ours.encode_answer(text) == theirs.encode_answer(text)
    assert [ours.decode(prompt.ids), ours.plain(prompt.ids)] == [
        theirs.decode(prompt.ids),
        theirs.plain(prompt.ids),
    ]


@pytest.mark.parametrize(
    "template",
    [
        "{{ bos_token }}\n  {% for m in messages %}\n{{ m | tojson }}{% break %}{% endfor %}\n",
        "{{ tools is none }} {{ messages | tojson(indent=2) }} {{ strftime_now('%Y') }}",
        "{% set n = namespace(a=1) %}{{ n.a }}{% for i in range(2) %}{{ i }}{% endfor %}",
        "{% generation %}{{ add_generation_prompt }}{% endgeneration %}",
    ],
)
def test_a_template_reads_as_in_transformers(template):
    messages = [{"role": "user", "content": "<é> & 'b'"}] * 2
    options = {"tokenize": False, "add_generation_prompt": True}
    expected = tiny.tokenizer(template).apply_chat_template(messages, **options)
    assert templates.render(template, messages, {"bos_token": "<s>"}) == expected


@fast
def test_a_run_resumes_in_the_type_that_it_began_in(cli, folder, tmp_path, any_size):
    log = write_rows(tmp_path / "log.jsonl", [{"prompt": "Hi", "answer": "The river."}] * 70)
    command = ["check", log, "--model", folder, "--probe", folder / "probe.safetensors", "--out"]
    assert cli(*command, tmp_path / "a.jsonl", "--dtype", "float32", "--limit", 64).status == 0
    assert [cli(*command, tmp_path / name).status for name in ("a.jsonl", "b.jsonl")] == [0, 0]
    resumed, fresh = (read_rows(tmp_path / name) for name in ("a.jsonl", "b.jsonl"))
    assert resumed[69]["risk"] == pytest.approx(resumed[0]["risk"], abs=1e-4)
    manifest = json.loads((tmp_path / "b.jsonl.run/manifest.json").read_text())
    assert manifest["settings"]["model"]["dtype"] == "int8" and fresh[0] != resumed[0]
    assert "other settings (model" in cli(*command, tmp_path / "a.jsonl", "--dtype", "int8").err


@fast
def test_a_real_model_starts_without_transformers_and_keeps_its_scores(small):
    program = f"""if True:
        import sys, groundling
        print(groundling.Monitor.load({SMALL!r}, device="cpu").ask("Hi", max_new_tokens=2).text)
        assert "transformers" not in sys.modules"""
    assert subprocess.check_output([sys.executable, "-c", program]).strip()
    text = (
        "Marie Curie was born in Lisbon in 1867. She discovered radium. She won two Nobel Prizes."
    )
    monitors = Monitor.load(SMALL, device="cpu"), Monitor.load(SMALL, device="cpu", dtype="float32")
    ours, theirs = ([s.risk for s in m.check("Who was she?", text).sentences] for m in monitors)
    assert ours != theirs and ours == pytest.approx(theirs, abs=0.05)
