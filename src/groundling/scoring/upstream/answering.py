"""One answer of another writer, from the deltas of its reply to its scores."""

from collections.abc import Sequence
from dataclasses import replace

from groundling.answer import OBSERVER, PROBABILITIES, VERIFIER, Answer, Reasoning, Sentence
from groundling.conversation import valid_text
from groundling.engines.interruption import checkpoint
from groundling.engines.readings import Step
from groundling.errors import GroundlingError
from groundling.files.cases import Case
from groundling.probes.table import Probe
from groundling.protocols.dialects import Delta
from groundling.scoring.check import check_cases, check_one
from groundling.scoring.risk import RiskScorer
from groundling.scoring.scorer import Scorer, answer_verdict
from groundling.scoring.upstream.setup import Asked, UpstreamSetup
from groundling.text.calls import HERMES
from groundling.text.words import Sources
from groundling.writers.local.request import Emitted
from groundling.writers.server.steps import StepAligner, unseen

_NO_SIGNAL = (
    "There is nothing to score it by: no log-probabilities, and no documents that the verifier "
    "can hold it against. Give a context, or name a local observer with --model."
)


class UnscoredError(GroundlingError):
    """The answer is there, but no signal is."""


class _PartialRater(RiskScorer):
    """A word without probabilities has the highest risk, until another signal says otherwise."""

    def __init__(self, probe: Probe, sources: Sources) -> None:
        super().__init__(probe, sources)
        self.has_rated = False

    def open_sentence(self) -> None:
        super().open_sentence()
        self._is_blind = False

    def push(self, step: Step) -> tuple[float, float]:
        is_blind = not step.top_logprobs and any(map(str.isalnum, step.text))
        self._is_blind |= is_blind
        self.has_rated |= len(step.top_logprobs) > 1
        certain = step.top_logprobs or [(step.text, 0.0)]
        token, sentence = super().push(replace(step, top_logprobs=certain))
        return 1.0 if is_blind else token, 1.0 if self._is_blind else sentence


class UpstreamAnswer:
    """Tool calls are scored after the text, written out in one format."""

    def __init__(self, setup: UpstreamSetup, asked: Asked, evidence: bool = False) -> None:
        self._setup, self.asked, self._evidence = setup, asked, evidence
        conversation, verification = asked.conversation, setup.verification
        replies = [m["content"] for m in conversation.messages if m["role"] == "assistant"]
        sources = Sources(conversation.documents, "\n".join(conversation.texts), replies)
        self._rater = _PartialRater(setup.probe, sources)
        self._judge = verification.judge(conversation, setup.threshold) if verification else None
        self._scorer = Scorer(
            self._rater, setup.threshold, None, None, lambda: self._judge, calls=HERMES
        )
        self._aligner, self._thoughts = StepAligner(), list[str]()
        self._calls: dict[int, tuple[list[str], list[Step]]] = {}
        self._observed: Answer | None = None
        self._written = ""

    @property
    def has_probabilities(self) -> bool:
        return self._rater.has_rated

    def push(self, delta: Delta) -> list[Emitted]:
        self._aligner.add(delta.logprobs)
        self._thoughts.append(valid_text(delta.reasoning, "The thinking"))
        events = [Emitted(Reasoning(delta.reasoning))] if delta.reasoning else []
        events += self._score(self._aligner.steps(valid_text(delta.text, "The answer")))
        for call in delta.calls:
            names, steps = self._calls.setdefault(call.number, ([], []))
            names.append(call.name)
            steps += self._aligner.steps(valid_text(call.arguments, "A tool call"))
        if delta.reasoning and not delta.text:
            self._aligner.clear()
        return events

    def finish(self, writer: str) -> list[Emitted]:
        events = []
        for names, steps in self._calls.values():
            head = "\n" * bool(self._written) + f"{HERMES.before}{''.join(names)}{HERMES.between}"
            events += self._score([unseen(head), *(steps or [unseen("{}")]), unseen(HERMES.after)])
        events += self._scorer.finish()
        observer, conversation = self._setup.observer, self.asked.conversation
        observes = conversation.documents or not self.has_probabilities
        if observer and observes and (text := self._scorer.answer(writer).text).strip():
            case = Case(conversation.messages, text, self.asked.context, writer=writer)
            (found,) = check_cases(observer, [case], self._evidence)
            if isinstance(found, Answer):
                self._observed = found
            elif self._evidence:
                raise found
        return events

    def _score(self, steps: Sequence[Step]) -> list[Emitted]:
        events = []
        for step in steps:
            checkpoint()
            self._written += step.text
            events += self._scorer.push(step)
        return events

    def is_scored(self, sentence: Sentence) -> bool:
        return self.has_probabilities or sentence.support is not None

    def verdict(self, risks: Sequence[float]) -> tuple[float, bool]:
        if not (self._observed and (observer := self._setup.observer)):
            return self._scorer.verdict(risks)
        judged = VERIFIER in self._observed.signals
        head = observer.probe.risk_head(bool(self.asked.conversation.documents), foreign=True)
        scale = self._judge.calibration if self._judge and judged else None
        scale = scale or observer.probe.heads[head].calibrated
        return answer_verdict(risks, scale, self._setup.threshold, judged)

    def answer(self, model: str) -> Answer:
        """With a token for every piece of the text, scored or not."""
        own = self._scorer.answer(model)
        reasoning = own.reasoning or "".join(self._thoughts).strip() or None
        if not own.text.strip():
            kind = "all thinking" if reasoning else "empty"
            raise UnscoredError(f"The answer is {kind}, so there is nothing to score.")
        if self._observed:
            tokens = self._observed.tokens or own.tokens
            return replace(self._observed, model=model, reasoning=reasoning, tokens=tokens)
        if not (self.has_probabilities or VERIFIER in own.signals):
            raise UnscoredError(_NO_SIGNAL)
        signals = [each for each in own.signals if self.has_probabilities or each != PROBABILITIES]
        return replace(own, reasoning=reasoning, signals=tuple(signals))


def as_given_out(answer: Answer) -> Answer:
    """Without signals for each token, it has no tokens."""
    has_tokens = {PROBABILITIES, OBSERVER} & {*answer.signals}
    return answer if has_tokens else replace(answer, tokens=())


def check_case(setup: UpstreamSetup, case: Case, evidence: bool = False) -> Answer:
    """Text that exists already has no probabilities, so it takes the verifier or an observer."""
    if setup.observer:
        return check_one(setup.observer, case, evidence)
    scored = UpstreamAnswer(setup, Asked(case.conversation(), case.context))
    scored.push(Delta(0, case.text))
    scored.finish(writer := case.writer or "unknown")
    return replace(as_given_out(scored.answer(writer)), id=case.id)
