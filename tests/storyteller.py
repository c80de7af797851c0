"""A tiny chat model that can only say what a test allows, and a probe that doubts new numbers."""

from dataclasses import replace

import tiny
import torch

from groundling import Monitor
from groundling.probe.features import claims
from groundling.probe.features import overlap as support
from groundling.probe.file import load_probe, save_probe
from groundling.probe.heads import Head


def allow(module, words, answers):
    """`answers(prompt)` lists what it may write, the likeliest first. Its states stay real."""
    original, opener = module._get_logits_processor, words.convert_tokens_to_ids("<|im_start|>")
    role = len(words.encode("assistant\n"))

    def force(ids, scores):
        row = ids[0].tolist()
        start = len(row) - row[::-1].index(opener) + role
        written, forced = row[start:], torch.full_like(scores, -torch.inf)
        for rank, answer in reversed(list(enumerate(answers(words.decode(row[:start]))))):
            tokens = [*words.encode(answer), words.eos_token_id]
            if tokens[: len(written)] == written:
                forced[:, tokens[len(written)]] = -rank / 100
        assert forced.isfinite().any()
        return forced

    def processors(*arguments, **options):
        (found := original(*arguments, **options)).append(force)
        return found

    module._get_logits_processor = processors


def wary_of_numbers(module, words, path):
    """With a context, it doubts only the names and numbers that the context lacks."""
    probe = load_probe(tiny.probe(module, words, path))

    def head(size, signal):
        weight = torch.zeros(1, size)
        weight[0, signal] = 12.0
        return Head([(weight, torch.tensor([-4.0]))])

    size = probe.features.size(probe.model.width)
    absent = claims.SIGNALS + 2 * len(support._Word._fields)
    made = replace(
        probe,
        head=head(size, size - claims.SIGNALS + claims.Role.NUMBER),
        smalltalk=None,
        with_context=replace(probe.with_context, head=head(support.SIGNALS, absent)),
    )
    save_probe(made, path)
    return path


def storyteller(folder, *answers):
    """The answers are texts, or one function from the prompt to texts."""
    module, words = tiny.model(max_position_embeddings=1024), tiny.tokenizer(tiny.CHATML)
    allow(module, words, answers[0] if callable(answers[0]) else lambda _: answers)
    return Monitor(module, words, probe=wary_of_numbers(module, words, folder / "p.safetensors"))
