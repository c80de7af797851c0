"""Our risk for an answer with a context: as in `check`, by the verifier, and by the states."""

from dataclasses import replace

from groundling import defaults
from groundling.answer import Sentence
from groundling.errors import GroundlingError, ProbeError
from groundling.files.runs import digest
from groundling.lab.benches.detectors.base import PROBE, Detector, Values
from groundling.lab.benches.detectors.probe import OurProbe
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.items import SPAN, Piece, overlaps
from groundling.lab.benches.texts import Text
from groundling.probes.heads import answer_risk, sigmoid
from groundling.probes.table import SUPPORT
from groundling.support.calibration import verifier_calibration
from groundling.support.evidence import find_evidence
from groundling.support.judge import SupportJudge, decide
from groundling.support.loading import VerifierLoader


class OurSupport(OurProbe):
    """The verifier, joined with the states if the probe has a head for that."""

    context = slow = True

    def __init__(self, harness: Harness, name: str, argument: str | None) -> None:
        super().__init__(harness, name, None)
        self.uses = argument or defaults.VERIFIER

    @property
    def settings(self) -> list[str]:
        probe = self._setup.probe
        return [
            verifier_calibration(str(self.uses)).name,
            digest([probe.training, probe.validation]),
        ]

    def prepare(self) -> None:
        if not self._setup.verification:
            probe, device = self._setup.probe, str(self.harness.model.device)
            self._setup.verification = VerifierLoader(self.uses, device, probe.support, probe.joint)

    def score(self, text: Text) -> Values:
        found = self._scorer(text).answer(self.harness.model.name).sentences
        return [_risk(list(found), piece) for piece in text.item.pieces]


class StatesAlone(OurProbe):
    context = True

    def __init__(self, harness: Harness, name: str, argument: str | None) -> None:
        super().__init__(harness, name, argument)
        if SUPPORT not in self._setup.probe.heads:
            raise ProbeError(f"{name} needs a probe with a support head: `fit --support` adds one.")

    def score(self, text: Text) -> Values:
        scorer = self._scorer(text)
        found = zip(scorer.answer("").sentences, scorer.unsupported, strict=True)
        sentences = [replace(each, risk=sigmoid(odds or 0.0)) for each, odds in found]
        return [_risk(sentences, piece) for piece in text.item.pieces]


class VerifierAlone(Detector):
    role, uses = PROBE, defaults.VERIFIER
    context = probability = slow = True

    @property
    def settings(self) -> list[str]:
        return [self.kind, verifier_calibration(str(self.uses)).name]

    def prepare(self) -> None:
        self._verification = self.harness.helper(VerifierLoader, str(self.uses))

    def judge(self, text: Text) -> SupportJudge | None:
        conversation = find_evidence(text.item.case.conversation(), self._verification.instructs)
        return self._verification.judge(conversation, None)

    def score(self, text: Text) -> Values:
        if not (judge := self.judge(text)):
            raise GroundlingError("The verifier needs a context.")
        unjudged = [Sentence(text.answer[a:b], a, b, 0.5, False) for a, b in text.item.sentences]
        (found,) = decide([judge.prepare(unjudged)])
        if found and all(each.unchecked for each in found):
            raise GroundlingError(f"The verifier left it unchecked: {found[0].unchecked}.")
        return [_risk(found, piece) for piece in text.item.pieces]


def _risk(sentences: list[Sentence], piece: Piece) -> float:
    """Return a piece's risk. A span with no blamed word gets half of its sentence's risk."""
    touched = [each for each in sentences if overlaps((each.start, each.end), piece.span)]
    blamed = [span for each in touched if each.support for span in each.support.blamed]
    spared = piece.level == SPAN and not any(overlaps(span, piece.span) for span in blamed)
    # What wasn't judged is as likely wrong as not.
    risk = answer_risk([0.5 if each.unchecked else each.risk for each in touched])
    return risk / 2 if spared else risk
