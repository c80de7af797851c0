"""The verifier's own DeBERTa against transformers', and its tuning, on a tiny random model."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import tiny
import torch
import transformers as hf

from groundling import ModelError
from groundling.engines.int8 import matrix
from groundling.engines.int8.kernels import program
from groundling.engines.int8.kernels.cpu import this_cpu
from groundling.lab.tuning.example import ClaimExample
from groundling.lab.tuning.frozen import frozen
from groundling.lab.tuning.tuner import Tuner
from groundling.support import adapter as files
from groundling.support.adapter import adapter_for, load_adapter, save_adapter
from groundling.support.claims import Claim
from groundling.support.index import EvidenceIndex, EvidenceSource
from groundling.support.models import loading
from groundling.support.models.deberta import BlockInput
from groundling.support.models.reader import Layout, Selected

CPU = torch.device("cpu")
SOURCES = (
    EvidenceSource(0, "The river is the Tagus. It is long."),
    EvidenceSource(1, "Which river?", "user"),
)
CLAIMS = [Claim(text, "Which river?", "") for text in ("It is long.", "It is in Porto, they say.")]


@pytest.fixture
def layout(tmp_path, monkeypatch):
    torch.manual_seed(0)
    config = hf.DebertaV2Config(
        **dict.fromkeys(["hidden_size", "intermediate_size", "pooler_hidden_size"], 128),
        num_hidden_layers=4,
        num_attention_heads=2,
        vocab_size=400,
        initializer_range=0.1,
        relative_attention=True,
        position_buckets=256,
        position_biased_input=False,
        share_att_key=True,
        pos_att_type=["c2p", "p2c"],
        norm_rel_ebd="layer_norm",
    )
    hf.DebertaV2ForSequenceClassification(config).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    monkeypatch.setattr(loading, "hub_file", lambda model, name: Path(model, name))
    return Layout(str(tmp_path), blind=2, joint=3, room=100)


@pytest.fixture
def untrained(layout):
    heads = loading.untuned_reader(layout, CPU).heads.state_dict()
    tensors = {files.HEADS + name: each for name, each in heads.items()}
    return replace(adapter_for(), layout=layout, tensors=tensors)


def prepared(reader, claims=CLAIMS):
    index, selected = EvidenceIndex(SOURCES), []
    for claim in claims:
        found = reader.candidates(claim, index)
        selected.append(Selected(claim, index, found.sections, reader.select(found, index, 1000)))
    return reader.prepare(selected)


@torch.no_grad()
def logits(reader, claims=CLAIMS):
    return torch.stack([each.verdicts for each in reader.read(prepared(reader, claims))])


@torch.no_grad()
@pytest.mark.parametrize("length", [1, 9, 700])
def test_it_computes_what_transformers_does(layout, length):
    model, ids = loading.untuned_reader(layout, CPU).model, torch.randint(400, (length,))
    plain = hf.AutoModelForSequenceClassification.from_pretrained(layout.model)(ids[None]).logits[0]
    _, ours = model.run(
        [BlockInput(model.embed([5, 6])), BlockInput(model.embed(ids.tolist()))], range(4)
    )
    assert abs(model.doubt(ours[0]) - (plain[1] - plain[0])) < 1e-3


@torch.no_grad()
def test_kept_keys_and_values_serve_as_the_text_would_if_it_were_blind(layout):
    model = loading.untuned_reader(layout, CPU).model
    states, kept = model.embed(range(10, 190)), torch.empty(4, 150, 256)
    mask = torch.zeros(180, 180, dtype=torch.bool)
    mask[:150, 150:] = True
    whole, _ = model.run([BlockInput(states, mask), BlockInput(states[:150], kept=kept)], range(4))
    assert torch.allclose(
        model.run([BlockInput(states[150:], past=kept)], range(4))[0], whole[150:], atol=1e-4
    )


def test_a_claim_reads_alike_in_any_batch(untrained):
    reader = loading.tuned_reader(untrained, CPU)
    assert torch.allclose(logits(reader)[1:], logits(reader, CLAIMS[1:]), atol=1e-3)


@pytest.mark.skipif(not this_cpu().is_fast, reason="the int8 kernels are slow here")
def test_int8_is_used_and_converted_once(untrained, monkeypatch):
    exact = logits(loading.untuned_reader(untrained.layout, CPU))
    first = loading.tuned_reader(untrained, CPU)
    assert 0 < (logits(first) - exact).abs().max() < 0.1
    monkeypatch.setattr(loading, "_converted", Mock(side_effect=AssertionError))
    assert torch.equal(logits(loading.tuned_reader(untrained, CPU)), logits(first))


@pytest.mark.parametrize("factor", [0, -1, torch.nan, None])
def test_float32_is_kept_where_the_kernels_go_wrong(untrained, factor, monkeypatch, caplog):
    exact, multiply = (
        logits(loading.untuned_reader(untrained.layout, CPU)),
        matrix.Int8Linear.__call__,
    )
    if factor is None:
        monkeypatch.setattr(program, "_compiled", Mock(side_effect=RuntimeError("Not here.")))
    monkeypatch.setattr(matrix.Int8Linear, "__call__", lambda *given: factor * multiply(*given))
    assert torch.equal(logits(loading.tuned_reader(untrained, CPU)), exact)
    assert "float32" in caplog.text or not this_cpu().is_fast


def test_a_stored_adapter_reads_as_it_did_in_tuning(untrained, tmp_path, monkeypatch):
    monkeypatch.setitem(files.REVISIONS, untrained.layout.model, "tiny")
    rows = [
        ClaimExample(SOURCES, claim, frozenset([verdict]), (), [(0, 24, 35)], "", "")
        for claim, verdict in zip(CLAIMS, ["supported", "not_stated"], strict=True)
    ]
    tuner = Tuner(untrained.layout, CPU)
    for _ in range(40):
        tuner.step(frozen(tuner.reader, rows, tmp_path))
    tuned = logits(tuner.reader).softmax(dim=1)
    assert tuned[0, 0] > 0.8 and tuned[1, 2] > 0.8

    save_adapter(replace(untrained, tensors=tuner.weights), path := tmp_path / "a.safetensors")
    stored = loading.tuned_reader(load_adapter(path), CPU)
    assert torch.allclose(logits(stored).softmax(dim=1), tuned, atol=0.02)


def test_an_adapter_from_a_newer_release_is_refused(tmp_path, monkeypatch):
    adapter = adapter_for("fast")
    with monkeypatch.context() as newer:
        newer.setattr(files, "FORMAT_VERSION", 99)
        save_adapter(adapter, tmp_path / "a.safetensors")
    with pytest.raises(ModelError, match="newer"):
        load_adapter(tmp_path / "a.safetensors")
