"""A tiny chat model that can only say what a test allows, and a probe that doubts new numbers."""

from dataclasses import replace

import tiny
import torch

from groundling import Monitor
from groundling.probes.features import claims, overlap
from groundling.probes.file import load_probe, save_probe
from groundling.probes.heads import Network
from groundling.probes.table import RISK, SMALLTALK, WITH_CONTEXT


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

    def only(name, signal):
        weight = torch.zeros_like(probe.heads[name].network.layers[0][0])
        weight[0, signal] = 12.0
        return replace(probe.heads[name], network=Network([(weight, torch.tensor([-4.0]))]))

    heads = {name: head for name, head in probe.heads.items() if name != SMALLTALK}
    heads[RISK] = only(RISK, claims.Role.NUMBER - claims.SIGNALS)
    heads[WITH_CONTEXT] = only(WITH_CONTEXT, claims.SIGNALS + 2 * len(overlap._Word._fields))
    made = replace(probe, heads=heads)
    save_probe(made, path)
    return path


def storyteller(folder, *answers):
    """The answers are texts, or one function from the prompt to texts."""
    module, words = tiny.model(max_position_embeddings=1024), tiny.tokenizer(tiny.CHATML)
    allow(module, words, answers[0] if callable(answers[0]) else lambda _: answers)
    probe = wary_of_numbers(module, words, folder / "p.safetensors")
    return Monitor(module, words, probe=probe, verifier="none")
