"""Make the shipped portable probe: python training/portable.py FOLDER

It learns from the development splits. Each model's figures are from a head that was trained on the
other models alone.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
from answers import SHORT, Written, answers
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.utils.rnn import pad_sequence

from groundling import defaults, lab
from groundling.engines.identity import Identity
from groundling.fit.train.calibration import alarm_levels
from groundling.probe.features import Features, portable
from groundling.probe.file import save_probe
from groundling.probe.finding import PORTABLE, SHIPPED
from groundling.probe.heads import Calibration, Head, Network
from groundling.probe.pool import PEAK_WEIGHT
from groundling.probe.table import RISK, Probe
from groundling.stats import Figures, Floats, aurocs, calibration_errors, estimate, resample
from groundling.text.words import Sources

MODELS = [
    "distilbert/distilgpt2",
    "openai-community/gpt2",
    *(f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")),
]
PENALTY = 0.01
_SHARES = {"everyday": 1.5, "sampled": 0.7, "smalltalk": 0.5}  # of a model's sets; 1 unless named


class Table(NamedTuple):
    """Sentences, padded to one length."""

    features: Tensor  # [sentences, tokens, signals]
    claims: Tensor  # [sentences, tokens]: 1 for a token that claims something, and -1 for padding

    @classmethod
    def of(cls, written: Sequence[Written]) -> "Table":
        features, claims = zip(*map(_read, written), strict=True)
        return cls(pad_sequence(features, True), pad_sequence(claims, True, -1))

    def pooled(self, logits: Tensor) -> Tensor:
        """As `Pool` has it."""
        peak, weights = logits.masked_fill(self.claims < 0, -1e9).amax(-1), self.claims.clamp(min=0)
        mean = ((weights * logits).sum(-1) + PEAK_WEIGHT * peak) / (weights.sum(-1) + PEAK_WEIGHT)
        return (peak + mean) / 2


def _read(written: Written) -> tuple[Tensor, Tensor]:
    doubts, rows, claims = portable.Doubts(Sources([], written.prompt)), [], []
    for step in written.steps:
        if step.index == written.start:
            doubts.open_sentence()
        rows.append(doubts.read(step))
        claims.append(float(doubts.is_claim))
    return torch.tensor(rows[written.start :]), torch.tensor(claims[written.start :])


def weights_of(written: Sequence[Written]) -> Tensor:
    counts = Counter((each.model, each.set) for each in written)
    weights = torch.tensor([_SHARES.get(w.set, 1) / (counts[w.model, w.set] + 20) for w in written])
    return weights / weights.sum()


def train(written: Sequence[Written], table: Table) -> Network:
    """A linear head on each token, learned from its sentence's label."""
    wrong, weights = torch.tensor([float(each.wrong) for each in written]), weights_of(written)
    scale = table.features[table.claims >= 0].std(dim=0) + 0.1
    w, b = torch.zeros(len(scale), requires_grad=True), torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.LBFGS([w, b], max_iter=80, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        odds = table.pooled(table.features @ (w / scale) + b)
        (loss := log_loss(odds, wrong, weights, reduction="sum") + PENALTY * w @ w / 2).backward()
        return loss.detach()

    optimiser.step(objective)
    return Network([((w / scale)[None].detach(), b.detach())])


def risks_of(network: Network, table: Table) -> Floats:
    return table.pooled(network(table.features)).sigmoid().double().numpy()


def report(written: Sequence[Written], risks: Floats) -> dict[str, object]:
    """The mean AUROC over the sets, beside the highest entropy and surprisal, and length."""
    scores = {
        "portable": risks,
        "entropy": np.array([max(step.entropy for step in each.steps) for each in written]),
        "surprisal": np.array([max(step.surprisal for step in each.steps) for each in written]),
        "length": np.array([float(len(each.steps)) for each in written]),
    }
    wrong, sets = (np.array([getattr(w, name) for w in written]) for name in ("wrong", "set"))
    usable = [name for name in SHORT if min(np.bincount(wrong[sets == name], minlength=2)) >= 5]

    def measure(weights: Floats) -> Figures:
        found = {
            name: np.mean([aurocs(each, wrong, weights * (sets == s)) for s in usable], axis=0)
            for name, each in scores.items()
        }
        found |= {
            f"over {name}": found["portable"] - found[name] for name in ("entropy", "surprisal")
        }
        return found | {"calibration_error": calibration_errors(risks, wrong, weights)}

    drawn = resample(measure, [each.group for each in written])
    easy = risks[(sets == "everyday") & ~wrong]
    figures = {"sets": usable, "answers": len(wrong), "wrong": int(wrong.sum())}
    figures |= {name: estimate(values) for name, values in drawn.items()}
    return figures | {"easy_and_right": round(float(easy.mean()), 3)}


def main(
    folder: Path, model: list[str] = MODELS, split: str = "test", out: Path | None = None
) -> None:
    lab.quieten()
    written = [each for name in model for each in answers(folder, name, "dev")]
    table, held_out, figures = Table.of(written), np.zeros(len(written)), {}
    for name in model:
        own = np.array([each.model == name for each in written])
        others = [each for each in written if each.model != name]
        network = train(others, Table(*(part[~own] for part in table)))
        held_out[own] = risks_of(network, table)[own]
        tested = [each for each in answers(folder, name, split) if each.set in SHORT]
        figures[name] = report(tested, risks_of(network, Table.of(tested)))
        print(name, *(f"  {key}: {value}" for key, value in figures[name].items()), sep="\n")
    right, rate = np.array([not each.wrong for each in written]), defaults.FALSE_ALARM_RATE
    levels = alarm_levels(held_out[right], rate, weights_of(written).double().numpy()[right])
    calibration = Calibration(f"answers of {len(model)} small models", 1.0, 0.0, rate, *levels)
    head = Head(Features((portable.NAME,), 1), train(written, table), calibration)
    anything = Identity("any model", "", 1, 0, "", "float32", [])
    training = {"models": model, "examples": dict(Counter(each.set for each in written))}
    probe = Probe(anything, {RISK: head}, training, {split: figures})
    save_probe(probe, out or SHIPPED / f"{PORTABLE}.safetensors")


if __name__ == "__main__":
    typer.run(main)
