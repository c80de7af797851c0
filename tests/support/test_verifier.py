"""The verifier's own ways of reading, against transformers', on a tiny random DeBERTa."""

import importlib
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import transformers as hf
from benches import stand_ins

from groundling import ModelError, defaults
from groundling.engines.int8 import matrix
from groundling.engines.int8.kernels import program
from groundling.support.heads import GENERAL, TUNED, adapter_from, adapter_tensors, load_heads
from groundling.support.models.reader import EntailmentReader
from groundling.support.verifier import Verifier

PAIRS = [
    ("The river is the Tagus. " * count, claim)
    for count in (1, 2, 9, 10)
    for claim in ("It is long.", "It is in Porto.")
]


@pytest.fixture
def folder(tmp_path):
    stand_ins(tmp_path)
    config = hf.DebertaV2Config(
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=12,
        num_attention_heads=2,
        pooler_hidden_size=16,
        vocab_size=400,
        initializer_range=0.3,
        relative_attention=True,
        position_buckets=16,
        share_att_key=True,
        pos_att_type=["c2p", "p2c"],
        norm_rel_ebd="layer_norm",
        id2label=dict(enumerate(["contradiction", "entailment", "neutral"])),
    )
    hf.DebertaV2ForSequenceClassification(config).save_pretrained(tmp_path / "nli")
    return str(tmp_path / "nli")


@pytest.fixture
def wide(folder):
    """The same kind of model, wide enough for int8."""
    sizes = dict.fromkeys(["hidden_size", "intermediate_size", "pooler_hidden_size"], 128)
    config = hf.AutoConfig.from_pretrained(
        folder, **sizes, num_hidden_layers=3, initializer_range=0.05
    )
    hf.DebertaV2ForSequenceClassification(config).save_pretrained(folder)
    return EntailmentReader(folder, "cpu", torch.float32)


def word_states(reader):
    return torch.cat([each.words for each in reader.infer(PAIRS)])


def test_int8_is_used_where_it_agrees_with_float32(wide, caplog):
    exact = word_states(wide)
    wide.quantise()
    assert 0 < (word_states(wide) - exact).norm() < 0.05 * exact.norm()
    assert "float32" not in caplog.text


@pytest.mark.parametrize("factor", [0, -1, torch.nan])
def test_float32_is_kept_where_the_kernels_go_wrong(wide, factor, monkeypatch, caplog):
    exact, multiply = word_states(wide), matrix.Int8Linear.__call__
    monkeypatch.setattr(matrix.Int8Linear, "__call__", lambda *given: factor * multiply(*given))
    wide.quantise()
    assert torch.equal(word_states(wide), exact) and "reads in float32" in caplog.text


def test_float32_is_kept_where_the_kernels_do_not_compile(wide, monkeypatch, caplog):
    exact = word_states(wide)
    monkeypatch.setattr(program, "_compiled", Mock(side_effect=RuntimeError("Not here.")))
    wide.quantise()
    assert torch.equal(word_states(wide), exact) and "Can't compile" in caplog.text


def test_only_a_verifier_that_the_user_chose_may_go_without_the_adapter(folder, monkeypatch):
    monkeypatch.setattr(defaults, "ENCODER", folder)
    assert Verifier(folder, "cpu", load_heads()).variant == GENERAL
    monkeypatch.setattr(defaults, "VERIFIER", folder)
    with pytest.raises(ModelError, match="aren't those that groundling's heads were trained on"):
        Verifier(folder, "cpu", load_heads())


def test_accents_in_names_are_no_sign_of_another_language(folder, monkeypatch):
    monkeypatch.setattr(defaults, "ENCODER", folder)
    understands = Verifier(folder, "cpu").understands
    assert understands("José Müller did.") is None
    assert understands("Лев Толстой.") is understands("Děkuji, máš štěstí.") is False


@pytest.mark.model
def test_the_default_verifier_gets_the_adapter_and_is_trusted_in_int8(caplog):
    assert Verifier(defaults.VERIFIER, "cpu", load_heads(), int8=True).variant == TUNED
    assert "float32" not in caplog.text


def test_the_quicker_attention_gives_the_same_verdicts_in_any_batch(folder):
    verifier = EntailmentReader(folder, "cpu", torch.float32)
    plain = hf.AutoModelForSequenceClassification.from_pretrained(folder)
    assert type(verifier.model.deberta.encoder.layer[0].attention.self).__name__ == "_Attention"
    for pair, found in zip(PAIRS, verifier.infer(PAIRS), strict=True):
        expected = plain(**verifier.encode([pair])[0]).logits[0, [1, 2, 0]].log_softmax(0)
        assert torch.allclose(found.log_p, expected, atol=1e-3)


def test_a_stored_adapter_reads_as_it_did_in_tuning(folder, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "training")
    stored, tuning = map(importlib.import_module, ("stored", "tuning"))
    verifier, verdicts = (
        EntailmentReader(folder, "cpu", torch.float32),
        ["supported", "contradicted"] * 4,
    )
    rows = [stored.Row(0, v, "", "", "", *p, [], []) for v, p in zip(verdicts, PAIRS, strict=True)]
    tuner, every = tuning.Tuner(verifier, rows, tmp_path / "frozen"), range(len(rows))
    adapter = tuner.tune([*every] * 60)
    before, tuned = (torch.stack([i.log_p for i in tuner.infer(every, a)]) for a in ({}, adapter))
    assert (tuned - before)[every, [0, 2] * 4].mean() > 0.1

    verifier.adapt(adapter_from(adapter_tensors(tuning.merged([adapter, adapter]))))
    assert torch.allclose(torch.stack([i.log_p for i in verifier.infer(PAIRS)]), tuned, atol=0.05)
