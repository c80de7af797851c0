"""Make the shipped portable probe: python training/portable.py RUN...

Each RUN is a run folder of `groundling fit`, from the smallest model to the largest. With
`--held-out FOLDER`, the heads that were trained without each model are kept too, for
`benchmarks/probes.py`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import typer
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from transformers import AutoTokenizer

from groundling import defaults, lab
from groundling.engines.hf.tokenizer import TransformersTokenizer
from groundling.engines.identity import Identity
from groundling.files.runs import read_run
from groundling.lab.fitting.datasets.examples import read_shard
from groundling.lab.fitting.datasets.others import OTHERS
from groundling.lab.fitting.datasets.overlap import without_bench
from groundling.lab.fitting.train.heads import minimise
from groundling.lab.fitting.train.levels import alarm_levels_for, calibration_for
from groundling.lab.fitting.train.traffic import Traffic
from groundling.probes.features import Features, portable
from groundling.probes.file import save_probe
from groundling.probes.finding import PORTABLE, SHIPPED
from groundling.probes.heads import Calibration, Head, Network
from groundling.probes.table import AS_OBSERVER, LANGUAGES, RISK, SMALL_MODEL, SMALL_WIDTH, Probe
from groundling.support.language import language_code
from groundling.text.language import ENGLISH

PENALTY = 0.0015
SHARDS = "questions", "follow-ups", "descriptions", "smalltalk"


def traffic_of(folder: Path, shards: Sequence[str] = SHARDS) -> tuple[str, Traffic]:
    """Return the name of a run's model, and its labelled sentences."""
    run = read_run(folder, "fit")
    tokenizer = AutoTokenizer.from_pretrained(name := run.settings["model"]["name"])
    paths = sorted(path for each in shards for path in folder.glob(f"{each}-*.jsonl"))
    labelled = without_bench([pair for p in paths for pair in read_shard(run, p.stem)], True, True)
    english = [pair for pair in labelled if language_code(pair[0].text.strip()) == ENGLISH]
    return name, Traffic.of(TransformersTokenizer(tokenizer), english)


def train(models: Sequence[Traffic]) -> Network:
    """Fit a linear head on each token, learned from its sentence's label.

    Uncertainty may only raise the risk: unconstrained weights don't carry over to other models.
    """
    whole, weights = joined(models)
    wrong, scale = torch.from_numpy(whole.wrong).float(), whole.signals.std(dim=0) + 0.1
    w, b = torch.full_like(scale, 0.01, requires_grad=True), torch.zeros(1, requires_grad=True)

    def folded() -> Tensor:
        return torch.cat([w[: portable.SHAPES], w[portable.SHAPES :].abs()]) / scale

    def loss() -> Tensor:
        odds = whole.pooled(whole.signals @ folded() + b)
        error = log_loss(odds, wrong, torch.from_numpy(weights).float(), reduction="sum")
        return error + PENALTY * w @ w / 2

    minimise(loss, [w, b], steps=80)
    return Network([(folded()[None].detach(), b.detach())])


def joined(models: Sequence[Traffic]) -> tuple[Traffic, np.ndarray]:
    """Each model counts twice the one before, as the probe is mostly for larger ones still."""
    labelled = [pair for traffic in models for pair in traffic.labelled]
    sentences = [each for traffic in models for each in traffic.sentences]
    weights = np.concatenate([each.weights * 2**place for place, each in enumerate(models)])
    return Traffic(labelled, sentences), weights / weights.sum()


def as_probe(models: dict[str, Traffic], observed: Sequence[Traffic]) -> Probe:
    """`observed` is what the models made of other models' text."""
    network, (whole, _) = train([*models.values()]), joined([*models.values()])
    name, rate = f"answers of {len(models)} models", defaults.FALSE_ALARM_RATE

    def head_for(is_small: bool) -> Head:
        sized = [each for each in models.values() if (_width(each) <= SMALL_WIDTH) == is_small]
        alike, weights = joined(sized)
        risks = alike.scores(network).sigmoid().double().numpy()
        levels = alarm_levels_for(alike.sources, alike.wrong, weights, risks, rate)
        calibration = Calibration(name, 1.0, 0.0, rate, *levels)
        return Head(Features((portable.NAME,), 1), network, calibration)

    head, (others, _) = head_for(False), joined([each for each in observed if each.labelled])
    scores, every = others.scores(network).double().numpy(), np.ones_like(others.wrong)
    observing = calibration_for(others, scores, every, head.calibrated, name, rate)
    observer = replace(head, calibration=observing)
    heads = {RISK: head, SMALL_MODEL: head_for(True), AS_OBSERVER: observer}
    anything = Identity("any model", "", 1, 0, "", "float32", [])
    training = {"models": [*models], "examples": dict(Counter(whole.sources.tolist()))}
    return Probe(anything, heads, training, {LANGUAGES: [ENGLISH]})


def _width(traffic: Traffic) -> int:
    return traffic.labelled[0][1].states.shape[-1]


def main(runs: list[Path], out: Path | None = None, held_out: Path | None = None) -> None:
    lab.quieten()
    models = dict(map(traffic_of, runs))
    observed = dict(traffic_of(each, [OTHERS]) for each in runs)
    save_probe(as_probe(models, [*observed.values()]), out or SHIPPED / f"{PORTABLE}.safetensors")
    for name in models if held_out else ():
        others = {each: models[each] for each in models if each != name}
        probe = as_probe(others, [observed[each] for each in others])
        save_probe(probe, held_out / f"without-{name.rpartition('/')[2]}.safetensors")


if __name__ == "__main__":
    typer.run(main)
