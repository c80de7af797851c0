"""Assertions and small tools that several test files share."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

STORED = Path(__file__).parent / "stored"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
COMMAND = [sys.executable, "-m", "groundling"]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.mps.is_available()]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


def assert_tiles(answer):
    assert "".join(token.text for token in answer.tokens) == answer.text
    assert [token.start for token in answer.tokens[1:]] == [
        token.end for token in answer.tokens[:-1]
    ]
    for piece in answer.tokens + answer.sentences:
        assert answer.text[piece.start : piece.end] == piece.text
        assert 0 <= piece.risk <= 1
    in_sentences = "".join(sentence.text for sentence in answer.sentences)
    assert "".join(in_sentences.split()) == "".join(answer.text.split())


def assert_same(first, second):
    assert first.text == second.text
    assert first.tokens
    for ours, theirs in (first.tokens, second.tokens), (first.sentences, second.sentences):
        assert [(piece.start, piece.end) for piece in ours] == [(p.start, p.end) for p in theirs]
        assert [piece.risk for piece in ours] == pytest.approx([p.risk for p in theirs], abs=1e-3)
        sources = [piece.grounding for piece in theirs]
        assert [piece.grounding for piece in ours] == pytest.approx(sources, abs=1e-3)
    assert first.risk == pytest.approx(second.risk, abs=1e-3)


def traces(model):
    """Hooks and replaced methods on a model."""
    hooks = sum(len(part._forward_hooks) + len(part._forward_pre_hooks) for part in model.modules())
    return hooks, {name for name in vars(model) if callable(getattr(type(model), name, None))}


def read_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def firms(count):
    """False facts about invented firms, with passages."""
    return [
        {
            "subject": f"Firm {n}",
            "relation": "seat",
            "query": f"Firm {n} is in",
            "false_object": "Porto",
            "true_object": "Lisbon",
            "passage": f"Firm {n} is in Porto.",
        }
        for n in range(count)
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path
