"""Score a server's answer by its log-probabilities, and by a local model that reads it after."""

from collections.abc import Sequence
from dataclasses import replace

from groundling.answer import PROBABILITIES, Answer, Reasoning, Sentence
from groundling.conversation import Conversation
from groundling.engines.readings import Step
from groundling.files.cases import Case
from groundling.scoring.check import check_cases
from groundling.scoring.setup import Setup
from groundling.scoring.verdict import answer_verdict
from groundling.writers.events import AnswerScorer, Emitted


def server_scorer(
    setup: Setup, writer: str, evidence: bool, conversation: Conversation
) -> AnswerScorer:
    if setup.has_model:
        return ObservingScorer(setup, conversation, writer, evidence)
    return setup.scorer_without_states(conversation)


class ObservingScorer:
    """Holds all scores until the end, when the observer's may replace them.

    The observer reads an answer that has documents, or that came without probabilities.
    """

    def __init__(
        self, setup: Setup, conversation: Conversation, writer: str, evidence: bool
    ) -> None:
        self._setup, self._conversation = setup, conversation
        self._writer, self._evidence = writer, evidence
        self._own, self._held = setup.scorer_without_states(conversation), list[Emitted]()
        self._observed: Answer | None = None
        self._is_whole = True

    @property
    def signals(self) -> tuple[str, ...]:
        return (self._observed or self._own).signals

    @property
    def level(self) -> float:
        return self._own.level

    def push(self, step: Step) -> list[Emitted]:
        self._held += self._own.push(step)
        return []

    def give_up(self, reason: str) -> None:
        self._own.give_up(reason)
        self._is_whole = False

    def ignore_probabilities(self) -> None:
        self._own.ignore_probabilities()

    def finish(self) -> list[Emitted]:
        self._held += self._own.finish()
        own = self._own.answer(self._writer)
        is_wanted = self._conversation.documents or PROBABILITIES not in own.signals
        if not (is_wanted and self._is_whole and own.text.strip()):
            return self._held
        case = Case(self._conversation, own.text, writer=self._writer)
        (found,) = check_cases(self._setup, [case], self._evidence)
        if not isinstance(found, Answer):
            if self._evidence:
                raise found
            return self._held
        if not found.tokens:  # it was too long for the observer
            return self._held
        self._observed = replace(found, reasoning=own.reasoning)
        thoughts = [each for each in self._held if isinstance(each.event, Reasoning)]
        return thoughts + _in_order(found)

    def verdict(self, sentences: Sequence[Sentence]) -> tuple[float, bool]:
        if not self._observed:
            return self._own.verdict(sentences)
        setup, has_context = self._setup, bool(self._conversation.documents)
        by_probe = setup.probe.heads[setup.probe.risk_head(has_context, foreign=True)].calibrated
        by_verifier = setup.verification.calibration if setup.verification else by_probe
        return answer_verdict(sentences, by_probe, by_verifier, setup.threshold)

    def answer(self, model: str) -> Answer:
        return replace(self._observed, model=model) if self._observed else self._own.answer(model)


def _in_order(answer: Answer) -> list[Emitted]:
    """An answer's events as a scorer gives them out: each sentence after its tokens."""
    places = [(token.start, 1) for token in answer.tokens]
    places += [(sentence.end, 0) for sentence in answer.sentences]
    events = [*map(Emitted, answer.tokens), *map(Emitted, answer.sentences)]
    return [events[index] for index in sorted(range(len(events)), key=places.__getitem__)]
