"""What the reader of an answer is shown, put together from several attempts and notices."""

import re
from dataclasses import replace

from groundling.answer import Action, Answer, Event, Reasoning, Sentence, Token
from groundling.generation.sequence import Step, Stretch
from groundling.scoring.scorer import Scorer
from groundling.text.sentences import trimmed

_AROUND = re.compile(r"(\s*).*?(\s*)", re.DOTALL)


class Transcript:
    """Each method returns the events to give out, with their places in this text."""

    def __init__(self) -> None:
        self.text = ""
        self._steps: dict[int, Step | None] = {}  # by the token's id; None for a notice
        self.sentences: list[Sentence] = []
        self._tokens: list[Token] = []
        self._actions: list[Action] = []
        self._thoughts: list[str] = []
        self._risks: list[float] = []  # of the sentences that are no notice
        self._shift = 0  # from the last token's place in its own attempt to its place here
        self._withholding = False

    def add(self, event: Event | Action, step: Step | None = None) -> list[Event | Action]:
        if isinstance(event, Token):
            if self._withholding and self.text[-1].isspace() and not self.step_of(self._tokens[-1]):
                text = event.text.lstrip(" ")  # the notice has its space already
                event = replace(event, text=text, start=event.end - len(text))
            self._shift = len(self.text) - event.start
            event = self._append(event, step)
        elif isinstance(event, Sentence):
            self._risks.append(event.risk)
            self._withholding = False
            return self._close(event, event.end + self._shift)
        elif isinstance(event, Reasoning):
            self._thoughts.append(event.text)
        else:
            repeated = event.outcome == "withheld" and self._withholding
            self._actions.append(event := replace(event, sentence=len(self.sentences) - repeated))
        return [event]

    def show(self, stretch: Stretch) -> list[Event | Action]:
        events = [each for pair in stretch.tokens for each in self.add(*pair)]
        return events + (self.add(stretch.sentence) if stretch.sentence else [])

    def withhold(self, stretch: Stretch, notice: str) -> list[Event | Action]:
        """The notice takes its place, between the same white space. One serves a run of them."""
        around = _AROUND.fullmatch(stretch.text)
        assert around
        before, after = around.groups()
        if self._withholding:
            needed = after and not self.text[-1].isspace()
            return [self._append(Token(after, 0, 0, 0.0), None)] if needed else []
        self._withholding = True
        token = self._append(Token(before + notice + after, 0, 0, 0.0), None)
        return [token, *self._close(Sentence("", 0, 0, 0.0, False), len(self.text))]

    def step_of(self, token: Token) -> Step | None:
        """What the model did to write a token that was given out."""
        return self._steps[id(token)]

    def answer(self, scorer: Scorer, model: str) -> Answer:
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

    def _append(self, token: Token, step: Step | None) -> Token:
        start, self.text = len(self.text), self.text + token.text
        self._tokens.append(replace(token, start=start, end=len(self.text)))
        self._steps[id(self._tokens[-1])] = step
        return self._tokens[-1]

    def _close(self, sentence: Sentence, end: int) -> list[Event | Action]:
        start = self.sentences[-1].end if self.sentences else 0
        start, end = trimmed(self.text, start, max(start, end))
        if start >= end:
            return []
        self.sentences.append(replace(sentence, text=self.text[start:end], start=start, end=end))
        return [self.sentences[-1]]
