"""The base of the detectors that use an entailment model."""

from groundling.lab.benches.detectors.base import Detector
from groundling.support.models.entailment import Entailment


class UsesEntailment(Detector):
    slow, uses = True, "facebook/bart-large-mnli"

    def prepare(self) -> None:
        self.nli = self.harness.helper(Entailment, str(self.uses))
