"""From the verifier's reading of a claim to the odds of each kind of error; and their file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor

from groundling.errors import ProbeError, too_new
from groundling.files.saving import SHARED, atomic_write
from groundling.probes.heads import Calibration, Network
from groundling.support.claims import Form
from groundling.support.models.embedding import Embedding
from groundling.support.models.reader import Adapter, Inference
from groundling.support.questions import has_auxiliary

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "heads.safetensors"
TUNED, GENERAL = "tuned", "general"  # for the default verifier's states; for any other verifier
TITLE = "title"  # the head that reads headings and lead-ins
LEAST_TITLE_ODDS = -1.0  # log-odds above which one of those is judged
_KEY, _PAIRS, _HELD_OUT, _ADAPTER = "groundling", "pairs", "held_out", "adapter."


class Reading(NamedTuple):
    """The verifier's output for one claim, with the signals from comparing it to its premise."""

    inference: Inference
    word_signals: Tensor  # [words, signals]
    signals: Tensor


class Odds(NamedTuple):
    """Log-odds. Those of the two errors are against support, so their odds add."""

    contradicted: float
    not_stated: float
    words: list[float]  # that each is to blame


@dataclass(frozen=True)
class SupportHeads:
    networks: Mapping[str, Network]
    calibration: Calibration
    fingerprint: list[float]  # of the verifier whose states the tuned heads read
    training: dict[str, Any]
    # Each training pair's log-odds, by its key, from heads that didn't see it. `fit --support`
    # learns from these how far to trust the states beside the verifier.
    held_out: Mapping[int, float]
    adapter: Adapter = field(default_factory=dict)  # what tuning changed in that verifier

    def form(self, clause: str, embedding: Embedding) -> Form:
        """Classify a clause. Only clear odds make it no claim, as a missed claim costs more.

        One that ends in a colon is a heading or a lead-in, and claims if any of its words does.
        """
        if clause.endswith(":"):
            claims = self.networks[TITLE](embedding.words).logsumexp(dim=0) > LEAST_TITLE_ODDS
            return Form.STATEMENT if claims else Form.NOTHING
        features = form_features(clause, embedding.whole)
        if self.networks["nothing"](features) > 0.5:
            return Form.REFUSAL if self.networks["refusal"](features) > 0.5 else Form.NOTHING
        return Form.FRAGMENT if self.networks["fragment"](features) > 0 else Form.STATEMENT

    def odds(self, reading: Reading, variant: str) -> Odds:
        """Return the log-odds of each kind of error, and of each word's being to blame."""

        def head(name: str, features: Tensor) -> Tensor:
            return self.networks[f"{variant}-{name}"](features)

        words = head("word", word_features(reading, variant))
        figures = claim_features(reading, words, head("claim", state_features(reading, variant)))
        return Odds(
            float(head("contradicted", figures)), float(head("not_stated", figures)), words.tolist()
        )


def form_features(clause: str, embedding: Tensor) -> Tensor:
    """Return a clause's embedding, with its length and whether it has an auxiliary verb."""
    count = len(clause.split())
    shape = [count == 1, count == 2, count == 3, count > 6, count > 12, has_auxiliary(clause)]
    return torch.cat([embedding, 0.2 * torch.tensor(shape, dtype=torch.float32)])


def word_features(reading: Reading, variant: str) -> Tensor:
    """Return the input of the head that blames words, [words, size]."""
    verdict = _verifier_odds(reading).expand(len(reading.word_signals), -1)
    states = [reading.inference.words.float()] if variant == TUNED else []
    return torch.cat([*states, reading.word_signals, verdict], dim=-1)


def state_features(reading: Reading, variant: str) -> Tensor:
    """Return the input of the head that reads the whole claim's states."""
    inference = reading.inference
    states = (
        [inference.whole.float(), inference.words.float().mean(dim=0)] if variant == TUNED else []
    )
    return torch.cat([*states, _verifier_odds(reading)])


def claim_features(reading: Reading, words: Tensor, whole: Tensor) -> Tensor:
    """Return the input of the last heads. `words` and `whole` are the earlier heads' log-odds."""
    top = words.topk(min(3, len(words))).values
    pooled = torch.stack([top[0], top.mean(), words.sigmoid().mean(), words.logsumexp(0), whole])
    return torch.cat(
        [pooled, _verifier_odds(reading), reading.inference.log_p.exp(), reading.signals]
    )


def _verifier_odds(reading: Reading) -> Tensor:
    """Return the verifier's own log-odds of its two other classes against entailment."""
    log_p = reading.inference.log_p
    return (log_p[1:] - log_p[0]).clamp(-9, 9)


def save_heads(heads: SupportHeads, path: Path) -> None:
    tensors = {k: v for name, each in heads.networks.items() for k, v in each.tensors(name).items()}
    tensors[_PAIRS] = torch.tensor([*heads.held_out], dtype=torch.int64)
    tensors[_HELD_OUT] = torch.tensor([*heads.held_out.values()], dtype=torch.float16)
    tensors |= adapter_tensors(heads.adapter)
    about = {
        "format": "support",
        "version": FORMAT_VERSION,
        "calibration": asdict(heads.calibration),
    }
    about |= {"fingerprint": heads.fingerprint, "training": heads.training}
    with atomic_write(path, SHARED) as file:
        file.write(safetensors.torch.save(tensors, {_KEY: json.dumps(about)}))


@cache
def load_heads(path: Path = SHIPPED) -> SupportHeads:
    with safe_open(path, framework="pt") as file:
        about = json.loads(file.metadata()[_KEY])
    if about["version"] > FORMAT_VERSION:
        raise too_new(path, ProbeError)
    tensors = safetensors.torch.load_file(path)
    held_out = dict(zip(*(tensors.pop(key).tolist() for key in (_PAIRS, _HELD_OUT)), strict=True))
    names = {key.partition(".")[0] for key in tensors if not key.startswith(_ADAPTER)}
    return SupportHeads(
        {name: Network.named(tensors, name) for name in names},
        Calibration(**about["calibration"]),
        about["fingerprint"],
        about["training"],
        held_out,
        adapter_from(tensors),
    )


def adapter_tensors(adapter: Adapter) -> dict[str, Tensor]:
    return {
        f"{_ADAPTER}{layer}.{side}": factor.half().contiguous()
        for layer, factors in adapter.items()
        for side, factor in zip(("down", "up"), factors, strict=True)
    }


def adapter_from(tensors: Mapping[str, Tensor]) -> Adapter:
    keys = {key.rpartition(".")[0] for key in tensors if key.startswith(_ADAPTER)}
    return {k.removeprefix(_ADAPTER): (tensors[f"{k}.down"], tensors[f"{k}.up"]) for k in keys}
