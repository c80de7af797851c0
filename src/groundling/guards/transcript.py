"""What the reader of an answer is shown, put together from several drafts and notices."""

from dataclasses import replace

from groundling.answer import Action, Answer, Event, Reasoning, Sentence, Token
from groundling.engines.readings import Step
from groundling.writers.events import AnswerScorer, Emitted, Segment


class Transcript:
    """Each method returns the events to give out, with their places in this text."""

    def __init__(self) -> None:
        self.text = ""
        self.sentences: list[Sentence] = []
        self._tokens: list[Token] = []
        self._actions: list[Action] = []
        self._thoughts: list[str] = []
        self._shown: list[Sentence] = []  # those that are no notice
        self._shift = 0  # from the last token's place in its own draft to its place here
        self._withholding = False  # the text ends in a notice
        self._gap = ""  # the white space after what that notice stands for

    def add(self, event: Event | Action, step: Step | None = None) -> list[Emitted]:
        if isinstance(event, Token):
            gap = [self._append(Token(self._gap, 0, 0, 0.0), None)] if self._gap else []
            self._withholding, self._gap, self._shift = False, "", len(self.text) - event.start
            return [*gap, self._append(event, step)]
        if isinstance(event, Sentence):
            self._shown.append(event)
            self.sentences.append(event.moved(event.text, event.start + self._shift))
            return [Emitted(self.sentences[-1])]
        if isinstance(event, Reasoning):
            self._thoughts.append(event.text)
            return [Emitted(event)]
        place = len(self.sentences)
        if event.outcome == "withheld" and self._withholding:
            # It shares the last notice, and so do the attempts to repair it.
            place -= 1
            self._actions = [replace(a, sentence=min(a.sentence, place)) for a in self._actions]
        self._actions.append(replace(event, sentence=place))
        return [Emitted(self._actions[-1])]

    def show(self, segment: Segment) -> list[Emitted]:
        events = [each for pair in segment.tokens for each in self.add(*pair)]
        return events + (self.add(segment.sentence) if segment.sentence else [])

    def withhold(self, segment: Segment, notice: str) -> list[Emitted]:
        """Put the notice in its place, between the same white space. One serves a run of them."""
        text = segment.text
        self._gap = text[len(text.rstrip()) :]
        if self._withholding:
            return []
        self._withholding = True
        token = self._append(Token(text.removesuffix(text.lstrip()) + notice, 0, 0, 0.0), None)
        end = len(self.text)
        self.sentences.append(Sentence(notice, end - len(notice), end, 0.0, False))
        return [token, Emitted(self.sentences[-1])]

    def answer(self, scorer: AnswerScorer, model: str) -> Answer:
        risk, flagged = scorer.verdict(self._shown)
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

    def _append(self, token: Token, step: Step | None) -> Emitted:
        start, self.text = len(self.text), self.text + token.text
        self._tokens.append(replace(token, start=start, end=len(self.text)))
        return Emitted(self._tokens[-1], step)
