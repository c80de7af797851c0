"""The detector interface: a text in, a score for each of its spans out. Higher is riskier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from groundling.engines.readings import Layer
from groundling.errors import GroundlingError, ModelError, first_line
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.items import overlaps
from groundling.lab.benches.texts import Text
from groundling.lab.stats import Floats

Values = Sequence[float] | Floats
PROBE, BASELINE, SUPERVISED, CONTROL = "probe", "baseline", "supervised", "control"


class Detector(ABC):
    """To write one, define `score`, and set the attributes for what it reads."""

    name = ""  # in reports; without it, the class's
    role = BASELINE
    # What it needs of the work that detectors share.
    layers: Sequence[Layer] | None = None  # of the pass; None if it needs no pass
    attention = False
    samples = False
    context = False

    slow = False  # its scores are worth keeping, and `--subset` limits it
    probability = False  # its score claims to be the chance of an error
    uses: str | None = None  # the model or file that it stands on; `NAME=ARGUMENT` changes it

    outside = False  # its code may change between runs, so its scores aren't kept

    def __init__(
        self, harness: Harness | None = None, name: str = "", argument: str | None = None
    ) -> None:
        if harness:
            self.attach(harness, name, argument)

    def attach(self, harness: Harness, name: str, argument: str | None) -> None:
        self.harness, self.kind, self.name, self.uses = harness, name, name, argument or self.uses
        if self.attention:
            self.require_attention()

    def require_attention(self) -> None:
        if not (model := self.harness.model).attention_heads:
            raise ModelError(f"{self.kind} reads attention weights, and {model.name} shows none.")

    @property
    def settings(self) -> Any:
        """The part of the cache key that isn't the model, the text or the samples."""
        return self.kind, self.uses, self.harness.options.seed

    def applies(self, text: Text) -> bool:
        return not self.context or bool(text.documents)

    def prepare(self) -> None:  # noqa: B027
        """Load the detector's models. This isn't timed, and may be called more than once."""

    @abstractmethod
    def score(self, text: Text) -> Values:
        """Return a score for each of `text.spans`."""

    def score_all(self, texts: list[Text]) -> list[Values | GroundlingError]:
        return [self._attempt(text) for text in texts]

    def _attempt(self, text: Text) -> Values | GroundlingError:
        try:
            values = self.score(text)
            if self.outside:
                values = np.array(list(map(float, values)))
        except GroundlingError as error:
            return error
        except (RuntimeError, ValueError, ArithmeticError, LookupError) as error:
            return GroundlingError(f"{type(error).__name__}: {first_line(error)}")
        if len(values) != len(text.spans):
            return GroundlingError(f"It gave {len(values)} scores for {len(text.spans)} spans.")
        return values if np.isfinite(values).all() else GroundlingError("A score isn't finite.")


class SentenceDetector(Detector):
    """Scores whole sentences. A span's score is pooled from the sentences that it overlaps."""

    @abstractmethod
    def score_sentences(self, text: Text, sentences: list[str]) -> Sequence[float]: ...

    def pool(self, scores: list[float]) -> float:
        return fmean(scores)

    def score(self, text: Text) -> Values:
        needed = [s for s in text.item.sentences if any(overlaps(s, span) for span in text.spans)]
        scores = self.score_sentences(text, [text.answer[start:end] for start, end in needed])
        found = list(zip(needed, scores, strict=True))
        return [self.pool([x for s, x in found if overlaps(s, span)]) for span in text.spans]
