"""Pinned models load at their commit, whatever is uploaded later."""

import json
from pathlib import Path

import pytest
import tiny
import torch
from huggingface_hub import constants

from groundling import defaults
from groundling.engines import hub
from groundling.support.adapter import adapter_for

NAME, PINNED, NEWER = "owner/pinned", "a" * 40, "b" * 40


def test_the_default_verifier_and_encoder_are_pinned():
    models = {adapter_for(name).layout.model for name in (defaults.VERIFIER, defaults.FAST)}
    assert {*models, defaults.ENCODER} == hub.REVISIONS.keys()


@pytest.mark.parametrize("main_has_an_adapter", [False, True])
def test_a_newer_upload_is_passed_over(main_has_an_adapter, monkeypatch):
    repository = Path(constants.HF_HUB_CACHE, "models--owner--pinned")
    models = {commit: tiny.model(seed=seed) for seed, commit in enumerate([PINNED, NEWER])}
    for commit, model in models.items():
        model.save_pretrained(repository / "snapshots" / commit)
        tiny.tokenizer().save_pretrained(repository / "snapshots" / commit)
    if main_has_an_adapter:
        adapter = {"peft_type": "LORA", "base_model_name_or_path": "owner/other"}
        (repository / "snapshots" / NEWER / "adapter_config.json").write_text(json.dumps(adapter))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(NEWER)
    monkeypatch.setitem(hub.REVISIONS, NAME, PINNED)
    loaded, _ = hub.load_pretrained("AutoModelForCausalLM", NAME)
    found = {c: torch.equal(loaded.lm_head.weight, m.lm_head.weight) for c, m in models.items()}
    assert found == {PINNED: True, NEWER: False}
    assert hub.cached_revision(NAME) == hub.revision_of(hub.download(NAME, hub.CONFIG)) == PINNED
