"""Tune a low-rank adapter on the verifier's upper layers, from the lower ones' stored output."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random

import safetensors.torch
import torch
from labels import allowed, word_labels
from stored import Row
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.functional import linear
from torch.nn.utils.rnn import pad_sequence

from groundling.files.runs import digest
from groundling.support.models.embedding import word_means
from groundling.support.models.reader import Adapter, EntailmentReader, Inference

FROZEN, RANK, RATE, WORD_LOSS = 6, 8, 1e-3, 0.5
_BATCH_TOKENS, _SHARD_SIZE = 1200, 500
_SMOOTHING = 0.02


class Tuner:
    """Tunes adapters and reads with them. `folder` caches the frozen layers' output."""

    def __init__(self, verifier: EntailmentReader, rows: Sequence[Row], folder: Path) -> None:
        self._verifier, self._rows = verifier, rows
        self._model = verifier.model.requires_grad_(False)
        self._encoder, self._lower = self._model.deberta.encoder, list[Tensor]()
        folder.mkdir(parents=True, exist_ok=True)
        for start in range(0, len(rows), _SHARD_SIZE):
            pairs = [(row.premise, row.claim) for row in rows[start : start + _SHARD_SIZE]]
            name = digest([pairs, verifier.fingerprint, FROZEN])[:16]
            if not (path := folder / f"{name}.safetensors").exists():
                safetensors.torch.save_file(self._read_lower(pairs), path.with_suffix(".part"))
                path.with_suffix(".part").rename(path)
                print("frozen layers", start, file=sys.stderr, flush=True)
            stored = safetensors.torch.load_file(path)
            self._lower += (stored[str(n)] for n in range(len(pairs)))

    def tune(self, rows: Sequence[int], seed: int = 0) -> Adapter:
        """Train an adapter on these rows' verdicts and blamed words. A row may be repeated."""
        torch.manual_seed(seed)
        adapter = {
            name: (
                nn.Parameter(torch.randn(RANK, layer.in_features) * layer.in_features**-0.5),
                nn.Parameter(torch.zeros(layer.out_features, RANK)),
            )
            for name, layer in self._model.named_modules()
            if isinstance(layer, nn.Linear) and ".layer." in name
            if int(name.split(".")[3]) >= FROZEN
        }
        blame = nn.Linear(self._model.config.hidden_size, 1)
        nn.init.zeros_(blame.weight)
        nn.init.constant_(blame.bias, -2)
        weights = [*(w for pair in adapter.values() for w in pair), *blame.parameters()]
        steps = _batches(rows, list(map(len, self._lower)), Random(seed))
        optimiser = torch.optim.AdamW(weights, RATE, weight_decay=0.0)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda n: min((n + 1) / 30, 1 - n / len(steps))
        )
        with self._applied(adapter):
            for number, step in enumerate(steps):
                losses = map(partial(_loss, blame), (self._rows[n] for n in step), self._read(step))
                optimiser.zero_grad()
                (sum(losses) / 12).backward()
                nn.utils.clip_grad_norm_(weights, 1.0)
                optimiser.step()
                schedule.step()
                if number % 100 == 0:
                    print("step", number, "of", len(steps), file=sys.stderr, flush=True)
        return {name: (down.detach(), up.detach()) for name, (down, up) in adapter.items()}

    @torch.no_grad()
    def infer(self, rows: Sequence[int], adapter: Adapter) -> list[Inference]:
        found = {}
        with self._applied(adapter):
            for step in _batches(rows, list(map(len, self._lower)), Random(0)):
                for n, (log_p, whole, words) in zip(step, self._read(step), strict=True):
                    found[n] = Inference(log_p, whole.half(), words.half())
        return [found[n] for n in rows]

    @contextmanager
    def _applied(self, adapter: Adapter) -> Iterator[None]:
        hooks = [
            self._model.get_submodule(name).register_forward_hook(partial(_add_adapter, *factors))
            for name, factors in adapter.items()
        ]
        yield
        for hook in hooks:
            hook.remove()

    @torch.no_grad()
    def _read_lower(self, pairs: list[tuple[str, str]]) -> dict[str, Tensor]:
        found, sizes = {}, [self._verifier.length(*pair) for pair in pairs]
        for step in _batches(range(len(pairs)), sizes, Random(0)):
            inputs, _ = self._verifier.encode([pairs[n] for n in step])
            mask = inputs.attention_mask
            states = self._model.deberta.embeddings(inputs.input_ids, mask=mask)
            states = self._through(self._encoder.layer[:FROZEN], states, mask)[-1]
            for n, row in zip(step, states, strict=True):
                found[str(n)] = row[: sizes[n]].bfloat16().clone()
        return found

    def _read(self, step: Sequence[int]) -> list[Inference]:
        """Run the upper layers on a batch, and return what `EntailmentReader.infer` would."""
        pairs = [(self._rows[n].premise, self._rows[n].claim) for n in step]
        inputs, claims = self._verifier.encode(pairs)
        lower = pad_sequence([self._lower[n] for n in step], batch_first=True)
        layers = self._encoder.layer
        hidden = self._through(layers[FROZEN:], lower.to(self._model.dtype), inputs.attention_mask)
        states = torch.cat([hidden[2 * (len(layers) + 1) // 3 - FROZEN], hidden[-1]], dim=-1)
        log_p = self._verifier.classes(self._model.classifier(self._model.pooler(hidden[-1])))
        return [
            Inference(verdict, row[0, row.shape[1] // 2 :], word_means(claim, row[own], offsets))
            for verdict, row, (_, claim), (own, offsets) in zip(
                log_p, states.float(), pairs, claims, strict=True
            )
        ]

    def _through(self, layers: Sequence[nn.Module], states: Tensor, mask: Tensor) -> list[Tensor]:
        mask, positions = self._encoder.get_attention_mask(mask), self._encoder.get_rel_pos(states)
        found = [states]
        for layer in layers:
            found.append(layer(found[-1], mask, relative_pos=positions)[0])
        return found


def _add_adapter(down: Tensor, up: Tensor, _: nn.Module, x: tuple[Tensor], y: Tensor) -> Tensor:
    return y + linear(linear(x[0], down.to(y.dtype)), up.to(y.dtype))


def _loss(blame: nn.Linear, row: Row, read: Inference) -> Tensor:
    supported, contradicted, not_stated = allowed(row)
    possible = torch.tensor([supported, not_stated, contradicted], dtype=torch.bool)
    verdict = -(1 - _SMOOTHING) * read.log_p[possible].logsumexp(0) - _SMOOTHING * read.log_p.mean()
    blamed, known = word_labels(row)
    odds = blame(read.words[:, -blame.in_features :])[:, 0]
    weights = torch.where(blamed, 3.0, 1.0).masked_fill(~known, 0.0)
    words = log_loss(odds, blamed.float(), weights, reduction="sum")
    return verdict + WORD_LOSS * words / len(odds) ** 0.5


def _batches(rows: Sequence[int], sizes: Sequence[int], draw: Random) -> list[list[int]]:
    """Batch rows of similar length, since padding costs as much as text, and shuffle batches."""
    batches: list[list[int]] = [[]]
    for n in sorted(rows, key=lambda n: sizes[n] * draw.uniform(0.95, 1.05)):
        if (len(batches[-1]) + 1) * (sizes[n] + 15) > _BATCH_TOKENS:
            batches.append([])
        batches[-1].append(n)
    return draw.sample(batches, len(batches))


def merged(adapters: Sequence[Adapter]) -> Adapter:
    """Return one adapter whose change to the weights is the mean of theirs."""
    return {
        name: (
            torch.cat([each[name][0] for each in adapters]),
            torch.cat([each[name][1] for each in adapters], dim=1) / len(adapters),
        )
        for name in adapters[0]
    }
