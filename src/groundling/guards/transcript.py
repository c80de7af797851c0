"""What the reader of an answer is shown, put together from several attempts and notices."""

import re
from dataclasses import replace

from groundling.answer import Action, Answer, Event, Reasoning, Sentence, Token
from groundling.engines.readings import Step
from groundling.text.sentences import trimmed
from groundling.writers.local.candidate import Segment
from groundling.writers.local.request import Emitted, Verdicts

_AROUND = re.compile(r"(\s*).*?(\s*)", re.DOTALL)


class Transcript:
    """Each method returns the events to give out, with their places in this text."""

    def __init__(self) -> None:
        self.text = ""
        self.sentences: list[Sentence] = []
        self._tokens: list[Token] = []
        self._actions: list[Action] = []
        self._thoughts: list[str] = []
        self._risks: list[float] = []  # of the sentences that are no notice
        self._shift = 0  # from the last token's place in its own attempt to its place here
        self._withholding = False
        self._after_notice = False  # the last token is none of the model's

    def add(self, event: Event | Action, step: Step | None = None) -> list[Emitted]:
        if isinstance(event, Token):
            if self._withholding and self.text[-1].isspace() and self._after_notice:
                text = event.text.lstrip(" ")  # the notice has its space already
                event = replace(event, text=text, start=event.end - len(text))
            self._shift = len(self.text) - event.start
            return self._append(event, step)
        if isinstance(event, Sentence):
            self._risks.append(event.risk)
            self._withholding = False
            return self._close(event, event.end + self._shift)
        if isinstance(event, Reasoning):
            self._thoughts.append(event.text)
        else:
            repeated = event.outcome == "withheld" and self._withholding
            if repeated:  # it gets no place of its own, so nor do the attempts to repair it
                last = len(self.sentences) - 1
                self._actions = [replace(a, sentence=min(a.sentence, last)) for a in self._actions]
            self._actions.append(event := replace(event, sentence=len(self.sentences) - repeated))
        return [Emitted(event)]

    def show(self, segment: Segment) -> list[Emitted]:
        events = [each for pair in segment.tokens for each in self.add(*pair)]
        return events + (self.add(segment.sentence) if segment.sentence else [])

    def withhold(self, segment: Segment, notice: str) -> list[Emitted]:
        """The notice takes its place, between the same white space. One serves a run of them."""
        around = _AROUND.fullmatch(segment.text)
        assert around
        before, after = around.groups()
        if self._withholding:
            needed = after and not self.text[-1].isspace()
            return self._append(Token(after, 0, 0, 0.0), None) if needed else []
        self._withholding = True
        token = self._append(Token(before + notice + after, 0, 0, 0.0), None)
        return [*token, *self._close(Sentence("", 0, 0, 0.0, False), len(self.text))]

    def answer(self, scorer: Verdicts, model: str) -> Answer:
        risk, flagged = scorer.verdict(self._risks)
        return replace(
            scorer.answer(model),
            text=self.text,
            risk=risk,
            flagged=flagged,
            sentences=tuple(self.sentences),
            tokens=tuple(self._tokens),
            reasoning="".join(self._thoughts).strip() or None,
            actions=tuple(self._actions),
        )

    def _append(self, token: Token, step: Step | None) -> list[Emitted]:
        start, self.text = len(self.text), self.text + token.text
        self._tokens.append(replace(token, start=start, end=len(self.text)))
        self._after_notice = step is None
        return [Emitted(self._tokens[-1], step)]

    def _close(self, sentence: Sentence, end: int) -> list[Emitted]:
        start = self.sentences[-1].end if self.sentences else 0
        start = end - len(sentence.text) if sentence.path else start  # past its key
        start, end = trimmed(self.text, start, max(start, end))
        if start >= end:
            return []
        self.sentences.append(sentence.moved(self.text[start:end], start))
        return [Emitted(self.sentences[-1])]
