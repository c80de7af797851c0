"""Trace one prompt: choose the corruption and the masks, and gather the probabilities."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from groundling.engines.base import Engine
from groundling.engines.hf.interventions import Corruption, Restoration, Runs, embedding_std
from groundling.engines.hf.sites import find_sites
from groundling.errors import InputError
from groundling.tracing.prompt import TracedPrompt
from groundling.tracing.result import Grid, Trace, TracedToken
from groundling.tracing.settings import Mask, TraceSettings, user_masks

_NOISE_STDS = 3  # Meng et al.'s rule for the noise's size


class Tracer:
    def __init__(self, model: Engine, settings: TraceSettings) -> None:
        self.model, self.settings = model.hookable("Tracing"), settings
        self._kinds = list(find_sites(self.model.blocks))

    @cached_property
    def corruption(self) -> str:
        """A description of how the subject is corrupted, which a trace records."""
        if self.settings.draws:
            return f"noise {self._noise[0]:.3g}, {self.settings.draws} draws"
        return f"token {self.model.tokenizer.decode([self._replacement])}"

    def read(self, prompt: TracedPrompt) -> Runs:
        """Run the clean prompt, and return the runner for interventions on it."""
        return Runs(self.model, prompt.ids, prompt.subject.start, self.settings.memory * 2**20)

    def trace(
        self, prompt: TracedPrompt, runs: Runs, target: int, mask: Mask | None = None
    ) -> Trace:
        depth, size, clean = self.model.depth, len(prompt.tail), float(runs.clean[target])
        # After the subject the embedding is clean, so clean attention rebuilds the clean column,
        # and at the last token the whole clean run. Those restorations need no pass.
        after = range(len(prompt.subject), size)
        columns = [
            (kind, (0, depth), (place, place + 1))
            for kind, place in product(self._kinds, range(size))
            if not (kind == "attn" and place in after) and (kind, place) != ("hidden", size - 1)
        ]
        patches = self.settings.patches
        layers, tokens = patches.spans(depth, size) if patches else ([], [])
        masks = list(dict.fromkeys([*columns, *product(self._kinds, layers, tokens)]))
        restorations = [Restoration(kind, rectangle(depth, size, *spans)) for kind, *spans in masks]
        own = torch.from_numpy(user_masks(mask, depth, size))
        restorations += [Restoration(kind, each) for each in own for kind in self._kinds]
        corrupted, restored = self.restore(prompt, runs, restorations, target)
        found = dict(zip(masks, restored.tolist(), strict=False))
        by_kind = restored[len(masks) :].view(len(own), len(self._kinds)).tolist()
        masked = tuple(dict(zip(self._kinds, row, strict=True)) for row in by_kind)

        def column(kind: str, place: int) -> float:
            kind = "hidden" if kind == "attn" and place in after else kind
            return found.get((kind, (0, depth), (place, place + 1)), clean)

        traced = tuple(
            TracedToken(piece, place not in after, {k: column(k, place) for k in self._kinds})
            for place, piece in enumerate(prompt.pieces[prompt.subject.start :])
        )
        cells = {k: [[found[k, at, span] for at in layers] for span in tokens] for k in self._kinds}
        grid = Grid(layers, tokens, cells) if patches else None
        name = self.model.tokenizer.decode([target])
        return Trace(name, clean, corrupted, traced, self.corruption, grid, masked)

    def restore(
        self, prompt: TracedPrompt, runs: Runs, restorations: Sequence[Restoration], target: int
    ) -> tuple[float, Tensor]:
        """Return the corrupted and the restored probabilities, averaged over the noise draws."""
        found = [runs.restore(each, restorations, target) for each in self.corruptions(prompt)]
        corrupted, restored = zip(*found, strict=True)
        return sum(corrupted) / len(found), torch.stack(restored).mean(dim=0)

    def corruptions(self, prompt: TracedPrompt) -> list[Corruption]:
        subject = len(prompt.subject)
        if not self.settings.draws:
            tokens = [self._replacement] * subject + prompt.tail[subject:]
            if tokens == prompt.tail:
                raise InputError("The corruption token is the subject itself. Choose another.")
            return [Corruption(tokens)]
        std, width = self._noise
        random = torch.Generator().manual_seed(self.settings.seed % 2**63)
        noise = torch.zeros(self.settings.draws, len(prompt.tail), width)
        noise[:, :subject].normal_(std=std, generator=random)
        return [Corruption(prompt.tail, draw) for draw in noise]

    @cached_property
    def _noise(self) -> tuple[float, int]:
        std, width = embedding_std(self.model)
        return self.settings.noise or _NOISE_STDS * std, width

    @cached_property
    def _replacement(self) -> int:
        tokenizer, text = self.model.tokenizer, self.settings.token
        if text is None:
            if self.model.hf_tokenizer.eos_token_id is None:
                raise InputError("The tokenizer has no end token. Name one with --corrupt-token.")
            return self.model.hf_tokenizer.eos_token_id
        if (token := tokenizer.single_token(text)) is None:
            raise InputError(f"--corrupt-token takes one token of the model's; {text!r} isn't one.")
        return token


def rectangle(depth: int, size: int, layers: tuple[int, int], tokens: tuple[int, int]) -> Tensor:
    mask = torch.zeros(depth, size, dtype=torch.bool)
    mask[slice(*layers), slice(*tokens)] = True
    return mask
