"""Our verifier, as `ask` and `check` use it on an answer with a context."""

from groundling import defaults
from groundling.answer import Sentence
from groundling.bench.detectors.base import PROBE, Detector, Values
from groundling.bench.items import SPAN, Piece, overlaps
from groundling.bench.texts import Text
from groundling.errors import GroundlingError
from groundling.probe.heads import answer_risk
from groundling.scoring.support.judge import Verification


class OurSupport(Detector):
    role, uses = PROBE, defaults.VERIFIER
    context = probability = slow = True

    @property
    def settings(self) -> list[str]:
        return [*Verification(None, "cpu", None).settings, str(self.uses)]

    def prepare(self) -> None:
        self._verification = self.harness.helper(_load, str(self.uses))

    def score(self, text: Text) -> Values:
        if not (judge := self._verification.judge(text.item.case.conversation(), None)):
            raise GroundlingError("The verifier doesn't know the context's language.")
        # What it can't judge, such as code, is as likely wrong as not.
        found = judge(
            [Sentence(text.answer[a:b], a, b, 0.5, False) for a, b in text.item.sentences]
        )
        return [_risk(found, piece) for piece in text.item.pieces]


def _load(name: str, device: str) -> Verification:
    return Verification(name, device, None)


def _risk(sentences: list[Sentence], piece: Piece) -> float:
    """A run of words without a blamed one has half of its sentence's risk."""
    touched = [each for each in sentences if overlaps((each.start, each.end), piece.span)]
    blamed = [span for each in touched if each.support for span in each.support.blamed]
    spared = piece.level == SPAN and not any(overlaps(span, piece.span) for span in blamed)
    return answer_risk([each.risk for each in touched]) / (1 + spared)
