"""MIND (Su et al.), by the recipe of its paper or of its code. A span is pooled as one piece."""

import shlex

from groundling.errors import InputError
from groundling.lab.benches.detectors.base import Detector, Values
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.texts import Text
from groundling.probes.finding import open_probe, probe_for
from groundling.text.words import Sources


class Mind(Detector):
    probability = True

    def __init__(self, harness: Harness, name: str, argument: str | None) -> None:
        super().__init__(harness, name, argument)
        named = open_probe(argument) if argument else None
        if not named or named.training.get("recipe") != name:
            model, file = shlex.quote(harness.model.name), f"{name}.safetensors"
            raise InputError(
                f"{name} needs a probe of that recipe. Run `groundling fit {model} "
                f"--recipe {name} --out {file}`, then pass `--detector {name}={file}`."
            )
        self._probe = probe_for(harness.model, named)
        self.layers = self._probe.features.layers

    def score(self, text: Text) -> Values:
        probe, risks = self._probe, []
        readings = text.read.at(probe.features.layers)
        for tokens in map(text.tokens, text.spans):
            part, cues = readings.part(tokens), probe.features.cues(Sources([], ""))
            signals = list(map(cues.push, text.pieces[tokens], *part.uncertainty.T.tolist()))
            vector = probe.features.of_sentence(part, signals)[-1]
            risks.append(probe.calibration.risk(float(probe.head(vector))))
        return risks
