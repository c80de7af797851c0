"""Show an answer in the terminal, as it streams or once it is whole."""

import re
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from groundling.answer import Answer, Event, Reasoning, Sentence, Token
from groundling.text.pieces import LETTER

# Control characters but tab and line feed, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LETTER = re.compile(LETTER)
# Flagged text is underlined too, so that it can be told apart without seeing colour.
_FLAGGED, _DOUBTFUL = "bold underline red", "yellow"


def printable(text: str) -> str:
    """Spell out what a terminal would otherwise obey."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


class AnswerView:
    """Prints words shaded by risk, and each sentence's risk after it.

    Without colour, the words above the threshold stand in [[double brackets]].
    """

    def __init__(self, console: Console, threshold: float) -> None:
        self._console, self._threshold = console, threshold
        self._coloured = console.color_system is not None and not console.no_color
        self._space = ""  # held back, so that marks and scores sit tight against the text
        self._style = ""
        self._thinking = False

    @property
    def legend(self) -> Text:
        level = f"risk over {self._threshold:.2f}"
        scores = "After each sentence: the chance that it is wrong; ! if flagged."
        if not self._coloured:
            return Text(f"[[Words]] have a {level}. {scores}")
        parts = ("Doubtful", _DOUBTFUL), " words, ", (level, _FLAGGED), f". {scores}"
        return Text.assemble(*parts)

    def stream(self, events: Iterable[Event]) -> None:
        try:
            for event in _by_word(events):
                self._switch_thinking(isinstance(event, Reasoning))
                if isinstance(event, Token):
                    self._token(event)
                elif isinstance(event, Sentence):
                    self._sentence(event)
                else:
                    self._print(event.text, "dim italic")
        finally:
            self._restyle("")
            self._space, self._thinking = "", False
            self._print("\n")

    def show(self, answer: Answer) -> None:
        events: list[Token | Sentence] = [*answer.tokens, *answer.sentences]
        events.sort(key=_place)
        self.stream(events)

    def summarise(self, answer: Answer) -> None:
        if not answer.sentences:
            self._print("The model wrote no answer, so there is nothing to score.\n")
            return
        flagged, total = sum(s.flagged for s in answer.sentences), len(answer.sentences)
        verdict = "flagged" if answer.flagged else "not flagged"
        self._print(
            f"Answer risk {answer.risk:.2f}, {verdict}", _FLAGGED * answer.flagged or "bold"
        )
        self._print(f" ({flagged} of {total} sentence{'s' * (total != 1)} flagged)\n", "dim")

    def _token(self, token: Token) -> None:
        word = token.text.strip()
        if not word:
            self._space += token.text
            return
        before, _, after = token.text.partition(word)
        style = self._shade(token.risk)
        space = self._space + before
        if style != self._style or "\n" in space:
            self._restyle("")
        self._print(space, self._style)
        self._restyle(style)
        self._print(word, style)
        self._space = after

    def _shade(self, risk: float) -> str:
        if risk > self._threshold:
            return _FLAGGED
        return _DOUBTFUL if risk > self._threshold / 2 else ""

    def _sentence(self, sentence: Sentence) -> None:
        self._restyle("")
        mark = " !" * sentence.flagged
        self._print(f" ({sentence.risk:.2f}{mark})", "red" if sentence.flagged else "dim")

    def _restyle(self, style: str) -> None:
        if not self._coloured and (style == _FLAGGED) != (self._style == _FLAGGED):
            self._print("[[" if style == _FLAGGED else "]]")
        self._style = style

    def _switch_thinking(self, thinking: bool) -> None:
        if thinking != self._thinking:
            self._print("Thinking (not scored): " if thinking else "\n\n", "dim")
        self._thinking = thinking

    def _print(self, text: str, style: str = "") -> None:
        # `out` would expand tabs and wrap lines; a style's own rendering leaves the text alone.
        text = printable(text)
        if style and self._coloured:
            text = self._console.get_style(style).render(text)
        self._console.file.write(text)
        self._console.file.flush()


def _by_word(events: Iterable[Event]) -> Iterator[Event]:
    """Join the tokens of a word or number, at the highest of their risks."""
    word = None
    for event in events:
        if word and isinstance(event, Token) and _LETTER.match(event.text):
            event = Token(word.text + event.text, word.start, event.end, max(word.risk, event.risk))
        elif word:
            yield word
        word = event if isinstance(event, Token) and _LETTER.match(event.text[-1:]) else None
        if word is None:
            yield event
    if word:
        yield word


def _place(event: Token | Sentence) -> float:
    """A sentence comes just after the token that holds its last character."""
    return event.start if isinstance(event, Token) else event.end - 0.5
