"""Continue many prompts, in groups that are small enough to pack into one sequence."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from groundling.engines.branching import Branch, decode_branches, next_logits, packed_surprises
from groundling.engines.engine import common_prefix
from groundling.engines.hf.engine import LanguageModel
from groundling.engines.hf.layouts import can_pack
from groundling.engines.replay import Pair, replay

# Attention over a packed group grows with its square, and the logits with its rows.
_TOKENS_A_GROUP, _PROMPTS_A_GROUP = 2048, 128
_TOKENS_SCORED = 384  # a group of answers needs logits at most of its tokens


def complete(
    model: LanguageModel,
    prompts: Sequence[list[int]],
    max_tokens: int,
    is_enough: Callable[[int, str], bool],
) -> list[str]:
    """Greedy text for each prompt. `is_enough` sees a prompt's index and its text so far."""
    texts = [""] * len(prompts)
    pieces = [model.codec.detokenizer(prompt) for prompt in prompts]
    for group in prompt_groups(prompts, max_tokens // 4):

        def is_done(branch: Branch, first: int = group.start) -> bool:
            index = first + branch.index
            if branch.readings:
                texts[index] += pieces[index].push(branch.readings[-1].token)
            return is_enough(index, texts[index])

        decode_branches(model, prompts[group], [], max_tokens, is_done)
    return texts


def next_token_log_probabilities(
    model: LanguageModel, prompts: Sequence[list[int]]
) -> Iterator[Tensor]:
    """For each prompt in turn: [vocabulary]"""
    for group in prompt_groups(prompts, 0):
        yield from next_logits(model, prompts[group]).log_softmax(dim=-1)


def surprises(model: LanguageModel, pairs: Sequence[Pair]) -> list[Tensor]:
    """-log p of each token of each answer. What short pairs have in common is read once."""
    texts = [prompt + answer for prompt, answer in pairs]
    short = [i for i, t in enumerate(texts) if len(t) <= _TOKENS_SCORED and can_pack(model, len(t))]
    short.sort(key=texts.__getitem__)
    found: dict[int, Tensor] = {}
    for group in prompt_groups([texts[index] for index in short], 0, _TOKENS_SCORED):
        scored = packed_surprises(model, [pairs[index] for index in short[group]])
        found |= zip(short[group], scored, strict=True)
    rest = [index for index in range(len(pairs)) if index not in found]
    for place, readings in replay(model, [pairs[index] for index in rest], []):
        found[rest[place]] = readings.doubt[:, 0]
    return [found[index] for index in range(len(pairs))]


def prompt_groups(
    prompts: Sequence[list[int]], expected_growth: int, size: int = _TOKENS_A_GROUP
) -> Iterator[slice]:
    """Runs of prompts. What one shares with its neighbour is read once, and so counts once."""
    start = tokens = 0
    for index, prompt in enumerate(prompts):
        shared = common_prefix(prompts[index - 1], prompt) if index > start else 0
        full = tokens >= size and 2 * shared < len(prompt)  # never part two alike
        if full or tokens >= 2 * size or index - start == _PROMPTS_A_GROUP:
            yield slice(start, index)
            start, tokens, shared = index, 0, 0
        tokens += len(prompt) - shared + expected_growth
    if prompts:
        yield slice(start, len(prompts))
