"""Our probe, through the scorer that `ask` and `check` use, without a verifier."""

from typing import Any

from groundling.answer import Answer
from groundling.engines.tokenizer import EncodedPrompt
from groundling.lab.benches.detectors.base import PROBE, Detector, Values
from groundling.lab.benches.harness import Harness
from groundling.lab.benches.items import SPAN, Piece, overlaps
from groundling.lab.benches.texts import Text
from groundling.probes.digests import probe_digest
from groundling.probes.finding import open_probe, probe_for
from groundling.probes.heads import answer_risk
from groundling.scoring.scorer import Scorer
from groundling.scoring.setup import Setup
from groundling.writers.replay import replay


class OurProbe(Detector):
    role, probability = PROBE, True

    def __init__(self, harness: Harness, name: str, argument: str | None) -> None:
        super().__init__(harness, name, argument or harness.options.probe)
        probe = probe_for(harness.model, open_probe(self.uses) if self.uses else None)
        self._setup = Setup(harness.model, probe, None, "auto")
        self.layers = self._layers = probe.risk_layers

    @property
    def settings(self) -> Any:
        """Includes the probe's hash, since a name or a path may come to mean another probe."""
        return (*super().settings, probe_digest(self._setup.probe))

    def score(self, text: Text) -> Values:
        answer = self._scorer(text).answer(self.harness.model.name)
        return [_risk(answer, piece) for piece in text.item.pieces]

    def _scorer(self, text: Text) -> Scorer:
        """Return a scorer that has been fed the whole text."""
        foreign = text.item.case.is_by_another(self.harness.model.name)
        prompt, conversation = EncodedPrompt(text.prompt), text.item.case.conversation()
        if self._setup.verification:
            conversation = self._setup.find_evidence(conversation)
        scorer = self._setup.scorer(
            prompt, conversation, foreign=foreign, grounding=False, live=False
        )
        readings = text.read.at(self._layers)
        if self._setup.needs_top_logprobs and not readings.top_logprobs:  # of an older run
            pair = text.prompt, text.ids
            ((_, readings),) = replay(self.harness.model, [pair], self._layers, top=True)
        for step in readings.steps(text.pieces):
            scorer.push(step)
        scorer.finish()
        return scorer


def _risk(answer: Answer, piece: Piece) -> float:
    """Return a piece's risk. An answer's is recomputed unrounded, or long ones would tie at 1."""
    if piece.level == SPAN:
        return max(t.risk for t in answer.tokens if overlaps((t.start, t.end), piece.span))
    return answer_risk([s.risk for s in answer.sentences if overlaps((s.start, s.end), piece.span)])
