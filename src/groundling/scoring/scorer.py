"""The one scorer: steps in, tokens and sentences out.

Every writer and every entry point feeds it a step at a time, so they can't drift apart.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from groundling.answer import (
    DIGITS,
    OBSERVER,
    VERIFIER,
    Answer,
    DocumentSource,
    Reasoning,
    Sentence,
    Token,
    Untested,
)
from groundling.engines.readings import Step
from groundling.probes.heads import Calibration
from groundling.scoring.grounding import GroundingScorer
from groundling.scoring.risk import RiskScorer
from groundling.scoring.verdict import answer_verdict
from groundling.support.judge import SupportJudge, decide
from groundling.text.calls import CallFormat
from groundling.text.reasoning import ReasoningFilter, Tags
from groundling.text.sentences import trimmed
from groundling.text.values import AnswerSplitter, JsonValue
from groundling.writers.events import Emitted

_IS = [(" is", 0.0)]


class Scorer:
    """Scores one answer.

    A token is given out once it is known which sentence it belongs to. That is at once, but for
    the first word after a full stop. So each sentence follows its own tokens, and precedes the
    next one's; a step that holds parts of two sentences is split. A `judge` then gives each
    sentence its support, or with `at_the_end` all of them together.
    """

    # The open sentence: where it starts, and its risk so far.
    _start: int
    _risk: float

    def __init__(
        self,
        rater: RiskScorer,
        threshold: float | None,
        thinking: Tags | None,
        grounder: GroundingScorer | None = None,
        judge: Callable[[], SupportJudge | None] = lambda: None,
        at_the_end: bool = False,
        calls: CallFormat | None = None,
        sources: Sequence[DocumentSource] = (),
    ) -> None:
        self._sources = tuple(sources)
        self._unchecked: str | None = None
        self._find_judge, self._at_the_end = judge, at_the_end
        self._rater, self._threshold, self._grounder = rater, threshold, grounder
        self._filter = ReasoningFilter[Step](thinking)
        self._splitter, self._calls = AnswerSplitter(0, calls), calls
        self._values: dict[int, JsonValue] = {}  # by their sentence's start
        self._waiting: deque[Step] = deque()
        self._boundaries: deque[int] = deque()
        self._text = ""  # of the tokens given out
        self._thoughts: list[str] = []
        self._tokens: list[Token] = []
        self._sentences: list[Sentence] = []
        self.unsupported: list[float | None] = []  # each one's log-odds by the support head
        self._open_sentence(0)

    def push(self, step: Step) -> list[Emitted]:
        return self._advance(*self._filter.push(step.text, step), final=False)

    def give_up(self, reason: str) -> None:
        """Mark the open sentence and all later ones as unchecked."""
        self._unchecked = reason

    def ignore_probabilities(self) -> None:
        self._rater.is_trusted = False

    def finish(self) -> list[Emitted]:
        """No more tokens are coming."""
        events = self._close()
        if self._at_the_end:
            Scorer.judge_together([self])
        return events

    def _close(self) -> list[Emitted]:
        events = self._advance(*self._filter.finish(), final=True)
        return events + self._close_sentence(len(self._text))

    def read_whole(self, steps: Iterable[Step]) -> None:
        """Score an answer that exists already, but for what `judge_together` adds."""
        for step in steps:
            self.push(step)
        self._close()

    @staticmethod
    def judge_together(scorers: Sequence["Scorer"]) -> None:
        """The verifier reads the sentences of all these answers in shared batches."""
        pending = {
            each: judge.prepare(each._sentences, each.unsupported, each._values)
            for each in scorers
            if (judge := each._judge)
        }
        for scorer, sentences in zip(pending, decide([*pending.values()]), strict=True):
            scorer._sentences = sentences

    def seal(self) -> None:
        """End the sentence here, whatever comes next."""
        self.finish()
        self._splitter = AnswerSplitter(len(self._text), self._calls)

    def verdict(self, sentences: Sequence[Sentence]) -> tuple[float, bool]:
        """The risk of an answer with these of its sentences, and whether it is flagged."""
        if not self._text.strip() and "".join(self._thoughts).strip():
            return 1.0, True  # it was all thinking, and what isn't scored never looks safe
        return answer_verdict(
            sentences, self._rater.calibration, self._calibration, self._threshold
        )

    def answer(self, model: str, *, id: str | int | None = None, observer: bool = False) -> Answer:
        risk, flagged = self.verdict(self._sentences)
        return Answer(
            id=id,
            text=self._text,
            risk=risk,
            flagged=flagged,
            model=model,
            observer=observer,
            calibration=self._calibration.name,
            sentences=tuple(self._sentences),
            tokens=tuple(self._tokens),
            reasoning="".join(self._thoughts).strip() or None,
            signals=(*self.signals, OBSERVER) if observer else self.signals,
            documents=self._sources,
        )

    @property
    def signals(self) -> tuple[str, ...]:
        """What the scores so far rest on."""
        return (*self._rater.signals, VERIFIER) if self._is_judged else self._rater.signals

    @property
    def level(self) -> float:
        """The risk above which the probe flags a sentence."""
        return self._rater.calibration.threshold if self._threshold is None else self._threshold

    @property
    def _highest_unflagged(self) -> float:
        """A risk that raises no alarm at the probe's own level, and doesn't look safe."""
        return math.floor(self._rater.calibration.threshold * 10**DIGITS) / 10**DIGITS

    @cached_property
    def _judge(self) -> SupportJudge | None:
        """It isn't needed before the first sentence ends, so its models may load until then."""
        return self._find_judge()

    @property
    def _is_judged(self) -> bool:
        return any(sentence.support for sentence in self._sentences)

    @property
    def _calibration(self) -> Calibration:
        return (self._judge if self._is_judged and self._judge else self._rater).calibration

    def _advance(self, thought: str, pieces: list[tuple[str, Step]], final: bool) -> list[Emitted]:
        events: list[Emitted] = []
        if thought:
            self._thoughts.append(thought)
            events.append(Emitted(Reasoning(thought)))
        self._waiting += (s if s.text == piece else replace(s, text=piece) for piece, s in pieces)
        self._boundaries += self._splitter.feed("".join(piece for piece, _ in pieces), final=final)
        while True:
            anchor = self._next_anchor()
            if self._boundaries and self._boundaries[0] <= anchor:
                events += self._close_sentence(self._boundaries.popleft())
            elif cut := self._next_cut():
                self._split(cut)
            elif self._waiting and (final or self._is_settled(anchor)):
                events.append(self._score_token(self._waiting.popleft()))
            else:
                return events

    def _next_anchor(self) -> int:
        """A token belongs to the sentence of its first character that isn't white space."""
        piece = self._waiting[0].text if self._waiting else ""
        return len(self._text) + (len(piece) - len(piece.lstrip()) if piece.strip() else 0)

    def _next_cut(self) -> int:
        """Where a sentence ends within the next step; 0 if none does.

        A model's own token stays whole between two JSON values, as guards treat data as one piece.
        """
        if not (self._waiting and self._boundaries):
            return 0
        step, boundary, is_data = self._waiting[0], self._boundaries[0], self._splitter.is_data
        place = boundary - len(self._text)
        if not step.text[place:].strip() or (
            step.seen and is_data(boundary - 1) and is_data(boundary)
        ):
            return 0
        return len(step.text[:place].rstrip())

    def _split(self, cut: int) -> None:
        """The halves lose the alternatives, which would spell the whole token."""
        step = replace(self._waiting.popleft(), alternatives=())
        self._waiting.appendleft(replace(step, text=step.text[cut:], index=-1))
        self._waiting.appendleft(replace(step, text=step.text[:cut]))

    def _is_settled(self, anchor: int) -> bool:
        """Is it known that no sentence begins within the next step?"""
        end = len(self._text) + len(self._waiting[0].text.rstrip())
        return max(anchor + 1, end) <= self._splitter.settled

    def _score_token(self, step: Step) -> Emitted:
        start, self._text, self._last = len(self._text), self._text + step.text, step
        risk = self._read(step, start)
        grounding = round(self._grounder.push(step), DIGITS) if self._grounder else None
        self._tokens.append(Token(step.text, start, len(self._text), risk, grounding))
        return Emitted(self._tokens[-1], step)

    def _read(self, step: Step, start: int) -> float:
        if self._splitter.is_data(max(start, self._start)):
            return self._read_data(step, start)
        return self._rate(step)

    def _read_data(self, step: Step, start: int) -> float:
        """Keys and marks claim nothing, so the rater sees only what lies in a value."""
        if not (value := self._value_before(start + len(step.text))):
            return 0.0
        end = None if value.end < 0 else max(value.end - start, 0)
        if not (text := step.text[max(value.start - start, 0) : end]):
            return 0.0
        if value.start >= start:  # it is no sentence's first word, whose capital says nothing
            self._rater.push(replace(step, text=" is", surprisal=0, entropy=0, top_logprobs=_IS))
            text = f" {text}"
        top = [(text if each == step.text else each, log_p) for each, log_p in step.top_logprobs]
        return self._rate(replace(step, text=text, top_logprobs=top))

    def _value_before(self, end: int) -> JsonValue | None:
        """That of the open sentence."""
        value = self._splitter.value_before(
            min(end, self._boundaries[0]) if self._boundaries else end
        )
        return value if value and value.start >= self._start else None

    def _rate(self, step: Step) -> float:
        token, sentence = self._rater.push(step)
        if step.text.strip():  # white space after a sentence doesn't change its risk
            self._risk = round(sentence, DIGITS)
        return round(token, DIGITS)

    def _open_sentence(self, start: int) -> None:
        self._start, self._risk = start, 0.0
        self._rater.open_sentence()
        if start < len(self._text):  # the last token reaches into this sentence too
            self._read(replace(self._last, text=f" {self._text[start:]}"), start - 1)

    def _close_sentence(self, boundary: int) -> list[Emitted]:
        start, end = trimmed(self._text, self._start, boundary)
        risk, path = self._risk, None
        if value := self._value_before(boundary):
            (start, end), path = trimmed(self._text, value.start, boundary), value.path
            self._values[start] = value
        elif self._splitter.is_data(start):
            end = start
        text, untested = self._text[start:end], None
        if text:
            self.unsupported.append(self._rater.unsupported())
        if text and path is None and (language := self._rater.untested_language(text)):
            untested, risk = Untested(language, risk), self._highest_unflagged
        self._open_sentence(boundary)
        if not text:
            return []
        grounding = round(self._grounder.close(), DIGITS) if self._grounder else None
        sentence = Sentence(
            text, start, end, risk, risk > self.level, grounding, path=path, untested=untested
        )
        if self._unchecked:
            sentence = sentence.as_unchecked(self._unchecked)
        elif not self._at_the_end and self._judge:
            pending = self._judge.prepare([sentence], self.unsupported[-1:], self._values)
            ((sentence,),) = decide([pending])
        self._sentences.append(sentence)
        return [Emitted(sentence)]
