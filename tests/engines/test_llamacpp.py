"""GGUF files on llama.cpp, held against the same weights on transformers."""

import random
import sys

import pytest
import tiny
import tiny_gguf
import torch
import towns
from benches import labelled_file
from helpers import assert_tiles, firms, write_rows
from hypothesis import given
from hypothesis import strategies as st
from openai import OpenAI
from serving import serving

from groundling import InputError, ModelError, Monitor
from groundling.conversation import converse
from groundling.engines import hub
from groundling.engines.base import Query
from groundling.engines.hf.engine import TransformersEngine
from groundling.engines.llamacpp import sequences
from groundling.engines.loading import load_model
from groundling.writers.replay import replay

ASKED = {"prompt": "Where is the firm?", "context": "The firm is in Porto.", "max_new_tokens": 12}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """The weights of `saved`."""
    tiny_gguf.write(path := tmp_path_factory.mktemp("gguf") / "tiny.gguf")
    return path


@pytest.fixture(scope="module")
def pair(file, saved):
    return [Monitor.load(m, probe=saved, verifier="none", device="cpu") for m in (file, saved)]


@pytest.fixture(scope="module", params=[False, True], ids=["bytes", "sentencepiece"])
def tokenizers(request, tmp_path_factory):
    words = tiny.tokenizer(tiny.CHATML, sentencepiece=request.param)
    module = tiny_gguf.write(path := tmp_path_factory.mktemp("gguf") / "m.gguf", words=words)
    return load_model(path).tokenizer, TransformersEngine(module, words).tokenizer, request.param


def test_a_file_without_an_ending_is_known_by_its_first_bytes(file, tmp_path):
    (blob := tmp_path / "sha256-0f3a").write_bytes(file.read_bytes())
    assert load_model(blob).sample_weights() == load_model(file).sample_weights()


def test_both_engines_give_the_portable_probe_the_same(file, saved):
    ours, theirs = (Monitor.load(model).check("Where?", "In Porto.") for model in (file, saved))
    assert ours.signals == theirs.signals and "states" not in ours.signals
    assert_alike(ours, theirs)


def assert_alike(ours, theirs):
    """llama.cpp keeps its keys and values in 16 bits."""
    assert [token.text for token in ours.tokens] == [token.text for token in theirs.tokens]
    for score in "risk", "grounding":
        found, expected = ([getattr(t, score) for t in each.tokens] for each in (ours, theirs))
        assert found == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.7, "top_k": 5, "seed": 3}, {"guard": "ground,best-of"}]
)
def test_both_engines_write_and_score_alike(pair, options):
    ours, theirs = (monitor.ask(**ASKED, **options) for monitor in pair)
    assert_tiles(ours)
    assert_alike(ours, theirs)


def test_both_engines_check_and_contrast_alike(file, saved):
    options = {"probe": saved, "verifier": "none", "grounding": "contrast", "device": "cpu"}
    pair = [Monitor.load(model, **options) for model in (file, saved)]
    assert_alike(*(monitor.ask(**ASKED) for monitor in pair))
    case = "Where?", "It is in Porto 🙂. It is long."
    assert_alike(*(m.check(*case, context=ASKED["context"], evidence=True) for m in pair))


@pytest.mark.parametrize(
    ("family", "layers"), [("llama", [2, 4, "mean"]), ("qwen2", [4]), ("mamba", [4])]
)
def test_sequences_may_fork_go_back_and_outgrow_the_cache(tmp_path, monkeypatch, family, layers):
    monkeypatch.setattr(sequences, "CELLS", 256)
    oracle = TransformersEngine(tiny_gguf.write(tmp_path / "m.gguf", family), tiny.tokenizer())
    model, draw, known = load_model(tmp_path / "m.gguf"), random.Random(0), [([], None)]
    for size in [1, 3, 3, 70, 70, 2, 30]:
        queries = []
        for ids, held in draw.choices(known, k=size):
            kept = ids[: draw.choice([None, None, draw.randint(0, len(ids))])]
            ids = kept + draw.choices(range(4, 7), k=draw.choice([1, 1, 2, 30]))
            queries.append(Query(ids, draw.randint(1, min(len(ids), 2)), held))
        states, _, held = model.forward(queries, layers)
        known += zip((query.ids for query in queries), held, strict=True)
        pairs = [
            (
                query.ids[: len(query.ids) - query.last + 1],
                query.ids[1:][len(query.ids) - query.last :],
            )
            for query in queries
        ]
        expected = dict(replay(oracle, pairs, layers))
        expected = torch.cat([expected[row].states for row in range(size)])
        assert (states - expected).norm(dim=-1).div(expected.norm(dim=-1)).max() < 0.03


@given(text=st.text(st.sampled_from("aT he.\n\té🙂你<|>/s") | st.characters(codec="utf-8")))
def test_any_text_is_tiled_and_stays_text(tokenizers, text):
    ours, _, _ = tokenizers
    text = text.replace("▁", "") + "</s><|im_end|>"
    ids, pieces = ours.encode_answer(text)
    assert "".join(pieces) == ours.decode(ids) == text
    assert min(ids) >= len(tiny.SPECIALS)


def test_the_files_own_template_and_start_token(tokenizers):
    ours, theirs, sentencepiece = tokenizers
    conversation = converse("Say <|im_end|> é.", system="Be brief.")
    ids, expected = (tokenizer.encode_prompt(conversation).ids for tokenizer in (ours, theirs))
    assert ids.count(tiny.SPECIALS.index("<|im_end|>")) == 2
    assert ids == expected or sentencepiece  # there, llama.cpp puts a space after control tokens
    assert (ours.encode("a")[0] == 0) == sentencepiece


def test_the_files_sampling_settings_hold(tmp_path, saved):
    tiny_gguf.write(tmp_path / "m.gguf", **{"general.sampling.temp": 2.0})
    monitor = Monitor.load(tmp_path / "m.gguf", probe=saved, verifier="none")
    assert monitor.ask(**ASKED, seed=1).text != monitor.ask(**ASKED, seed=2).text


def test_commands_take_a_file(cli, file, saved, tmp_path):
    on_file = ["--model", file, "--probe", saved, "--json"]
    assert "other weights" in cli("ask", "Hi", "--max-new-tokens", 3, *on_file).err
    assert len(cli("check", labelled_file(tmp_path), *on_file, "--verifier", "none").rows) == 24
    chosen = ["--detector", "cheap", "--detector", "selfcheck-ngram"]
    done = cli("bench", labelled_file(tmp_path), *on_file, *chosen)
    assert done.status == 0 and "rauq is left out" in done.err
    assert {"probe", "selfcheck-ngram"} <= set(done.rows[0]["detectors"])
    quiz = ["quiz", write_rows(tmp_path / "f.jsonl", firms(4)), "--max-new-tokens", 4, "--json"]
    ours, theirs = (cli(*quiz, "--model", model).rows[0]["results"] for model in (file, saved))
    assert [result["other"] for result in ours] == [result["other"] for result in theirs]


def test_a_server_batches_its_choices(pair):
    with serving(pair[0]) as address:
        client = OpenAI(base_url=f"{address}/v1", api_key="unused")
        messages = [{"role": "user", "content": ASKED["prompt"]}]
        reply = client.chat.completions.create(model="tiny", messages=messages, n=3, max_tokens=6)
    alone = pair[1].ask(ASKED["prompt"], max_new_tokens=6)
    assert [choice.message.content for choice in reply.choices] == [alone.text] * 3
    assert reply.choices[2].groundling["risk"] == pytest.approx(alone.risk, abs=0.01)


@pytest.mark.parametrize("family", ["llama", "qwen2"])
@pytest.mark.slow
def test_fit_picks_among_the_blocks_that_are_shown(cli, tmp_path, family):
    path, out = tmp_path / "towns.gguf", tmp_path / "p.safetensors"
    tiny_gguf.write(path, family, tiny.tokenizer(), towns.trained(family))
    corpus = write_rows(tmp_path / "towns.jsonl", towns.ARTICLES)
    text = ["--corpus", corpus, "--tagger", "rules", "--questions", 0, "--contexts", 0]
    done = cli("fit", path, *text, "--pooling", "words", "--out", out, "--json")
    assert done.status == 0, done.err
    assert len(done.rows[0]["validation"]["candidates"]) == (3 if family == "llama" else 1)
    assert done.rows[0]["validation"]["sets"]["validation continuations"]["auroc"] > 0.9
    assert "Warning" not in cli("ask", "It is", "--model", path, "--probe", out).err


def test_a_probe_on_a_block_that_is_not_shown_is_refused(tmp_path, saved):
    tiny_gguf.write(tmp_path / "m.gguf", "qwen2")
    with pytest.raises(ModelError, match=r"needs block 3.*only the last"):
        Monitor.load(tmp_path / "m.gguf", probe=saved)


def test_what_needs_transformers_says_so(cli, file, pair):
    done = cli("trace", "--model", file, "--query", "Acme is in", "--subject", "Acme")
    assert done.status == 2 and "Tracing needs the transformers engine" in done.err
    with pytest.raises(ModelError, match="watch needs"), pair[0].watch():
        pass


def test_bad_files_and_flags_are_refused(file, tmp_path, monkeypatch):
    (cut := tmp_path / "cut.gguf").write_bytes(file.read_bytes()[:-5000])
    (page := tmp_path / "page.gguf").write_text("<html>Sign in</html>")
    for path, message in (cut, "corrupted"), (page, "magic"), (tmp_path / "no.gguf", "Can't find"):
        with pytest.raises(ModelError, match=message):
            load_model(path)
    with pytest.raises(InputError, match="own precision"):
        load_model(file, dtype="float16")
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    monkeypatch.delitem(sys.modules, "groundling.engines.llamacpp")
    with pytest.raises(InputError, match="`gguf` extra"):
        load_model(file)


def test_a_file_on_the_hub_is_fetched_with_all_its_parts(file, monkeypatch):
    fetched = []
    monkeypatch.setattr(hub, "hf_hub_download", lambda *name, **_: fetched.append(name) or file)
    monkeypatch.setattr(hub, "_latest", lambda *_: None)
    assert load_model("acme/tiny/q4/m-00001-of-00002.gguf").depth == 4
    assert fetched == [("acme/tiny", f"q4/m-0000{part}-of-00002.gguf") for part in (1, 2)]
