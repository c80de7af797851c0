"""Controls: detectors that use no model, and a probe trained on the set's own labels."""

import math
from typing import Any

import numpy as np
import torch

from groundling.lab.benches.detectors.base import CONTROL, Detector, Values
from groundling.lab.benches.detectors.learner import Learner, sklearn
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.texts import Text
from groundling.lab.fitting.recipes import block_at, shown_blocks
from groundling.lab.stats import Floats
from groundling.probes.features.cues import Cues, Kind
from groundling.text.words import content_words

_HASHED_WORDS = 2048
_SIGNALS, _SIGNAL_SCALE = 5, 10.0  # as in `fit`, the few signals are penalised less than states


class Length(Detector):
    role = CONTROL

    def score(self, text: Text) -> Values:
        return [float(end - start) for start, end in text.spans]


class NewWords(Detector):
    """Counts the span's content words that aren't in the context."""

    role, context = CONTROL, True

    def score(self, text: Text) -> Values:
        known = content_words(" ".join(text.documents))
        return [float(len(content_words(text.answer[a:b]) - known)) for a, b in text.spans]


class TextAlone(Learner):
    """A classifier on the span's words and length."""

    role = CONTROL

    def score(self, text: Text) -> Floats:
        spans = [text.answer[start:end] for start, end in text.spans]
        hasher = sklearn.feature_extraction.text.HashingVectorizer(n_features=_HASHED_WORDS)
        lengths = [[math.log(len(span))] for span in spans]
        return np.hstack([hasher.transform(spans).toarray(), lengths], dtype=np.float32)

    def classifier(self) -> Any:
        return sklearn.linear_model.LogisticRegression(C=3, max_iter=1000)


class OwnLabels(Learner):
    """A linear probe on a span's mean state, that of its names and numbers, and its uncertainty."""

    role = CONTROL

    def __init__(self, harness: Harness, name: str, argument: str | None) -> None:
        super().__init__(harness, name, argument)
        self.layers = self._layers = shown_blocks(harness.model, [block_at(harness.model.depth, 6)])

    def score(self, text: Text) -> Floats:
        readings, rows = text.read.at(self._layers), []
        for tokens in map(text.tokens, text.spans):
            part, cues = readings.part(tokens), map(Cues().push, text.pieces[tokens])
            claims = torch.tensor([kind in (Kind.NAME, Kind.NUMBER) for kind, _ in cues])
            states = part.states[1:, 0]
            means = states.mean(dim=0), (states[claims] if claims.any() else states).mean(dim=0)
            size = torch.tensor([math.log(len(states))])
            rows.append(
                torch.cat(
                    [*means, part.uncertainty.mean(dim=0), part.uncertainty.amax(dim=0), size]
                )
            )
        return torch.stack(rows).numpy()

    def classifier(self) -> Any:
        return sklearn.pipeline.make_pipeline(
            sklearn.preprocessing.StandardScaler(),
            sklearn.preprocessing.FunctionTransformer(_boost_signals),
            sklearn.linear_model.LogisticRegression(C=0.002, max_iter=1000),
        )


def _boost_signals(features: Floats) -> Floats:
    features[:, -_SIGNALS:] *= _SIGNAL_SCALE
    return features
